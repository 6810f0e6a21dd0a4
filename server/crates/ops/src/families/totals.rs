//! Sums, products and counts: of whole axes, of blocks, and running.

use std::sync::Arc;

use arrayd_graph::{Builder, Function, Value};
use arrayd_tensor::{DType, Kind, Result, Scalar, Shape, Tuple, bail};

use super::padding::pad_with_constants;
use crate::Op;
use crate::elementwise::binary;
use crate::object::Object;
use crate::op::FindOp;
use crate::reduction::{Axes, Chosen, Nan, Reduction, Total};
use crate::shapes::{self, axis_or_flattened, replace_axis};

pub(super) fn ops(find_op: FindOp) -> Vec<Op> {
    use Nan::{Counts, Skipped};
    use Total::{Product, Sum};
    let truth = |total: Total| {
        move |g: &mut Builder, x: Value, axes: Axes, keepdims: bool, chosen: Chosen| {
            let reduction = Reduction::new(&x, axes, keepdims)?.only(g, &x, chosen, Counts)?;
            total_of(g, total, &reduction, &x, DType::Bool, None)
        }
    };
    let reduce_blocks = move |g: &mut Builder, x: Value, block: Object, func: Arc<str>, fill: Value| {
        block_reduce(g, x, block, &func, find_op(&func)?, fill)
    };
    vec![
        Op::new("sum(x|a, axis=None, dtype=None, *, keepdims=False, initial=None, where=True)", total(Sum, Counts))
            .summary("The sum along the axes in `axis`, or of everything. Integers are summed in 64 bits, and floats pairwise.")
            .example("sum([[1, 2], [3, 4]], axis=0)"),
        Op::new("prod(x|a, axis=None, dtype=None, *, keepdims=False, initial=None, where=True)", total(Product, Counts))
            .summary("The product along the axes in `axis`, or of everything. Integers are multiplied in 64 bits.")
            .example("prod([[1, 2], [3, 4]], axis=0)"),
        Op::new("nansum(x|a, axis=None, dtype=None, *, keepdims=False, initial=None, where=True)", total(Sum, Skipped))
            .summary("As `sum`, leaving out NaN.")
            .example("nansum([1, nan, 3])"),
        Op::new("nanprod(x|a, axis=None, dtype=None, *, keepdims=False, initial=None, where=True)", total(Product, Skipped))
            .summary("As `prod`, leaving out NaN.")
            .example("nanprod([2, nan, 3])"),
        Op::new("any(x|a, axis=None, *, keepdims=False, where=True)", truth(Sum))
            .summary("Whether some element along the axes in `axis` is not zero.")
            .example("np.any([[0, 0], [0, 3]], axis=1)"),
        Op::new("all(x|a, axis=None, *, keepdims=False, where=True)", truth(Product))
            .summary("Whether no element along the axes in `axis` is zero.")
            .example("np.all([[1, 2], [0, 3]], axis=1)"),
        Op::new("count_nonzero(x|a, axis=None, *, keepdims=False)", count_nonzero)
            .summary("How many elements along the axes in `axis` are not zero.")
            .example("count_nonzero([[1, 2], [0, 3]], axis=1)"),
        Op::new("cumulative_sum(x, *, axis=None, dtype=None, include_initial=False)", cumulative(Sum))
            .summary("The running sum along `axis`, which only a vector may leave out. `include_initial` starts it with a zero.")
            .example("cumulative_sum([1, 2, 3], include_initial=True)"),
        Op::new("cumulative_prod(x, *, axis=None, dtype=None, include_initial=False)", cumulative(Product))
            .summary("The running product along `axis`, which only a vector may leave out. `include_initial` starts it with a one.")
            .example("cumulative_prod([2, 3, 4])"),
        Op::new("cumsum(x|a, axis=None, dtype=None)", flat_cumulative(Sum, Counts))
            .summary("The running sum along `axis`, or of the flattened tensor.")
            .example("cumsum([[1, 2], [3, 4]])"),
        Op::new("cumprod(x|a, axis=None, dtype=None)", flat_cumulative(Product, Counts))
            .summary("The running product along `axis`, or of the flattened tensor.")
            .example("cumprod([[1, 2], [3, 4]], axis=1)"),
        Op::new("nancumsum(x|a, axis=None, dtype=None)", flat_cumulative(Sum, Skipped))
            .summary("As `cumsum`, with NaN taken as zero.")
            .example("nancumsum([1, nan, 3])"),
        Op::new("nancumprod(x|a, axis=None, dtype=None)", flat_cumulative(Product, Skipped))
            .summary("As `cumprod`, with NaN taken as one.")
            .example("nancumprod([2, nan, 3])"),
        Op::new("block_reduce(x|image, block|block_size=2, func=\"sum\", cval=0)", reduce_blocks)
            .summary(
                "Each block of `x` reduced to one element by the reduction that `func` names, as in scikit-image. `block` is \
                 one length for all axes or one for each, and blocks that stick out are filled with `cval`.",
            )
            .example("block_reduce(arange(16).reshape(4, 4), 2, \"mean\")"),
    ]
}

fn total(
    total: Total,
    nan: Nan,
) -> impl Fn(&mut Builder, Value, Axes, Option<DType>, bool, Option<Scalar>, Chosen) -> Result<Value> {
    move |g, x, axes, dtype, keepdims, initial, chosen| {
        let reduction = Reduction::new(&x, axes, keepdims)?.only(g, &x, chosen, nan)?;
        total_of(g, total, &reduction, &x, dtype.unwrap_or(Total::dtype(&x)), initial)
    }
}

fn total_of(
    g: &mut Builder,
    total: Total,
    reduction: &Reduction,
    x: &Value,
    dtype: DType,
    initial: Option<Scalar>,
) -> Result<Value> {
    let terms = g.cast(x, dtype)?;
    let mut result = reduction.fold(g, total.reducer(dtype), &terms, total.identity())?;
    // NumPy starts from the identity, which turns a sum of negative zeros positive.
    if let Some(initial) = initial.or((dtype.kind() >= Kind::Float).then_some(total.identity())) {
        let function = match (total, dtype) {
            (Total::Sum, DType::Bool) => Function::Or,
            (Total::Product, DType::Bool) => Function::And,
            (Total::Sum, _) => Function::Add,
            (Total::Product, _) => Function::Multiply,
        };
        let initial = g.full(initial, dtype, result.shape())?;
        let initial = g.cast(&initial, result.dtype())?;
        result = binary(g, function, &initial, &result)?;
    }
    reduction.finish(g, &result, dtype)
}

fn count_nonzero(g: &mut Builder, x: Value, axes: Axes, keepdims: bool) -> Result<Value> {
    let mut reduction = Reduction::new(&x, axes, keepdims)?;
    reduction.chosen = Some(g.cast(&x, DType::Bool)?);
    let count = reduction.count(g)?;
    reduction.finish(g, &count, DType::Int64)
}

fn cumulative(
    total: Total,
) -> impl Fn(&mut Builder, Value, Option<i128>, Option<DType>, bool) -> Result<Value> {
    move |g, x, axis, dtype, include_initial| {
        if axis.is_none() && x.rank() > 1 {
            bail!(InvalidArgument, "a tensor of rank {} needs an axis", x.rank());
        }
        let (totals, axis) = running(g, total, x, axis, dtype)?;
        if !include_initial {
            return Ok(totals);
        }
        let initial = g.full(total.identity(), totals.dtype(), &replace_axis(totals.shape(), axis, &[1]))?;
        g.concat(&[initial, totals], axis)
    }
}

fn flat_cumulative(
    total: Total,
    nan: Nan,
) -> impl Fn(&mut Builder, Value, Option<i128>, Option<DType>) -> Result<Value> {
    move |g, x, axis, dtype| {
        let x = nan.replace(g, &x, total.identity())?;
        Ok(running(g, total, x, axis, dtype)?.0)
    }
}

/// The running totals, and the axis that they run along.
fn running(
    g: &mut Builder,
    total: Total,
    x: Value,
    axis: Option<i128>,
    dtype: Option<DType>,
) -> Result<(Value, usize)> {
    let x = if x.rank() == 0 { g.flatten(&x)? } else { x };
    let (x, axis) = axis_or_flattened(g, x, axis)?;
    let dtype = dtype.unwrap_or(Total::dtype(&x));
    let terms = g.cast(&x, dtype)?;
    let terms = g.cast(&terms, dtype.working())?;
    let totals = g.scan(total.reducer(dtype), &terms, axis)?;
    Ok((g.cast(&totals, dtype)?, axis))
}

fn block_reduce(
    g: &mut Builder,
    x: Value,
    block: Object,
    func: &str,
    op: &Op,
    fill: Value,
) -> Result<Object> {
    let takes_axis = op.params.get(1).is_some_and(|param| param.name == "axis");
    if !takes_axis || !op.params.iter().any(|param| param.name == "keepdims") {
        bail!(InvalidArgument, "func must name a reduction such as \"mean\", and {func:?} is none");
    }
    let block = shapes::one_for_each_axis(g, &block, x.rank())?;
    if block.contains(&0) {
        bail!(InvalidArgument, "a block cannot be empty, and {} is", Tuple(&block));
    }
    let lengths = || x.shape().iter().zip(&block);
    let widths: Vec<_> = lengths().map(|(len, block)| [0, (block - len % block) % block]).collect();
    let padded = pad_with_constants(g, x.clone(), &widths, &fill)?;
    let split: Shape = lengths().flat_map(|(len, &block)| [len.div_ceil(block), block]).collect();
    let blocks = g.reshape(&padded, &split)?;
    let within = Object::tuple(g, (0..x.rank()).map(|axis| Object::int(2 * axis + 1)))?;
    op.call(g, &[blocks.into(), within])
}
