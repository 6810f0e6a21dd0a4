//! Ops that reduce axes to one element.

use arrayd_graph::{Builder, Function, Reducer, Value};
use arrayd_tensor::{DType, Kind, Result, Scalar, Shape, bail};

use super::elementwise::apply;
use crate::Op;
use crate::promotion::Operand;
use crate::shapes;

type Axes = Option<Vec<i128>>;

pub(super) fn ops() -> Vec<Op> {
    let extreme = |reducer| {
        move |g: &mut Builder, x: Value, axes: Axes, keep: bool| reduce(g, reducer, &x, axes, keep, None)
    };
    let truth = |reducer, if_empty| {
        move |g: &mut Builder, x: Value, axes: Axes, keep: bool| {
            let flags = g.cast(&x, DType::Bool)?;
            reduce(g, reducer, &flags, axes, keep, Some(Scalar::Bool(if_empty)))
        }
    };
    vec![
        Op::new("sum(x|a, axis=None, dtype=None, *, keepdims=False, initial=None, where=None)", sum)
            .summary("The sum along the axes in `axis`, or of everything. Integers are summed in 64 bits, and floats pairwise.")
            .example("sum([[1, 2], [3, 4]], axis=0)"),
        Op::new("min|amin(x|a, axis=None, *, keepdims=False)", extreme(Reducer::Min))
            .summary("The least element along the axes in `axis`, or NaN if there is one.")
            .example("np.min([[4, 2], [3, 5]], axis=1)"),
        Op::new("max|amax(x|a, axis=None, *, keepdims=False)", extreme(Reducer::Max))
            .summary("The greatest element along the axes in `axis`, or NaN if there is one.")
            .example("np.max([[4, 2], [3, 5]])"),
        Op::new("any(x|a, axis=None, *, keepdims=False)", truth(Reducer::Max, false))
            .summary("Whether some element along the axes in `axis` is not zero.")
            .example("np.any([[0, 0], [0, 3]], axis=1)"),
        Op::new("all(x|a, axis=None, *, keepdims=False)", truth(Reducer::Min, true))
            .summary("Whether no element along the axes in `axis` is zero.")
            .example("np.all([[1, 2], [0, 3]], axis=1)"),
    ]
}

fn sum(
    g: &mut Builder,
    x: Value,
    axes: Axes,
    dtype: Option<DType>,
    keep: bool,
    initial: Option<Scalar>,
    chosen: Option<Value>,
) -> Result<Value> {
    let dtype = dtype.unwrap_or(match x.dtype().kind() {
        Kind::Bool | Kind::Signed => DType::Int64,
        Kind::Unsigned => DType::UInt64,
        _ => x.dtype(),
    });
    let (zero, mut terms) = (Scalar::Int(0), g.cast(&x, dtype)?);
    if let Some(chosen) = chosen {
        if chosen.dtype() != DType::Bool {
            bail!(UnsupportedDtype, "where must be of bool, not {}", chosen.dtype());
        }
        let (chosen, zeros) = (shapes::broadcast_to(g, &chosen, x.shape())?, g.full(zero, dtype, x.shape())?);
        terms = g.map(Function::Select, &[&chosen, &terms, &zeros])?;
    }
    let (reducer, add) =
        if dtype == DType::Bool { (Reducer::Max, Function::Or) } else { (Reducer::Sum, Function::Add) };
    let total = reduce(g, reducer, &terms, axes, keep, Some(zero))?;
    if initial.is_none() && dtype.kind() < Kind::Float {
        return Ok(total);
    }
    // NumPy starts from 0.0, which turns a sum of negative zeros positive.
    apply(g, add, dtype, &[&Operand::Strong(total), &Operand::Weak(initial.unwrap_or(zero))])
}

fn reduce(
    g: &mut Builder,
    reducer: Reducer,
    x: &Value,
    axes: Axes,
    keep: bool,
    if_empty: Option<Scalar>,
) -> Result<Value> {
    let axes: Shape = match axes.as_deref() {
        Some([0 | -1]) if x.rank() == 0 => Shape::new(),
        Some(axes) => shapes::axes(axes, x.rank())?,
        None => (0..x.rank()).collect(),
    };
    let reduced: Vec<bool> = (0..x.rank()).map(|axis| axes.contains(&axis)).collect();
    let lengths = x.shape().iter().zip(&reduced);
    let shape: Shape =
        lengths.filter_map(|(&len, &reduced)| if reduced { keep.then_some(1) } else { Some(len) }).collect();
    if x.size() == 0 {
        if let (Some(axis), None) = (axes.iter().find(|&&axis| x.shape()[axis] == 0), if_empty) {
            bail!(InvalidArgument, "axis {axis} has size 0, and there is no extreme of nothing");
        }
        return g.full(if_empty.unwrap_or(Scalar::Int(0)), x.dtype(), &shape);
    }
    let widened = g.cast(x, x.dtype().working())?;
    let result = g.reduce(reducer, &widened, &reduced)?;
    let result = g.cast(&result, x.dtype())?;
    g.reshape(&result, &shape)
}
