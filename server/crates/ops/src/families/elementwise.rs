//! What element-wise ops share: promotion, broadcasting, and the working precision.

use arrayd_graph::{Builder, Function, Value};
use arrayd_tensor::{DType, Error, Kind, Result, Scalar, error};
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

/// The dtype for an op with only float loops: the first of them that holds every operand.
pub(super) fn float_type(operands: &[&Operand]) -> DType {
    match result_type(operands.iter().copied()) {
        dtype if dtype.kind() >= Kind::Float => dtype,
        // `int8` and `uint8` need a wider integer, but no wider float.
        _ if operands.iter().all(|x| matches!(x, Operand::Strong(_))) => {
            let each = operands.iter().map(|&x| result_type([x]).promote(DType::Float16));
            each.fold(DType::Float16, DType::promote)
        }
        dtype => dtype.promote(DType::Float16),
    }
}

/// `dtype`, unless it is complex.
pub(super) fn real_type(dtype: DType) -> Result<DType> {
    if dtype.kind() == Kind::Complex { Err(unsupported(dtype)) } else { Ok(dtype) }
}

/// `function` of tensors in their promoted dtype.
pub(super) fn combine(g: &mut Builder, function: Function, values: &[&Value]) -> Result<Value> {
    let operands: SmallVec<[Operand; 2]> = values.iter().map(|&x| Operand::Strong(x.clone())).collect();
    apply(g, function, result_type(&operands), &operands.iter().collect::<SmallVec<[&Operand; 2]>>())
}

/// `function` of a float or complex tensor and a number that takes its dtype.
pub(super) fn combine_with(g: &mut Builder, function: Function, x: &Value, number: f64) -> Result<Value> {
    let number = g.scalar(Scalar::Float(number), x.dtype())?;
    combine(g, function, &[x, &number])
}

/// `yes` where `condition` holds and `no` elsewhere. The two have one dtype.
pub(super) fn choose(g: &mut Builder, condition: &Value, yes: &Value, no: &Value) -> Result<Value> {
    let args = broadcast_together(g, &[condition.clone(), yes.clone(), no.clone()])?;
    g.map(Function::Select, &[&args[0], &args[1], &args[2]])
}

/// The real and the imaginary part of a complex tensor.
pub(super) fn parts(g: &mut Builder, z: &Value) -> Result<[Value; 2]> {
    Ok([g.map(Function::Real, &[z])?, g.map(Function::Imag, &[z])?])
}

/// `lower` of a real tensor, or of each part of a complex one.
pub(super) fn by_parts(
    g: &mut Builder,
    x: &Value,
    lower: impl Fn(&mut Builder, &Value) -> Result<Value>,
) -> Result<Value> {
    if x.dtype().kind() != Kind::Complex {
        return lower(g, x);
    }
    let [re, im] = parts(g, x)?;
    let (re, im) = (lower(g, &re)?, lower(g, &im)?);
    g.map(Function::Complex, &[&re, &im])
}

/// The limits of a float dtype, or of a complex one's parts.
pub(super) struct Limits {
    pub epsilon: f64,
    pub least: f64,
    pub greatest: f64,
}

impl Limits {
    pub fn of(dtype: DType) -> Self {
        let (fraction_bits, max_exponent) = match dtype.real() {
            DType::Float16 => (10, 15),
            DType::BFloat16 => (7, 127),
            DType::Float32 => (23, 127),
            _ => (52, 1023),
        };
        let (epsilon, top) = (0.5f64.powi(fraction_bits), 2f64.powi(max_exponent));
        Self { epsilon, least: 2.0 / top * epsilon, greatest: top * (2.0 - epsilon) }
    }
}
