//! The gradients of `prod` and `cumprod`.
//!
//! Neither divides by a factor or reads the forward result. So zeros need no special case, a running
//! product that underflows spoils nothing, and the gradients can be differentiated again.

use std::f64::consts::LOG2_E;

use arrayd_tensor::{DType, Result, Scalar};

use super::term::Algebra;
use crate::Function::{
    Absolute, Add, And, Less, Log, Maximum, Minimum, Multiply, Power, ShiftRight, Subtract,
};
use crate::{Builder, Reducer, Slice, Value};

/// Logarithms to base 2 are summed as integers, with this many bits after the point.
const FRACTION_BITS: u32 = 20;

/// A running product, and the cotangent of its factors.
struct Scanned {
    products: Value,
    cotangent: Value,
}

impl Builder<'_> {
    /// `ct` times the product of all the other factors along `axis`.
    ///
    /// The products before and after a factor may each leave the range of floats where the answer does
    /// not, as for `[1e-200, 1e-200, 1e200, 1e200]`. So the factors are first scaled by powers of two,
    /// which is exact, to keep every running product near 1. Those powers are put back at the end.
    pub(super) fn transpose_product(&mut self, x: &Value, axis: usize, ct: &Value) -> Result<Value> {
        let logarithms = self.fixed_logarithms(x)?;
        let through = self.scan(Reducer::Sum, &logarithms, axis)?;
        let before = self.map(Subtract, &[&through, &logarithms])?;
        let through = self.map_with(ShiftRight, &through, Scalar::Int(FRACTION_BITS.into()))?;
        let before = self.map_with(ShiftRight, &before, Scalar::Int(FRACTION_BITS.into()))?;
        let exponents = self.map(Subtract, &[&before, &through])?;
        let scaled = self.times_power_of_two(x, &exponents, 2)?;

        let left = self.products_before(&scaled, axis)?;
        let flipped = self.flip(&scaled, axis)?;
        let right = self.products_before(&flipped, axis)?;
        let right = self.flip(&right, axis)?;
        let others = self.map(Multiply, &[&left, &right])?;
        let share = self.map(Multiply, &[ct, &others])?;

        let total = self.slice(&through, axis, x.shape[axis] - 1..x.shape[axis])?;
        let total = self.broadcast(&total, &x.shape)?;
        let taken_from_others = self.map(Add, &[&total, &exponents])?;
        self.times_power_of_two(&share, &taken_from_others, 3)
    }

    /// About `log2(abs(x))` in fixed point, as `int64`. It is 0 where `x` is zero or not finite.
    fn fixed_logarithms(&mut self, x: &Value) -> Result<Value> {
        let algebra = Algebra::new(self);
        let size = algebra.term(x).apply(Absolute);
        let is_ordinary =
            size.constant(0.0).with(Less, size).with(And, size.with(Less, size.constant(f64::INFINITY)));
        let logarithm = is_ordinary.select(size, size.constant(1.0)).apply(Log);
        let fixed = logarithm * (LOG2_E * f64::from(1 << FRACTION_BITS));
        algebra.value(fixed.then(|g, fixed| g.cast(fixed, DType::Int64)))
    }

    /// `x * 2 ** exponents`, in as many `steps` as it takes for each power to be a normal float.
    fn times_power_of_two(&mut self, x: &Value, exponents: &Value, steps: usize) -> Result<Value> {
        let real = x.dtype.real();
        let most = if real == DType::Float32 { 120 } else { 1000 };
        let two = self.full(Scalar::Int(2), real, &x.shape)?;
        let (mut x, mut rest) = (x.clone(), exponents.clone());
        for _ in 0..steps {
            let part = self.map_with(Maximum, &rest, Scalar::Int(-most))?;
            let part = self.map_with(Minimum, &part, Scalar::Int(most))?;
            rest = self.map(Subtract, &[&rest, &part])?;
            let part = self.cast(&part, real)?;
            let power = self.map(Power, &[&two, &part])?;
            let power = self.cast(&power, x.dtype)?;
            x = self.map(Multiply, &[&x, &power])?;
        }
        Ok(x)
    }

    fn products_before(&mut self, x: &Value, axis: usize) -> Result<Value> {
        let shifted = self.after_one(x, axis, x.shape[axis])?;
        self.scan(Reducer::Product, &shifted, axis)
    }

    /// A one and then the start of `x`, `len` elements in all along `axis`.
    fn after_one(&mut self, x: &Value, axis: usize, len: usize) -> Result<Value> {
        let first = self.slice(x, axis, 0..1)?;
        let parts = [self.full(Scalar::Int(1), x.dtype, &first.shape)?, self.slice(x, axis, 0..len - 1)?];
        self.concat(&parts, axis)
    }

    /// The cotangent of the factors of a running product along `axis`, given that of the products.
    pub(super) fn transpose_running_product(&mut self, x: &Value, axis: usize, ct: &Value) -> Result<Value> {
        let shape = [x.shape[..axis].iter().product(), x.shape[axis], x.shape[axis + 1..].iter().product()];
        let (lines, ct) = (self.reshape(x, &shape)?, self.reshape(ct, &shape)?);
        let scanned = self.scan_in_pairs(&lines, &ct)?;
        self.reshape(&scanned.cotangent, &x.shape)
    }

    /// Differentiates a running product along axis 1 as JAX does, in linear time: the products at odd
    /// positions are the running product of the pairs `x[0] * x[1]`, `x[2] * x[3]` and so on, and each
    /// of the others is the product before it times one factor.
    fn scan_in_pairs(&mut self, x: &Value, ct: &Value) -> Result<Scanned> {
        let len = x.shape[1];
        if len == 1 {
            return Ok(Scanned { products: x.clone(), cotangent: ct.clone() });
        }
        let (pairs, evens) = (len / 2, len.div_ceil(2));
        let mut alternate = |x: &Value, start, len| self.slice(x, 1, Slice { start, step: 2, len });
        let (x_even, x_odd) = (alternate(x, 0, evens)?, alternate(x, 1, pairs)?);
        let (ct_even, ct_odd) = (alternate(ct, 0, evens)?, alternate(ct, 1, pairs)?);
        let x_first = self.slice(&x_even, 1, 0..pairs)?;

        // A product at an odd position is also a factor of the next product.
        let onward = self.map(Multiply, &[&ct_even, &x_even])?;
        let onward = self.slice(&onward, 1, 1..evens)?;
        let ct_odd = self.add_to_start(&ct_odd, &onward)?;
        let paired = self.map(Multiply, &[&x_first, &x_odd])?;
        let inner = self.scan_in_pairs(&paired, &ct_odd)?;

        let before = self.after_one(&inner.products, 1, evens)?;
        let products_even = self.map(Multiply, &[&before, &x_even])?;
        let direct = self.map(Multiply, &[&ct_even, &before])?;
        let through_pair = self.map(Multiply, &[&inner.cotangent, &x_odd])?;
        let of_even = self.add_to_start(&direct, &through_pair)?;
        let of_odd = self.map(Multiply, &[&inner.cotangent, &x_first])?;
        Ok(Scanned {
            products: self.interleave(&products_even, &inner.products)?,
            cotangent: self.interleave(&of_even, &of_odd)?,
        })
    }

    /// `x` with `terms` added to as much of its start along axis 1 as they cover.
    fn add_to_start(&mut self, x: &Value, terms: &Value) -> Result<Value> {
        let start = self.slice(x, 1, 0..terms.shape[1])?;
        let parts = [self.map(Add, &[&start, terms])?, self.slice(x, 1, terms.shape[1]..x.shape[1])?];
        self.concat(&parts, 1)
    }

    /// The elements of `even` and `odd` in turn along axis 1. `even` may have one more.
    fn interleave(&mut self, even: &Value, odd: &Value) -> Result<Value> {
        let (outer, pairs, inner) = (odd.shape[0], odd.shape[1], odd.shape[2]);
        let first = self.slice(even, 1, 0..pairs)?;
        let joined = self.concat(&[first, odd.clone()], 2)?;
        let parts =
            [self.reshape(&joined, &[outer, 2 * pairs, inner])?, self.slice(even, 1, pairs..even.shape[1])?];
        self.concat(&parts, 1)
    }
}
