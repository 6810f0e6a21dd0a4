//! Shorthand for lowerings that are formulas: arithmetic that broadcasts, and checks of data.

use arrayd_graph::{Builder, Function, Reducer, Value};
use arrayd_tensor::{DType, Kind, Result, Scalar, Tuple, bail};

use crate::families::elementwise::apply;
use crate::promotion::Operand;
use crate::shapes::broadcast_together;

/// The second argument of a function: a tensor, or a number that takes the first one's dtype.
pub(super) trait Term {
    fn operand(self) -> Operand;
}

impl Term for &Value {
    fn operand(self) -> Operand {
        Operand::Strong(self.clone())
    }
}

impl Term for f64 {
    fn operand(self) -> Operand {
        Operand::Weak(Scalar::Float(self))
    }
}

impl Term for usize {
    fn operand(self) -> Operand {
        Operand::Weak(Scalar::Int(self as i128))
    }
}

/// `function` of `a` and `b`, in the dtype of `a`.
pub(super) fn pair(g: &mut Builder, function: Function, a: &Value, b: impl Term) -> Result<Value> {
    apply(g, function, a.dtype(), &[&a.operand(), &b.operand()])
}

/// `function` of `x`, in its dtype.
pub(super) fn single(g: &mut Builder, function: Function, x: &Value) -> Result<Value> {
    apply(g, function, x.dtype(), &[&x.operand()])
}

/// `yes` where `flags` hold, and elsewhere `no`, in the dtype of `no`.
pub(super) fn choose(g: &mut Builder, flags: &Value, yes: impl Term, no: &Value) -> Result<Value> {
    let args = [flags.clone(), yes.operand().to(g, no.dtype())?, no.clone()];
    let args = broadcast_together(g, &args)?;
    g.map(Function::Select, &[&args[0], &args[1], &args[2]])
}

/// The dtype in which NumPy takes fractions of `dtype`.
pub(super) fn inexact(dtype: DType) -> DType {
    if dtype.kind() < Kind::Float { DType::Float64 } else { dtype }
}

pub(super) fn is_nan(g: &mut Builder, x: &Value) -> Result<Value> {
    pair(g, Function::NotEqual, x, x)
}

/// One element that stands for all of `x`, which is not empty.
pub(super) fn overall(g: &mut Builder, reducer: Reducer, x: &Value) -> Result<Value> {
    let widened = g.cast(x, x.dtype().working())?;
    let result = g.reduce(reducer, &widened, &vec![true; x.rank()])?;
    let result = g.cast(&result, x.dtype())?;
    g.reshape(&result, &[])
}

/// Each element of a 1-d tensor but the last, and each but the first.
pub(super) fn neighbours(g: &mut Builder, x: &Value) -> Result<(Value, Value)> {
    let len = x.shape()[0];
    Ok((g.slice(x, 0, 0..len.saturating_sub(1))?, g.slice(x, 0, len.min(1)..len)?))
}

/// The first element of `x` where `flags` hold. None is found while a request is only planned.
pub(super) fn first_where(g: &mut Builder, x: &Value, flags: &Value) -> Result<Option<Scalar>> {
    if !g.reads_data() || x.size() == 0 {
        return Ok(None);
    }
    let mask = g.mask(flags)?;
    if mask.count() == 0 {
        return Ok(None);
    }
    let flat = g.flatten(x)?;
    let found = g.compress(&flat, &mask, 0)?;
    let first = g.slice(&found, 0, 0..1)?;
    g.item(&first).map(Some)
}

pub(super) fn check_vector(name: &str, x: &Value) -> Result<()> {
    if x.rank() != 1 {
        bail!(InvalidArgument, "{name} must have one axis, not the shape {}", Tuple(x.shape()));
    }
    Ok(())
}

pub(super) fn check_real(name: &str, dtype: DType) -> Result<()> {
    if dtype.kind() == Kind::Complex {
        bail!(UnsupportedDtype, "{name} must be real, not {dtype}");
    }
    Ok(())
}
