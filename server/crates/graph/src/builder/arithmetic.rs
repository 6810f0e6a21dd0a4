//! Maps, casts and reductions.

use arrayd_tensor::{DType, Kind, Result, Scalar, Shape};

use super::{Builder, Key};
use crate::Value;
use crate::function::Function;
use crate::primitive::{Primitive, Reducer};

/// The block along the last axis, which the kernel sums pairwise.
const INNER_BLOCK: usize = 16_384;

/// The block along any other axis, whose rows are added in turn.
const OUTER_BLOCK: usize = 128;

impl Builder<'_> {
    /// `function` of each element. The arguments have one shape, and the dtypes that it takes.
    pub fn map(&mut self, function: Function, args: &[&Value]) -> Result<Value> {
        let last = args[function.arity() - 1];
        debug_assert!(args.iter().all(|arg| arg.shape == last.shape));
        self.once(Key::Map(function, args.iter().map(|arg| arg.id).collect()), |g| {
            let dtype = function.result(last.dtype);
            g.node(Primitive::Map(function), args.iter().copied(), dtype, last.shape.clone())
        })
    }

    /// `function` of each element of `x` and one number of the same dtype.
    pub fn map_with(&mut self, function: Function, x: &Value, number: Scalar) -> Result<Value> {
        let number = self.full(number, x.dtype, &x.shape)?;
        self.map(function, &[x, &number])
    }

    /// NumPy's `astype`, as a chain of the casts that devices implement.
    pub fn cast(&mut self, x: &Value, to: DType) -> Result<Value> {
        use DType::{BFloat16, Bool, Float16, Float32, Float64};
        let (complex_from, complex_to) = (x.dtype.kind() == Kind::Complex, to.kind() == Kind::Complex);
        let nearer = match (x.dtype, to) {
            (from, to) if from == to => return Ok(x.clone()),
            (Float16 | BFloat16, Float32) | (Float32, Float16 | BFloat16) | (Float64, Float16) => None,
            (Float16 | BFloat16, _) => Some(self.cast(x, Float32)?),
            (_, Bool) => return self.map_with(Function::NotEqual, x, Scalar::Int(0)),
            _ if complex_from && !complex_to => Some(self.map(Function::Real, &[x])?),
            (_, Float16 | BFloat16) => Some(self.cast(x, Float32)?),
            (from, _) if complex_to && !complex_from && from != to.real() => Some(self.cast(x, to.real())?),
            _ => None,
        };
        match nearer {
            Some(nearer) => self.cast(&nearer, to),
            None => self.map(Function::Cast(to), &[x]),
        }
    }

    /// Reduces the axes that are marked in `axes`, leaving each with length 1. `x` is not empty,
    /// and neither a 16-bit float nor, for a sum, `bool`.
    pub fn reduce(&mut self, reducer: Reducer, x: &Value, axes: &[bool]) -> Result<Value> {
        // Neighbours that are both reduced become one long axis, which is faster than two short.
        let mut runs: Vec<(usize, bool)> = Vec::new();
        for (&len, &reduced) in x.shape.iter().zip(axes).filter(|(len, _)| **len > 1) {
            match runs.last_mut() {
                Some((merged, true)) if reduced => *merged *= len,
                _ => runs.push((len, reduced)),
            }
        }
        let mut partial = self.reshape(x, &runs.iter().map(|run| run.0).collect::<Shape>())?;
        for axis in (0..runs.len()).rev().filter(|&axis| runs[axis].1) {
            let innermost = partial.shape[axis + 1..].iter().all(|&len| len == 1);
            let block = match innermost {
                // Taken in blocks, one could overflow where another holds a zero, and give NaN.
                _ if reducer == Reducer::Product && x.dtype.kind() >= Kind::Float => partial.shape[axis],
                true => INNER_BLOCK,
                false => OUTER_BLOCK,
            };
            while partial.shape[axis] > 1 {
                let mut shape = partial.shape.clone();
                shape[axis] = shape[axis].div_ceil(block);
                partial = self.once(Key::Reduce(partial.id, reducer, axis, block), |g| {
                    g.node(Primitive::Reduce { reducer, axis, block }, [&partial], x.dtype, shape)
                })?;
            }
        }
        let kept: Shape =
            x.shape.iter().zip(axes).map(|(&len, &reduced)| if reduced { 1 } else { len }).collect();
        self.reshape(&partial, &kept)
    }
}
