//! Which ops take dates and durations, and how.
//!
//! An op refuses a time unless [`rule`] lists the op and the parameter. The builder can move, convert, compare and
//! order times, with NaT in the part of NaN, so an op that does no more than that keeps its usual lowering.

mod arithmetic;
mod casting;
mod elements;
mod range;
mod totals;

use arrayd_graph::{Builder, Function};
use arrayd_tensor::{DType, Result, bail};

pub(crate) use self::arithmetic::{arithmetic, halfway};
pub use self::casting::is_same_kind;
pub(crate) use self::casting::{astype, check_implicit, is_safe, promoted, shared_type};
pub(crate) use self::elements::{plain_times, with_inferred_unit};
use crate::object::Object;
use crate::op::{Lowering, PureLowering, boxed};
use crate::signature::Param;

/// How an op takes times.
pub(crate) struct Rule {
    /// The parameters that may hold them.
    params: &'static [&'static str],
    how: How,
}

enum How {
    /// The usual lowering takes them as they are.
    AsTheyAre,
    /// The usual lowering takes them once they have one dtype. With `reads_text`, ISO 8601 text may stand for a date.
    Alike { reads_text: bool },
    /// Another lowering, with the same parameters, takes its place.
    Lowered(PureLowering),
}

fn lowered<Args>(lowering: impl Lowering<Args>) -> How {
    How::Lowered(boxed(lowering))
}

/// How the op of this name takes times, if it does.
pub(crate) fn rule(name: &str) -> Option<Rule> {
    use self::arithmetic::{binary, finite, infinite, unary};
    use How::{Alike, AsTheyAre};
    let (params, how): (&[&str], _) = match name {
        "getitem" => (&["x", "keys"], AsTheyAre),
        "take_along_axis"
        | "strided_slice"
        | "delete"
        | "unstack"
        | "split"
        | "array_split"
        | "flip"
        | "flipud"
        | "fliplr"
        | "moveaxis"
        | "swapaxes"
        | "sliding_window_view"
        | "reshape"
        | "ravel"
        | "expand_dims"
        | "squeeze"
        | "broadcast_to"
        | "permute_dims"
        | "matrix_transpose"
        | "linalg.matrix_transpose"
        | "linalg.diagonal"
        | "repeat"
        | "tile"
        | "roll"
        | "tril"
        | "triu"
        | "diag"
        | "fft.fftshift"
        | "fft.ifftshift"
        | "copy"
        | "real"
        | "save" => (&["x"], AsTheyAre),
        "shape" | "ndim" | "size" | "len" | "dtype" | "getattr" | "unpack" | "let" => (&["x"], AsTheyAre),
        "bool" | "nonzero" | "argwhere" | "flatnonzero" | "count_nonzero" | "any" | "all" | "isnan"
        | "isnat" => (&["x"], AsTheyAre),
        "sort" | "argsort" | "partition" | "argpartition" | "top_k" | "unique" | "unique_values"
        | "unique_counts" | "unique_inverse" | "unique_all" | "min" | "max" | "nanmin" | "nanmax"
        | "argmin" | "argmax" | "nanargmin" | "nanargmax" | "ptp" | "median" | "nanmedian" | "quantile"
        | "nanquantile" | "percentile" | "nanpercentile" => (&["x"], AsTheyAre),
        "atleast_1d" | "atleast_2d" | "broadcast_arrays" | "meshgrid" | "column_stack" => {
            (&["arrays"], AsTheyAre)
        }
        "concat" | "stack" | "hstack" | "vstack" => (&["arrays", "dtype"], AsTheyAre),
        "asarray" | "astype" | "zeros" | "ones" | "empty" | "full" | "zeros_like" | "ones_like"
        | "empty_like" | "full_like" => (&["obj", "x", "fill_value", "dtype"], AsTheyAre),
        "setitem" | "append" | "insert" | "take" | "pad" | "datetime64" | "timedelta64" => {
            (&["x", "value", "values", "keys", "fill_value", "constant_values"], AsTheyAre)
        }
        "diff" => (&["x", "prepend", "append"], AsTheyAre),
        "diagonal" => (&["a"], AsTheyAre),
        "tuple" => (&["items"], AsTheyAre),
        "operator" => (&["operands"], AsTheyAre),
        "keep" => (&["tensors", "results"], AsTheyAre),
        "logical_and" | "logical_or" | "logical_xor" => (&["x1", "x2"], AsTheyAre),
        "result_type" | "promote_types" | "can_cast" | "isdtype" => {
            (&["arrays_and_dtypes", "type1", "type2", "from_", "to", "dtype", "kind"], AsTheyAre)
        }

        // For NumPy, text equals no date. That is refused here, and not answered otherwise.
        "equal" | "not_equal" | "isin" | "array_equal" => {
            (&["x1", "x2", "a1", "a2"], Alike { reads_text: false })
        }
        "less" | "less_equal" | "greater" | "greater_equal" | "minimum" | "maximum" | "fmin" | "fmax"
        | "searchsorted" | "where" => (&["x1", "x2"], Alike { reads_text: true }),
        "clip" => (&["x", "min", "max"], Alike { reads_text: true }),

        "add" => (&["x1", "x2"], lowered(binary(Function::Add))),
        "subtract" => (&["x1", "x2"], lowered(binary(Function::Subtract))),
        "multiply" => (&["x1", "x2"], lowered(binary(Function::Multiply))),
        "divide" => (&["x1", "x2"], lowered(binary(Function::Divide))),
        "floor_divide" => (&["x1", "x2"], lowered(binary(Function::FloorDivide))),
        "remainder" => (&["x1", "x2"], lowered(binary(Function::Remainder))),
        "positive" => (&["x"], lowered(unary(None))),
        "negative" => (&["x"], lowered(unary(Some(Function::Negative)))),
        "abs" => (&["x"], lowered(unary(Some(Function::Absolute)))),
        "sign" => (&["x"], lowered(unary(Some(Function::Sign)))),
        "isfinite" => (&["x"], lowered(finite)),
        "isinf" => (&["x"], lowered(infinite)),
        // NumPy's `nansum`, `nanmean` and `nancumsum` do not leave NaT out.
        "sum" | "nansum" => (&["x"], lowered(totals::sum)),
        "mean" | "nanmean" => (&["x"], lowered(totals::mean)),
        "cumsum" | "nancumsum" => (&["x"], lowered(totals::cumsum)),
        "cumulative_sum" => (&["x"], lowered(totals::cumulative_sum)),
        "arange" => (&["start", "stop", "step", "dtype"], lowered(range::arange)),
        _ => return None,
    };
    Some(Rule { params, how })
}

/// The dtype of a time that an argument holds or names.
fn time_in(param: &Param, arg: &Object) -> Option<DType> {
    match arg {
        Object::Str(name) if param.name == "dtype" => {
            name.parse().ok().filter(|dtype: &DType| dtype.is_time())
        }
        other => other.time(),
    }
}

/// Applies an op's `rule` to the arguments of a call. Gives the result if the usual lowering is not to run.
pub(crate) fn prepare(
    g: &mut Builder,
    rule: Option<&Rule>,
    params: &[Param],
    args: &mut [Object],
) -> Result<Option<Object>> {
    let takes = |param: &Param| rule.is_some_and(|rule| rule.params.contains(&param.name));
    let mut has_times = false;
    for (param, arg) in params.iter().zip(&*args) {
        let Some(dtype) = time_in(param, arg) else { continue };
        if !takes(param) {
            bail!(UnsupportedDtype, "{}: not defined for {dtype}", param.name);
        }
        has_times = true;
    }
    match rule.filter(|_| has_times).map(|rule| &rule.how) {
        None | Some(How::AsTheyAre) => Ok(None),
        Some(&How::Alike { reads_text }) => {
            let given =
                params.iter().zip(args).filter(|(param, arg)| takes(param) && !matches!(arg, Object::None));
            casting::make_alike(g, given.map(|(_, arg)| arg).collect(), reads_text).map(|()| None)
        }
        Some(How::Lowered(lower)) => lower(g, params, args).map(Some),
    }
}
