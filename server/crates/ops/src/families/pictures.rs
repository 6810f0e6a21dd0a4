//! Ops that make pictures of tensors.

use std::sync::Arc;

use arrayd_graph::{Builder, Function, Origin, Reducer, Value};
use arrayd_request::hint_or_choices;
use arrayd_tensor::{DType, Kind, Result, Scalar, Tensor, Tuple, bail};

use crate::Op;
use crate::elementwise::{choose, is_nan, unary};
use crate::formula::term;

const TABLES: &str = include_str!("colours.txt");

pub(super) fn ops() -> Vec<Op> {
    vec![
        Op::new("colormap(x, name|cmap=\"viridis\", vmin=None, vmax=None)", colormap)
            .summary(
                "A `uint8` RGBA picture of a 2-d tensor in matplotlib's colours, with NaN transparent. `vmin` and `vmax` \
                 default to the least and greatest finite value, and a complex value counts by its magnitude. `name` is \
                 viridis, plasma, inferno, magma, cividis, turbo, gray, hot, jet, terrain, Blues, Greens, Reds, \
                 coolwarm, RdBu, BrBG, Spectral, seismic, twilight or hsv, and `_r` after it reverses it.",
            )
            .example("colormap([[0, 5], [10, nan]], \"gray\")"),
    ]
}

fn colormap(
    g: &mut Builder,
    x: Value,
    name: Arc<str>,
    vmin: Option<f64>,
    vmax: Option<f64>,
) -> Result<Value> {
    let table = table(g, &name)?;
    if x.rank() != 2 {
        bail!(InvalidArgument, "x must have 2 axes, not the shape {}", Tuple(x.shape()));
    }
    if let Some(limit) = vmin.into_iter().chain(vmax).find(|limit| !limit.is_finite()) {
        bail!(InvalidArgument, "vmin and vmax must be finite, not {limit}");
    }
    if let Some((vmin, vmax)) = vmin.zip(vmax).filter(|(vmin, vmax)| vmin > vmax) {
        bail!(InvalidArgument, "vmin must not exceed vmax, but {vmin} > {vmax}");
    }
    let shape = [x.shape()[0], x.shape()[1], 4];
    if x.size() == 0 {
        return g.full(Scalar::Int(0), DType::UInt8, &shape);
    }
    let x = if x.dtype().kind() == Kind::Complex { unary(g, Function::Absolute, &x)? } else { x };
    let x = g.cast(&x, DType::Float64)?;
    // Everything is halved, so that the difference of two finite values is finite.
    let low = term(&limit(g, &x, vmin, Reducer::Min)?) * 0.5;
    let span = term(&limit(g, &x, vmax, Reducer::Max)?) * 0.5 - &low;
    let count = table.shape()[0] - 1;
    let place = ((term(&x) * 0.5 - low) / &span * count)
        .with(Function::Maximum, 0.0)
        .with(Function::Minimum, count - 1);

    let (place, is_flat, is_nan) =
        (place.value(g)?, span.with(Function::LessEqual, 0.0).value(g)?, is_nan(g, &x)?);
    let place = choose(g, &is_flat, 0.0, &place)?;
    let place = choose(g, &is_nan, count, &place)?;
    let indices = g.cast(&place, DType::Int64)?;
    let indices = g.flatten(&indices)?;
    let colours = g.gather(&table, &indices, 0)?;
    g.reshape(&colours, &shape)
}

/// The `given` limit, or else that extreme of the finite values of `x`.
fn limit(g: &mut Builder, x: &Value, given: Option<f64>, extreme: Reducer) -> Result<Value> {
    if let Some(limit) = given {
        return g.scalar(Scalar::Float(limit), DType::Float64);
    }
    let magnitude = unary(g, Function::Absolute, x)?;
    let is_finite = term(&magnitude).with(Function::Less, f64::INFINITY).value(g)?;
    let never = if extreme == Reducer::Min { f64::MAX } else { f64::MIN };
    let never = g.scalar(Scalar::Float(never), DType::Float64)?;
    let finite = choose(g, &is_finite, x, &never)?;
    g.reduce(extreme, &finite, &[true, true])
}

/// One row of RGBA for each of a map's colours, and a transparent one after them.
fn table(g: &mut Builder, name: &str) -> Result<Value> {
    let tables =
        || TABLES.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once(' '));
    let forward = name.strip_suffix("_r");
    let Some((_, digits)) = tables().find(|(known, _)| *known == forward.unwrap_or(name)) else {
        bail!(
            InvalidArgument,
            "unknown colour map {name:?}{}",
            hint_or_choices(name, tables().map(|(name, _)| name))
        )
    };
    let opaque = |at: usize| {
        let rgb = u32::from_str_radix(&digits[at..at + 6], 16).expect("the tables are hexadecimal");
        (rgb << 8 | 0xFF).to_be_bytes()
    };
    let mut colours: Vec<_> = (0..digits.len()).step_by(6).map(opaque).collect();
    if forward.is_some() {
        colours.reverse();
    }
    colours.push([0; 4]);
    let buffer = g.memory().copy(colours.as_flattened())?.freeze();
    Ok(g.source(Tensor::dense(DType::UInt8, &[colours.len(), 4], buffer)?, Origin::Literal))
}
