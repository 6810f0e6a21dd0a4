//! Extends a tensor at the ends of its axes, one axis after another.

use std::sync::Arc;

use arrayd_graph::{Builder, Function, Reducer, Value};
use arrayd_request::hint_or_choices;
use arrayd_tensor::{Kind, Result, Scalar, Shape, bail};

use super::grids::spaced;
use super::{extremes, moments, quantiles};
use crate::Op;
use crate::argument::Argument;
use crate::elementwise::unary;
use crate::formula::term;
use crate::literal::to_tensor;
use crate::object::Object;
use crate::promotion::Operand;
use crate::shapes::{self, replace_axis};
use crate::views::move_axis;

/// Each mode, and the option that it takes.
const MODES: [(&str, Option<&str>); 11] = [
    ("constant", Some("constant_values")),
    ("empty", None),
    ("edge", None),
    ("wrap", None),
    ("reflect", Some("reflect_type")),
    ("symmetric", Some("reflect_type")),
    ("linear_ramp", Some("end_values")),
    ("maximum", Some("stat_length")),
    ("minimum", Some("stat_length")),
    ("mean", Some("stat_length")),
    ("median", Some("stat_length")),
];

/// Something for the start of an axis, and for its end.
type Ends<T> = [T; 2];

pub(super) fn ops() -> Vec<Op> {
    let pad = |g: &mut Builder,
               x: Value,
               widths: Value,
               mode: Arc<str>,
               constants: Option<Object>,
               reflection: Option<Object>,
               ends: Option<Object>,
               lengths: Option<Object>| {
        let Some(&(mode, takes)) = MODES.iter().find(|(known, _)| **known == *mode) else {
            bail!(
                InvalidArgument,
                "unknown mode {mode:?}{}",
                hint_or_choices(&mode, MODES.map(|(known, _)| known))
            );
        };
        let options = [
            ("constant_values", constants),
            ("reflect_type", reflection),
            ("end_values", ends),
            ("stat_length", lengths),
        ];
        if let Some((name, _)) =
            options.iter().find(|(name, option)| option.is_some() && Some(*name) != takes)
        {
            bail!(InvalidArgument, "the mode {mode:?} takes no {name}");
        }
        let widths = lengths_at_ends(g, &widths, x.rank()).map_err(|error| error.about("pad_width"))?;
        pad(g, x, &widths, mode, options.into_iter().find_map(|(_, option)| option))
    };
    vec![
        Op::new(
            "pad(x|array, pad_width, mode=\"constant\", *, constant_values=None, reflect_type=None, end_values=None, stat_length=None)",
            pad,
        )
        .summary(
            "`x` extended by `pad_width`: one width, a pair for the two ends, or a pair for each axis. `mode` is `\"constant\"`, \
             `\"edge\"`, `\"wrap\"`, `\"reflect\"`, `\"symmetric\"`, `\"linear_ramp\"`, `\"maximum\"`, `\"minimum\"`, `\"mean\"`, \
             `\"median\"` or `\"empty\"`.",
        )
        .example("pad([1, 2, 3], (2, 1), mode=\"reflect\")"),
    ]
}

/// `given` as a row for each axis, with a column for each end.
fn at_ends(g: &mut Builder, given: &Value, rank: usize) -> Result<Value> {
    let given = shapes::trim_to_rank(g, given, 1)?;
    shapes::broadcast_to(g, &given, &[rank, 2])
}

fn lengths_at_ends(g: &mut Builder, given: &Value, rank: usize) -> Result<Vec<Ends<usize>>> {
    let table = at_ends(g, given, rank)?;
    if !table.dtype().is_integer() {
        bail!(UnsupportedDtype, "expected integers, not {}", table.dtype());
    }
    let table = g.evaluate(&table)?;
    let lengths = table.scalars().map(|len| shapes::length(i128::from_object(g, &len.into())?));
    Ok(lengths.collect::<Result<Vec<_>>>()?.as_chunks().0.to_vec())
}

/// The 0-d entry of a table from [`at_ends`].
fn entry(g: &mut Builder, table: &Value, axis: usize, end: usize) -> Result<Value> {
    let row = g.slice(table, 0, axis..axis + 1)?;
    let entry = g.slice(&row, 1, end..end + 1)?;
    g.reshape(&entry, &[])
}

/// The `len` entries of `x` at one `end` of `axis`.
fn margin(g: &mut Builder, x: &Value, axis: usize, end: usize, len: usize) -> Result<Value> {
    let start = end * (x.shape()[axis] - len);
    g.slice(x, axis, start..start + len)
}

/// Joins on what `border(g, x, axis, end)` gives, broadcast to the width.
fn surround(
    g: &mut Builder,
    mut x: Value,
    widths: &[Ends<usize>],
    border: impl Fn(&mut Builder, &Value, usize, usize) -> Result<Value>,
) -> Result<Value> {
    for (axis, widths) in widths.iter().enumerate() {
        let mut parts = vec![x.clone()];
        for end in (0..2).filter(|&end| widths[end] > 0) {
            let border = border(g, &x, axis, end)?;
            let border = g.cast(&border, x.dtype())?;
            parts.insert(
                end * parts.len(),
                g.broadcast(&border, &replace_axis(x.shape(), axis, &[widths[end]]))?,
            );
        }
        x = g.concat(&parts, axis)?;
    }
    Ok(x)
}

pub(super) fn pad_with_constants(
    g: &mut Builder,
    x: Value,
    widths: &[Ends<usize>],
    values: &Value,
) -> Result<Value> {
    let table = at_ends(g, values, x.rank())?;
    surround(g, x, widths, |g, _, axis, end| entry(g, &table, axis, end))
}

fn pad(
    g: &mut Builder,
    x: Value,
    widths: &[Ends<usize>],
    mode: &str,
    option: Option<Object>,
) -> Result<Value> {
    let values = |g: &mut Builder| Value::from_object(g, option.as_ref().unwrap_or(&Object::int(0)));
    if matches!(mode, "constant" | "empty") {
        let values = match &option {
            Some(given) if x.dtype().is_time() || given.time().is_some() => {
                to_tensor(g, given, Some(x.dtype()))?
            }
            _ => values(g)?,
        };
        return pad_with_constants(g, x, widths, &values);
    }
    if x.dtype().is_time() && matches!(mode, "linear_ramp" | "mean" | "median") {
        bail!(UnsupportedDtype, "the mode {mode:?} is not defined for {}", x.dtype());
    }
    if let Some(axis) = (0..x.rank()).find(|&axis| x.shape()[axis] == 0 && widths[axis] != [0, 0]) {
        bail!(InvalidArgument, "the mode {mode:?} cannot extend axis {axis}, which has size 0");
    }
    let padded = |(len, [before, after]): (&usize, &Ends<usize>)| len.saturating_add(before + after);
    let blank =
        g.full(Scalar::Int(0), x.dtype(), &x.shape().iter().zip(widths).map(padded).collect::<Shape>())?;
    match mode {
        _ if x.size() == 0 => Ok(blank),
        "edge" => surround(g, x, widths, |g, x, axis, end| margin(g, x, axis, end, 1)),
        "wrap" | "reflect" | "symmetric" => {
            let odd = match option.map(|option| Arc::<str>::from_object(g, &option)).transpose()?.as_deref() {
                None | Some("even") => false,
                Some("odd") => true,
                Some(other) => {
                    bail!(InvalidArgument, "reflect_type must be \"even\" or \"odd\", not {other:?}")
                }
            };
            (0..x.rank()).try_fold(x, |x, axis| continue_pattern(g, x, axis, widths[axis], mode, odd))
        }
        "linear_ramp" => {
            let values = values(g)?;
            let table = at_ends(g, &values, x.rank())?;
            surround(g, x, widths, |g, x, axis, end| {
                let edge = margin(g, x, axis, end, 1)?;
                let ends =
                    [entry(g, &table, axis, end)?, g.reshape(&edge, &replace_axis(x.shape(), axis, &[]))?];
                let (ramp, _) =
                    spaced(g, ends.map(Operand::Strong), widths[axis][end], false, Some(x.dtype()))?;
                let ramp = if end == 0 { ramp } else { g.flip(&ramp, 0)? };
                move_axis(g, &ramp, 0, axis)
            })
        }
        _ => {
            let lengths = match option {
                Some(_) => values(g).and_then(|lengths| lengths_at_ends(g, &lengths, x.rank()))?,
                None => vec![[usize::MAX; 2]; x.rank()],
            };
            surround(g, x, widths, |g, x, axis, end| {
                let sample = margin(g, x, axis, end, lengths[axis][end].min(x.shape()[axis]))?;
                statistic(g, &sample, axis, mode)
            })
        }
    }
}

/// The statistic that `mode` names along `axis`, rounded if `x` is of integers.
fn statistic(g: &mut Builder, x: &Value, axis: usize, mode: &str) -> Result<Value> {
    let axes = Some(vec![axis as i128]);
    let mut statistic = match mode {
        "minimum" => extremes::along(g, Reducer::Min, x.clone(), axes)?,
        "maximum" => extremes::along(g, Reducer::Max, x.clone(), axes)?,
        "mean" => moments::mean_along(g, x.clone(), axes)?,
        "median" => quantiles::median_along(g, x, axes)?,
        _ => bail!(Internal, "the mode {mode:?} is not a statistic"),
    };
    if x.dtype().is_integer() && statistic.dtype().kind() == Kind::Float {
        statistic = unary(g, Function::Rint, &statistic)?;
    }
    g.reshape(&statistic, &replace_axis(x.shape(), axis, &[1]))
}

/// Wraps or mirrors `x` along `axis`. Each round copies all the whole periods that there are by
/// then, so the rounds are few however wide the border.
fn continue_pattern(
    g: &mut Builder,
    mut x: Value,
    axis: usize,
    mut missing: Ends<usize>,
    mode: &str,
    odd: bool,
) -> Result<Value> {
    // A reflection does not repeat the edge, unless there is nothing else.
    let is_single = x.shape()[axis] == 1;
    let skip = usize::from(mode == "reflect" && !is_single);
    let period = x.shape()[axis] - skip;
    while missing != [0, 0] {
        let (usable, mut parts) = ((x.shape()[axis] - skip) / period * period, vec![x.clone()]);
        for (end, missing) in missing.iter_mut().enumerate().filter(|(_, missing)| **missing > 0) {
            let len = usable.min(*missing);
            let near = margin(g, &x, axis, end, if mode == "wrap" { usable } else { len + skip })?;
            let mut border = margin(g, &near, axis, 1 - end, len)?;
            if mode != "wrap" {
                border = g.flip(&border, axis)?;
            }
            if odd && !is_single {
                border = (term(&margin(g, &x, axis, end, 1)?) * 2 - &border).value(g)?;
            }
            parts.insert(end * parts.len(), g.cast(&border, x.dtype())?);
            *missing -= len;
        }
        x = g.concat(&parts, axis)?;
    }
    Ok(x)
}
