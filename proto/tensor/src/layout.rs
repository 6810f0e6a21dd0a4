//! Shapes, and where each element of a strided tensor lies.

use std::fmt;
use std::ops::Range;

use smallvec::SmallVec;

use crate::{DType, Result, bail, error};

/// The most axes that a tensor can have.
pub const MAX_RANK: usize = 32;

/// The length of each axis.
pub type Shape = SmallVec<[usize; 4]>;

/// The distance in elements between neighbours along each axis.
pub type Strides = SmallVec<[isize; 4]>;

/// A copy of a shape or of strides. For a few axes, that is several times as quick as `SmallVec`'s own.
#[inline(always)]
pub fn per_axis<T: Copy + Default>(items: &[T]) -> SmallVec<[T; 4]> {
    let item = |axis: usize| items.get(axis).copied().unwrap_or_default();
    match items.len() {
        len @ ..=4 => SmallVec::from_buf_and_len([item(0), item(1), item(2), item(3)], len),
        _ => SmallVec::from_slice(items),
    }
}

/// The same `item` for each of `rank` axes.
#[inline(always)]
pub fn per_axis_of<T: Copy>(item: T, rank: usize) -> SmallVec<[T; 4]> {
    if rank <= 4 { SmallVec::from_buf_and_len([item; 4], rank) } else { SmallVec::from_elem(item, rank) }
}

/// The bytes in a dense tensor, refusing a shape that no tensor can have.
///
/// As in NumPy, the other axes of an empty tensor must not overflow either. So once a shape has
/// passed, any product of its lengths fits an `isize`.
#[inline]
pub fn byte_size(dtype: DType, shape: &[usize]) -> Result<usize> {
    if shape.len() > MAX_RANK {
        bail!(InvalidArgument, "a tensor can have at most {MAX_RANK} axes, not {}", shape.len());
    }
    let bytes = (shape.iter().try_fold(dtype.size(), |bytes, &len| bytes.checked_mul(len.max(1))))
        .filter(|&bytes| isize::try_from(bytes).is_ok())
        .ok_or_else(|| {
            error!(
                TooLarge,
                "a tensor of {dtype} with shape {} is past the limit of 2**63 bytes",
                Tuple(shape)
            )
        })?;
    Ok(if shape.contains(&0) { 0 } else { bytes })
}

/// Prints a shape, or any other list, as Python prints a tuple: `(3,)`, `(2, 4)`.
pub struct Tuple<'a, T>(pub &'a [T]);

impl<T: fmt::Display> fmt::Display for Tuple<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(")?;
        for (i, item) in self.0.iter().enumerate() {
            write!(f, "{}{item}", if i == 0 { "" } else { ", " })?;
        }
        f.write_str(if self.0.len() == 1 { ",)" } else { ")" })
    }
}

/// Maps an index to a place in a buffer: `offset + Σ index[axis] * strides[axis]`, in elements.
#[derive(Debug, Eq)]
pub struct Layout {
    /// The length of each axis.
    pub shape: Shape,
    /// The stride of each axis, which may be zero or negative.
    pub strides: Strides,
    /// The place of the first element.
    pub offset: usize,
}

impl Clone for Layout {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self { shape: per_axis(&self.shape), strides: per_axis(&self.strides), offset: self.offset }
    }
}

impl PartialEq for Layout {
    /// Axis by axis, which is quicker than calls of `memcmp`.
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.offset == other.offset && self.axes().eq(other.axes())
    }
}

impl Layout {
    /// C order, from the start of the buffer.
    #[inline]
    pub fn dense(shape: &[usize]) -> Self {
        let mut strides = per_axis_of(1, shape.len());
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis] * shape[axis] as isize;
        }
        Self { shape: per_axis(shape), strides, offset: 0 }
    }

    /// The number of elements.
    #[inline]
    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    /// Each axis as its length and its stride.
    #[inline]
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> + ExactSizeIterator + '_ {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// Only these axes, the others staying at index 0.
    #[must_use]
    #[inline]
    pub fn select(&self, axes: Range<usize>) -> Self {
        Self {
            shape: per_axis(&self.shape[axes.clone()]),
            strides: per_axis(&self.strides[axes]),
            offset: self.offset,
        }
    }

    /// Whether the elements follow one another in C order, without gaps.
    #[inline]
    pub fn is_dense(&self) -> bool {
        let mut expected = 1;
        self.shape.contains(&0)
            || self.axes().rev().all(|(len, stride)| {
                let follows = len == 1 || stride == expected;
                expected *= len as isize;
                follows
            })
    }

    /// The same elements in the same order, over the fewest axes.
    #[must_use]
    pub fn coalesced(&self) -> Self {
        let mut merged = Self { shape: Shape::new(), strides: Strides::new(), offset: self.offset };
        for (len, stride) in self.axes().filter(|&(len, _)| len != 1) {
            match merged.shape.last_mut().zip(merged.strides.last_mut()) {
                Some((outer_len, outer)) if *outer == stride * len as isize => {
                    (*outer_len, *outer) = (*outer_len * len, stride);
                }
                _ => {
                    merged.shape.push(len);
                    merged.strides.push(stride);
                }
            }
        }
        merged
    }

    /// The place of the element that comes at `position` in C order.
    pub fn place(&self, mut position: usize) -> usize {
        let mut place = self.offset as isize;
        for (len, stride) in self.axes().rev() {
            if position == 0 {
                break;
            }
            place += (position % len) as isize * stride;
            position /= len;
        }
        place as usize
    }

    /// The places from the least to the greatest of a layout that [`fits`](Self::fits) and is not empty.
    pub fn extent(&self) -> Range<usize> {
        let (first, last) = self.bounds();
        first as usize..last as usize + 1
    }

    /// Whether every element lies in a buffer of `len` elements.
    pub fn fits(&self, len: usize) -> bool {
        let (first, last) = self.bounds();
        self.shape.len() == self.strides.len()
            && (self.shape.contains(&0) || (first >= 0 && last < len as i128))
    }

    fn bounds(&self) -> (i128, i128) {
        let (mut first, mut last) = (self.offset as i128, self.offset as i128);
        for (len, stride) in self.axes() {
            let reach = (len as i128 - 1) * stride as i128;
            let end = if reach < 0 { &mut first } else { &mut last };
            *end = end.saturating_add(reach);
        }
        (first, last)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Code;

    #[test]
    fn an_empty_shape_may_not_overflow_either() {
        assert_eq!(byte_size(DType::Float32, &[0, 5]), Ok(0));
        let error = byte_size(DType::UInt8, &[0, 1 << 33, 1 << 33]).unwrap_err();
        assert_eq!(error.code(), Code::TooLarge);
    }

    #[test]
    fn coalescing_keeps_every_place() {
        let layout =
            Layout { shape: [2, 1, 3, 4][..].into(), strides: [100, 7, -4, -1][..].into(), offset: 11 };
        let merged = layout.coalesced();
        assert_eq!(merged.shape[..], [2, 12]);
        assert!((0..24).all(|position| merged.place(position) == layout.place(position)));
        assert!(layout.fits(112) && !layout.fits(111));
    }
}
