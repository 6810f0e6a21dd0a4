//! Ops that count elements into bins.

use arrayd_graph::Function::{Add, Divide, Equal, Less, LessEqual, Multiply, Subtract};
use arrayd_graph::{Builder, Reducer, Value};
use arrayd_tensor::{DType, Kind, Result, Scalar, Tuple, bail};

use crate::argument::{Argument, rounded_number};
use crate::checks::{check_real, check_vector, first_where};
use crate::elementwise::{binary, choose, inexact_type};
use crate::lines::search;
use crate::literal::to_tensor;
use crate::object::Object;
use crate::promotion::{Operand, result_type};
use crate::reduction::overall;
use crate::selection::is_untyped;
use crate::views::neighbours;
use crate::{Op, Yields, shapes};

/// How many elements are counted into one partial histogram: about a tile's worth of indices.
const BLOCK: usize = 1 << 15;

pub(super) fn ops() -> Vec<Op> {
    vec![
        Op::new("bincount(x, weights=None, minlength=0)", bincount)
            .summary("How often each integer from 0 up occurs in the 1-d `x`, or the sum of its `weights`.")
            .example("bincount([0, 1, 1, 3])"),
        Op::new("histogram(x|a, bins=10, range=None, density=None, weights=None)", histogram)
            .yields(Yields::Tuple, &["hist", "bin_edges"])
            .summary(
                "The count in each bin, and the edges. `bins` is the edges, or a number of equal bins over `range`, by \
                 default that of `x`. Only the last bin holds its upper edge. With `density`, the area is 1.",
            )
            .example("histogram([1, 2, 2, 5], bins=4)"),
        Op::new("histogram2d(x, y, bins=10, range=None, density=None, weights=None)", histogram2d)
            .yields(Yields::Tuple, &["H", "xedges", "yedges"])
            .summary(
                "The `histogram` of points, in `float64`, and the edges along `x` and `y`. `bins` is one for both or a \
                 pair, and `range` is a pair.",
            )
            .example("histogram2d([0, 1, 1], [0, 0, 2], bins=2)"),
    ]
}

/// A histogram of the 1-d `indices` over `bins`: the sum of the `weights` in each bin, or without weights the
/// count. Blocks are counted separately and then added, so that the work streams and runs in parallel.
fn count(g: &mut Builder, indices: &Value, weights: Option<&Value>, bins: usize) -> Result<Value> {
    let weights =
        weights.cloned().map_or_else(|| g.full(Scalar::Int(1), DType::Int64, indices.shape()), Ok)?;
    let (len, block) = (indices.size(), BLOCK.max(bins.saturating_mul(16)));
    let rows = if len / block > 1 { len / block } else { 0 };
    let mut totals = g.full(Scalar::Int(0), weights.dtype(), &[bins])?;
    if rows > 0 {
        let mut blocks =
            |x: &Value| g.slice(x, 0, 0..rows * block).and_then(|x| g.reshape(&x, &[rows, block]));
        let (indices, weights, zeros) =
            (blocks(indices)?, blocks(&weights)?, g.broadcast(&totals, &[rows, bins])?);
        let partial = g.scatter_add(&zeros, &indices, &weights, 1)?;
        let partial = g.reduce(Reducer::Sum, &partial, &[true, false])?;
        totals = g.flatten(&partial)?;
    }
    let (indices, weights) =
        (g.slice(indices, 0, rows * block..len)?, g.slice(&weights, 0, rows * block..len)?);
    g.scatter_add(&totals, &indices, &weights, 0)
}

/// `weights`, flattened in the same order as `flatten_unordered` gives the elements of `x`.
fn flat_weights(g: &mut Builder, weights: Value, x: &Value) -> Result<Value> {
    if weights.shape() != x.shape() {
        let (given, wanted) = (Tuple(weights.shape()), Tuple(x.shape()));
        bail!(InvalidArgument, "weights must have the shape of x, {wanted}, not {given}");
    }
    g.flatten_unordered(&weights, x)
}

/// As [`flat_weights`], for an op that sums real ones in `float64`.
fn real_weights(g: &mut Builder, weights: Option<Value>, x: &Value) -> Result<Option<Value>> {
    let Some(weights) = weights else { return Ok(None) };
    check_real("weights", weights.dtype())?;
    let weights = flat_weights(g, weights, x)?;
    g.cast(&weights, DType::Float64).map(Some)
}

fn bincount(g: &mut Builder, given: Object, weights: Option<Value>, least: i128) -> Result<Value> {
    let x = to_tensor(g, &given, None)?;
    check_vector("x", &x)?;
    if x.dtype().kind() >= Kind::Float && !is_untyped(&given, &x) {
        bail!(UnsupportedDtype, "x must be of integers, not {}", x.dtype());
    }
    let least = shapes::length(least)?;
    if x.size() == 0 {
        return g.full(Scalar::Int(0), DType::Int64, &[least]);
    }
    let (weights, indices) = (real_weights(g, weights, &x)?, g.cast(&x, DType::Int64)?);
    // As an unsigned integer, a negative element is the greatest. So one maximum finds both the number of
    // bins and any negative element.
    let unsigned = g.cast(&indices, DType::UInt64)?;
    let greatest = overall(g, Reducer::Max, &unsigned)?;
    let greatest = i128::from_object(g, &greatest.into())? as i64;
    if greatest < 0 {
        bail!(InvalidArgument, "x cannot hold negative numbers, and holds {greatest}");
    }
    count(g, &indices, weights.as_ref(), shapes::length(i128::from(greatest) + 1)?.max(least))
}

/// The edges of the bins along one axis.
struct Edges {
    values: Value,
    /// Set if the edges are evenly spaced: the promoted dtype of their ends and the data.
    common: Option<DType>,
}

impl Edges {
    fn new(g: &mut Builder, x: &Value, bins: &Object, range: &Object) -> Result<Self> {
        if let Object::Str(name) = bins {
            bail!(
                InvalidArgument,
                "bins must be a number or the edges; estimators such as {name:?} are not supported"
            );
        }
        let given = Value::from_object(g, bins)?;
        if given.rank() > 0 {
            check_vector("bins", &given)?;
            check_real("bins", given.dtype())?;
            let (earlier, later) = neighbours(g, &given)?;
            let falls = binary(g, Less, &later, &earlier)?;
            if let Some(edge) = first_where(g, &earlier, &falls)? {
                bail!(InvalidArgument, "the edges in bins must rise, but they fall after {edge}");
            }
            return Ok(Self { values: given, common: None });
        }
        let bins = match i128::from_object(g, bins)? {
            bins @ ..1 => bail!(InvalidArgument, "there must be at least one bin, not {bins}"),
            bins => shapes::length(bins)?,
        };
        let [first, last] = outer_edges(g, x, range)?;
        let common = inexact_type(result_type([&first, &last, &Operand::Strong(x.clone())]));
        let dtype = inexact_type(result_type([&first, &last]));
        let (first, last) = (first.to(g, dtype)?, last.to(g, dtype)?);
        Ok(Self { values: evenly_spaced(g, &first, &last, bins)?, common: Some(common) })
    }

    fn bins(&self) -> usize {
        self.values.size().saturating_sub(1)
    }

    /// The bin of each element, counted from 1. It is 0 for those outside, and for NaN.
    fn locate(&self, g: &mut Builder, x: &Value) -> Result<Value> {
        if self.bins() == 0 {
            return g.full(Scalar::Int(0), DType::Int64, x.shape());
        }
        let edges = g.cast(&self.values, x.dtype().promote(self.values.dtype()))?;
        let (starts, last) = (neighbours(g, &edges)?.0, g.slice(&edges, 0, self.bins()..self.bins() + 1)?);
        let x = g.cast(x, edges.dtype())?;
        let (bin, inside) = (search(g, &starts, &x, true)?, binary(g, LessEqual, &x, &last)?);
        let outside = g.scalar(Scalar::Int(0), DType::Int64)?;
        choose(g, &inside, &bin, &outside)
    }

    fn widths(&self, g: &mut Builder) -> Result<Value> {
        let edges = g.cast(&self.values, numeric(self.values.dtype()))?;
        let (starts, ends) = neighbours(g, &edges)?;
        let widths = binary(g, Subtract, &ends, &starts)?;
        g.cast(&widths, DType::Float64)
    }
}

fn numeric(dtype: DType) -> DType {
    if dtype == DType::Bool { DType::UInt8 } else { dtype }
}

/// The two items of `object`, which is the argument `name`.
fn two(g: &mut Builder, name: &str, object: &Object) -> Result<[Object; 2]> {
    if matches!(object, Object::Tensor(x) if x.shape().first().is_some_and(|&len| len != 2)) {
        bail!(InvalidArgument, "{name} must be a pair, not {object}");
    }
    object.items(g)?.try_into().or_else(|_| bail!(InvalidArgument, "{name} must be a pair, not {object}"))
}

/// The ends of `range`, or else of the data.
fn outer_edges(g: &mut Builder, x: &Value, range: &Object) -> Result<[Operand; 2]> {
    let ends = match range {
        Object::None if x.size() == 0 => [Object::int(0), Object::int(1)],
        Object::None => {
            // Both ends are joined in one value, so that stored chunks are read once for both.
            let mut end = |reducer| overall(g, reducer, x).and_then(|end| g.flatten(&end));
            let ends = [end(Reducer::Min)?, end(Reducer::Max)?];
            let ends = g.concat(&ends, 0).and_then(|ends| g.materialise(&ends))?;
            two(g, "range", &ends.into())?
        }
        range => two(g, "range", range)?,
    };
    let operands = [Operand::new(g, &ends[0])?, Operand::new(g, &ends[1])?];
    check_real("range", result_type(&operands))?;
    let mut number = |end: &Object| match end {
        Object::Tensor(x) if x.rank() == 0 && !g.reads_data() => Ok(None),
        end => rounded_number(g, end).map(|number| Some(number.parts().0)),
    };
    if let (Some(first), Some(last)) = (number(&ends[0])?, number(&ends[1])?)
        && !(first <= last && first.is_finite() && last.is_finite())
    {
        bail!(InvalidArgument, "the range must be finite and rise, and it is from {first} to {last}");
    }
    Ok(operands)
}

/// NumPy's `linspace` for the edges of `bins`. Ends that are equal move apart by a half each.
fn evenly_spaced(g: &mut Builder, first: &Value, last: &Value, bins: usize) -> Result<Value> {
    let (same, lower, higher) =
        (binary(g, Equal, first, last)?, binary(g, Subtract, first, 0.5)?, binary(g, Add, last, 0.5)?);
    let (first, last) = (choose(g, &same, &lower, first)?, choose(g, &same, &higher, last)?);
    let span = binary(g, Subtract, &last, &first)?;
    let (step, index) = (binary(g, Divide, &span, bins)?, g.iota(0, 1, bins)?);
    let offsets = binary(g, Multiply, &step, &index)?;
    let parts = [binary(g, Add, &offsets, &first)?, g.flatten(&last)?];
    g.concat(&parts, 0)
}

fn histogram(
    g: &mut Builder,
    x: Value,
    bins: Object,
    range: Object,
    density: Option<bool>,
    weights: Option<Value>,
) -> Result<Object> {
    check_real("x", x.dtype())?;
    let weights = weights.map(|weights| flat_weights(g, weights, &x)).transpose()?;
    let x = g.flatten_unordered(&x, &x)?;
    let mut x = g.cast(&x, numeric(x.dtype()))?;
    let mut edges = Edges::new(g, &x, &bins, &range)?;
    if let Some(common) = edges.common {
        edges.values = g.cast(&edges.values, common).and_then(|values| g.materialise_if_room(&values))?;
        let (starts, ends) = neighbours(g, &edges.values)?;
        let collapsed = binary(g, LessEqual, &ends, &starts)?;
        if let Some(edge) = first_where(g, &starts, &collapsed)? {
            bail!(
                InvalidArgument,
                "{} bins are too many for {common}: the one at {edge} has no width",
                edges.bins()
            );
        }
    }
    let dtype = weights.as_ref().map_or(DType::Int64, |weights| weights.dtype());
    let wide = if dtype.kind() < Kind::Float { DType::Int64 } else { dtype.promote(DType::Float64) };
    let mut weights = weights.map(|weights| g.cast(&weights, wide)).transpose()?;
    // Narrow integers, such as pixels, take few distinct values. Count each value first, and then put only
    // those counts in bins.
    if let Some((least, most)) =
        x.dtype().integer_range().filter(|(least, most)| most - least < x.size() as i128 / 16)
    {
        let (values, indices) = ((most - least + 1) as usize, g.cast(&x, DType::Int64)?);
        let indices = binary(g, Add, &indices, least.unsigned_abs() as usize)?;
        weights = Some(count(g, &indices, weights.as_ref(), values)?);
        x = g.iota(least as i64, 1, values).and_then(|values| g.cast(&values, x.dtype()))?;
    }
    let indices = edges.locate(g, &x)?;
    let counts = count(g, &indices, weights.as_ref(), edges.bins() + 1)?;
    let counts = g.slice(&counts, 0, 1..edges.bins() + 1)?;
    let mut counts = g.cast(&counts, dtype)?;
    if density == Some(true) {
        let widths = edges.widths(g)?;
        counts = per_area(g, &counts, &[widths])?;
    }
    Object::tuple(g, [counts, edges.values])
}

/// `counts` divided by each of `widths`, and by their sum.
fn per_area(g: &mut Builder, counts: &Value, widths: &[Value]) -> Result<Value> {
    let mut density = g.cast(counts, counts.dtype().promote(DType::Float64))?;
    if counts.size() == 0 {
        return Ok(density);
    }
    let total = overall(g, Reducer::Sum, &density)?;
    for divisor in widths.iter().chain([&total]) {
        density = binary(g, Divide, &density, divisor)?;
    }
    Ok(density)
}

fn histogram2d(
    g: &mut Builder,
    x: Value,
    y: Value,
    bins: Object,
    range: Object,
    density: Option<bool>,
    weights: Option<Value>,
) -> Result<Object> {
    check_vector("x", &x)?;
    if x.shape() != y.shape() {
        bail!(
            InvalidArgument,
            "x and y must have one shape, not {} and {}",
            Tuple(x.shape()),
            Tuple(y.shape())
        );
    }
    let dtype = x.dtype().promote(y.dtype());
    check_real("x and y", dtype)?;
    let listed = match &bins {
        Object::Tensor(bins) => bins.shape().first().copied(),
        other => other.sequence().map(|items| items.len()),
    };
    let bins = if matches!(listed, Some(1 | 2)) { two(g, "bins", &bins)? } else { [bins.clone(), bins] };
    let range =
        if matches!(range, Object::None) { [Object::None, Object::None] } else { two(g, "range", &range)? };
    let (x, y) = (g.cast(&x, dtype)?, g.cast(&y, dtype)?);
    let (rows, columns) = (Edges::new(g, &x, &bins[0], &range[0])?, Edges::new(g, &y, &bins[1], &range[1])?);
    let (weights, shape) = (real_weights(g, weights, &x)?, [rows.bins() + 1, columns.bins() + 1]);
    let (row, column) = (rows.locate(g, &x)?, columns.locate(g, &y)?);
    let start = binary(g, Multiply, &row, shape[1])?;
    let indices = binary(g, Add, &start, &column)?;
    let counts = count(g, &indices, weights.as_ref(), shape[0].saturating_mul(shape[1]))?;
    let counts = g.reshape(&counts, &shape)?;
    let counts = g.slice(&counts, 0, 1..shape[0]).and_then(|counts| g.slice(&counts, 1, 1..shape[1]))?;
    let mut counts = g.cast(&counts, DType::Float64)?;
    if density == Some(true) {
        let heights = rows.widths(g)?;
        let widths = [g.reshape(&heights, &[rows.bins(), 1])?, columns.widths(g)?];
        counts = per_area(g, &counts, &widths)?;
    }
    Object::tuple(g, [counts, rows.values, columns.values])
}
