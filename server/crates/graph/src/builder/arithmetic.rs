//! Maps, casts and reductions.

use arrayd_tensor::{DType, Kind, Result, Scalar, Shape};

use super::{Builder, Key};
use crate::Value;
use crate::function::Function;
use crate::primitive::{Order, Primitive, Reducer};

/// The block along the last axis, which the kernel sums pairwise.
pub(super) const INNER_BLOCK: usize = 16_384;

/// The block along any other axis, whose rows are added in turn.
const OUTER_BLOCK: usize = 128;

/// The most nodes beneath a reduction that are looked at and rebuilt in its shape.
const FEW_NODES: usize = 32;

/// Whether `x` is only maps over constants and dense arrays, within `budget` nodes.
fn maps_dense_values(x: &Value, budget: &mut usize) -> bool {
    let Some(left) = budget.checked_sub(1) else { return false };
    *budget = left;
    if let Some(tensor) = x.resident() {
        matches!(tensor.layout().coalesced().strides[..], [] | [0 | 1])
    } else if let Primitive::Map(_) = x.primitive {
        x.inputs.iter().all(|input| maps_dense_values(input, budget))
    } else {
        x.chunked().is_some()
    }
}

impl Builder<'_> {
    /// `function` of each element. The arguments have one shape, and the dtypes that it takes.
    pub fn map(&mut self, function: Function, args: &[&Value]) -> Result<Value> {
        if let [a, b] = args
            && a.dtype.is_time()
            && let Some(ordered) = self.order_times(function, a, b)?
        {
            return Ok(ordered);
        }
        self.map_unmerged(function, args)?.map_or_else(|| self.map_as_given(function, args), Ok)
    }

    pub(super) fn map_as_given(&mut self, function: Function, args: &[&Value]) -> Result<Value> {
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
            (from, to) if from.is_time() || to.is_time() => return self.cast_times(x, to),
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
        if x.dtype.is_time() {
            return self.reduce_times(reducer, x, axes);
        }
        let kept: Shape =
            x.shape.iter().zip(axes).map(|(&len, &reduced)| if reduced { 1 } else { len }).collect();
        if let Some(result) = self.reduce_tiled(reducer, x, axes)? {
            return self.reshape(&result, &kept);
        }
        // Neighbours that are both reduced become one long axis, which is faster than two short.
        let mut runs: Vec<(usize, bool)> = Vec::new();
        for (&len, &reduced) in x.shape.iter().zip(axes).filter(|(len, _)| **len > 1) {
            match runs.last_mut() {
                Some((merged, true)) if reduced => *merged *= len,
                _ => runs.push((len, reduced)),
            }
        }
        let mut partial = self.reshape_beneath(x, &runs.iter().map(|run| run.0).collect::<Shape>())?;
        for axis in (0..runs.len()).rev().filter(|&axis| runs[axis].1) {
            partial = self.reduce_axis(reducer, partial, axis)?;
        }
        self.reshape(&partial, &kept)
    }

    /// A reshape, which for a few maps over dense values is made of those values. A range of the result is
    /// then one fused loop, and not one for each ragged end and a copy to join them.
    fn reshape_beneath(&mut self, x: &Value, shape: &[usize]) -> Result<Value> {
        if let Primitive::Map(function) = x.primitive
            && x.shape() != shape
            && maps_dense_values(x, &mut { FEW_NODES })
        {
            let args = x.inputs.iter().map(|input| self.reshape_beneath(input, shape));
            let args = args.collect::<Result<Vec<_>>>()?;
            return self.map_as_given(function, &args.iter().collect::<Vec<_>>());
        }
        self.reshape(x, shape)
    }

    pub(super) fn reduce_axis(&mut self, reducer: Reducer, mut x: Value, axis: usize) -> Result<Value> {
        let pairwise = x.shape[axis + 1..].iter().all(|&len| len == 1);
        let block = match pairwise {
            // Taken in blocks, one could overflow where another holds a zero, and give NaN.
            _ if reducer == Reducer::Product && x.dtype.kind() >= Kind::Float => x.shape[axis],
            true => INNER_BLOCK,
            false => OUTER_BLOCK,
        };
        let order = if pairwise { Order::Pairwise } else { Order::InTurn };
        while x.shape[axis] > 1 {
            let mut shape = x.shape.clone();
            shape[axis] = shape[axis].div_ceil(block);
            x = self.once(Key::Reduce(x.id, reducer, axis, block), |g| {
                g.node(Primitive::Reduce { reducer, axis, block, order }, [&x], x.dtype, shape)
            })?;
        }
        Ok(x)
    }
}
