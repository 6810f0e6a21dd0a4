//! Products of vectors and matrices.

use arrayd_cpu::direct::{Direct, Element, Line};
use arrayd_tensor::{DType, Layout, Result};
use bytemuck::bytes_of_mut;

use super::formula::Source;
use crate::array::Array;
use crate::runtime::Runtime;
use crate::value::Val;

/// The product of two vectors of one dtype in memory, and their length, if it is a short one.
#[inline]
fn short_dot(a: &Array, b: &Array) -> Option<(Element, usize)> {
    let (left, right, buffers) = (a.layout(), b.layout(), (a.base.buffer()?, b.base.buffer()?));
    let (&[len @ (1..)], None, None) = (&left.shape[..], a.part, b.part) else { return None };
    let line = |bytes, x: &Layout| Line {
        bytes: Some(bytes),
        dtype: a.dtype(),
        start: x.offset,
        stride: x.strides[0],
    };
    (right.shape[..] == [len])
        .then(|| Direct::dot(line(&buffers.0, &left), line(&buffers.1, &right), len))?
        .map(|sum| (sum, len))
}

impl Runtime<'_, '_> {
    /// `a @ b`, for two vectors or matrices of one dtype.
    pub fn product(&mut self, args: &mut [Val]) -> Result<Option<Val>> {
        args.iter_mut().try_for_each(|arg| self.finish(arg))?;
        let [Val::Array(a), Val::Array(b)] = &*args else { return Ok(None) };
        let dtype = a.dtype();
        let is_plain =
            dtype == b.dtype() && dtype != DType::Bool && dtype == dtype.working() && !dtype.is_time();
        if !is_plain || !self.fits(&a.base) || !self.fits(&b.base) {
            return Ok(None);
        }
        self.hold(&a.base).and_then(|()| self.hold(&b.base))?;
        if let Some((element, len)) = short_dot(a, b) {
            return self.work(len).map(|()| Some(Val::Scalar(dtype, element)));
        }
        let [Some(Source::Elements(_, a, mut left)), Some(Source::Elements(_, b, mut right))] =
            [0, 1].map(|at| Source::of(&args[at]))
        else {
            return Ok(None);
        };
        let ([depth] | [_, depth], [other_depth] | [other_depth, _]) = (&left.shape[..], &right.shape[..])
        else {
            return Ok(None);
        };
        let shape: arrayd_tensor::Shape =
            left.shape.iter().rev().skip(1).chain(right.shape.iter().skip(1)).copied().collect();
        let bytes = shape.iter().fold(dtype.size(), |bytes, &len| bytes.saturating_mul(len));
        if depth != other_depth || left.size() == 0 || right.size() == 0 || bytes > self.most_bytes {
            return Ok(None);
        }
        self.work(left.size().saturating_mul(right.size() / depth))?;
        if left.shape.len() == 1 {
            left.shape.insert(0, 1);
            left.strides.insert(0, 0);
        }
        if right.shape.len() == 1 {
            right.shape.push(1);
            right.strides.push(0);
        }
        if shape.is_empty() {
            let mut element: Element = 0;
            self.direct()?.matmul(
                dtype,
                (&a, &left),
                (&b, &right),
                &mut bytes_of_mut(&mut element)[..bytes],
            )?;
            return Ok(Some(Val::Scalar(dtype, element)));
        }
        let mut out = self.memory.alloc(bytes)?;
        self.direct()?.matmul(dtype, (&a, &left), (&b, &right), &mut out)?;
        self.array_of(dtype, Layout::dense(&shape), out.freeze(), true).map(Some)
    }
}
