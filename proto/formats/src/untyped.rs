//! Gives numbers that were written as text the dtype of the array that they are meant for.

use arrayd_tensor::{Allocator, DType, Kind, NAT, Result, Scalar, Tensor, bail};

/// The numbers of the compact tensor `x` as `dtype`, whose kind must be no lower than theirs, and which must hold them.
///
/// Integers count as one kind, so `1` may be a `uint16`. A float is rounded, but never to infinity. Dates have a dtype
/// by their text, and stay as they are.
pub fn convert(x: Tensor, dtype: DType, memory: &Allocator) -> Result<Tensor> {
    let own = x.dtype();
    if own == dtype || own.is_time() {
        return Ok(x);
    }
    let fits = own.kind() <= dtype.kind() || own.is_integer() && dtype.is_integer();
    if !fits && x.size() > 0 {
        let numbers = match own.kind() {
            Kind::Float => "floats",
            Kind::Complex => "complex numbers",
            _ => "integers",
        };
        bail!(UnsupportedDtype, "{numbers} cannot be cast to the array's {dtype} by the rule same_kind");
    }
    let mut elements = memory.alloc(x.size() * dtype.size())?;
    for (number, out) in x.scalars().zip(elements.chunks_exact_mut(dtype.size())) {
        match number {
            Scalar::Float(missing) if dtype.is_time() && missing.is_nan() => Scalar::Int(NAT.into()),
            number => number,
        }
        .write(dtype, out)?;
        let (given, kept) = (number.parts(), Scalar::read(dtype, out).parts());
        if given.0.is_finite() && kept.0.is_infinite() || given.1.is_finite() && kept.1.is_infinite() {
            bail!(InvalidArgument, "{number} is out of bounds for {dtype}");
        }
    }
    Tensor::dense(dtype, x.shape(), elements.freeze())
}
