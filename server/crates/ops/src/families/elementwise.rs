//! What element-wise ops share: promotion, broadcasting, and the working precision.

use arrayd_graph::{Builder, Function, Value};
use arrayd_tensor::{DType, Error, Result, error};
use smallvec::SmallVec;

use crate::promotion::{Operand, result_type};
use crate::shapes::broadcast_together;

/// `function` of the operands, once they are converted to `dtype` and broadcast together.
pub(super) fn apply(
    g: &mut Builder,
    function: Function,
    dtype: DType,
    operands: &[&Operand],
) -> Result<Value> {
    let mut args = SmallVec::<[Value; 3]>::new();
    for operand in operands {
        let arg = operand.to(g, dtype)?;
        args.push(g.cast(&arg, dtype.working())?);
    }
    let args = broadcast_together(g, &args)?;
    let result = g.map(function, &args.iter().collect::<SmallVec<[&Value; 3]>>())?;
    g.cast(&result, function.result(dtype))
}

pub(super) fn unsupported(dtype: DType) -> Error {
    error!(UnsupportedDtype, "not defined for {dtype}")
}

/// The promoted dtype for an op without a `bool` loop, which NumPy then runs in `int8`.
pub(super) fn numeric_type(a: &Operand, b: &Operand) -> DType {
    match result_type([a, b]) {
        DType::Bool => DType::Int8,
        dtype => dtype,
    }
}
