//! NEP 50: the dtype in which tensors and weak numbers meet.

use arrayd_graph::{Builder, Value};
use arrayd_tensor::{DType, Kind, Result, Scalar};

use crate::literal::to_tensor;
use crate::object::Object;

/// An argument of an element-wise op.
#[derive(Clone, Debug)]
pub(crate) enum Operand {
    Weak(Scalar),
    Strong(Value),
}

impl Operand {
    pub fn new(g: &mut Builder, object: &Object) -> Result<Self> {
        match object {
            Object::Number(number) => Ok(Self::Weak(*number)),
            other => to_tensor(g, other, None).map(Self::Strong),
        }
    }

    /// Its dtype, which for a weak number is the one that it has when nothing else decides.
    pub fn dtype(&self) -> DType {
        match self {
            Self::Weak(number) => number.dtype(),
            Self::Strong(x) => x.dtype(),
        }
    }

    /// As a tensor of `dtype`. A weak integer that does not fit is refused.
    pub fn to(&self, g: &mut Builder, dtype: DType) -> Result<Value> {
        match self {
            Self::Weak(number) => g.scalar(*number, dtype),
            Self::Strong(x) => g.cast(x, dtype),
        }
    }

    /// As a tensor of `dtype`, where a weak integer wraps, as it does in `where` and `concat`.
    pub fn wrapped_to(&self, g: &mut Builder, dtype: DType) -> Result<Value> {
        match self {
            Self::Weak(number) if dtype.is_integer() => {
                let x = g.scalar(*number, number.dtype())?;
                g.cast(&x, dtype)
            }
            _ => self.to(g, dtype),
        }
    }
}

impl From<&Value> for Operand {
    fn from(x: &Value) -> Self {
        Self::Strong(x.clone())
    }
}

impl From<Scalar> for Operand {
    fn from(number: Scalar) -> Self {
        Self::Weak(number)
    }
}

impl From<f64> for Operand {
    fn from(number: f64) -> Self {
        Self::Weak(Scalar::Float(number))
    }
}

impl From<usize> for Operand {
    fn from(number: usize) -> Self {
        Self::Weak(Scalar::Int(number as i128))
    }
}

/// NumPy's `result_type` of one or more operands.
pub(crate) fn result_type<'o>(operands: impl IntoIterator<Item = &'o Operand> + Clone) -> DType {
    let strong = || {
        operands.clone().into_iter().filter_map(|operand| match operand {
            Operand::Strong(x) => Some(x.dtype()),
            Operand::Weak(_) => None,
        })
    };
    // Starting from the highest kind keeps `int8`, `uint8` and `float16` together at `float16`.
    let highest = strong().max_by_key(|dtype| dtype.kind());
    let promoted = strong().fold(highest.unwrap_or(DType::Bool), DType::promote);
    operands.into_iter().fold(promoted, |dtype, operand| match operand {
        Operand::Weak(number) => with_weak(dtype, *number),
        Operand::Strong(_) => dtype,
    })
}

/// The dtype in which a tensor of `dtype` and a weak `number` meet.
#[inline]
pub fn with_weak(dtype: DType, number: Scalar) -> DType {
    match (number, dtype.kind()) {
        (Scalar::Int(_), Kind::Bool) => DType::Int64,
        (Scalar::Float(_), kind) if kind < Kind::Float => DType::Float64,
        (Scalar::Complex(..), Kind::Float) => dtype.promote(DType::Complex64),
        (Scalar::Complex(..), kind) if kind < Kind::Float => DType::Complex128,
        _ => dtype,
    }
}
