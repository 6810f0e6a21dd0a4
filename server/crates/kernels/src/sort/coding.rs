//! Codes real elements as integer keys that are in NumPy's order, and back without loss.

use arrayd_tensor::{DType, Kind, Result};
use bytemuck::{cast_slice, cast_slice_mut};

use super::{Checkpoint, in_blocks};
use crate::Level;

/// How the elements of a real dtype become keys.
///
/// A negative float has its magnitude inverted. All are then moved down until `-inf` is the least
/// key, which wraps the negative NaNs around to the top, beside the positive ones.
#[derive(Clone, Copy, Debug)]
pub struct Coding {
    /// The bytes of an element.
    pub width: usize,
    /// The bytes of a key: 4 or 8.
    pub key_width: usize,
    /// The top bit of an unsigned integer.
    flip: i64,
    /// All the bits of a float but its sign.
    magnitude: i64,
    /// How many NaNs of each sign there are.
    nans: i64,
}

/// A [`Coding`] in the signed integers of the element's width.
#[derive(Clone, Copy)]
struct Code<T> {
    flip: T,
    magnitude: T,
    nans: T,
}

macro_rules! codes {
    ($($bits:ty),+) => {$(
        impl Code<$bits> {
            #[inline(always)]
            fn key(self, bits: $bits) -> $bits {
                (bits ^ (bits >> (<$bits>::BITS - 1) & self.magnitude) ^ self.flip).wrapping_sub(self.nans)
            }

            #[inline(always)]
            fn bits(self, key: $bits) -> $bits {
                let key = key.wrapping_add(self.nans) ^ self.flip;
                key ^ (key >> (<$bits>::BITS - 1) & self.magnitude)
            }

            /// The key, made the same for both zeros and for all NaNs.
            #[inline(always)]
            fn rank(self, bits: $bits) -> $bits {
                let is_nan = bits & self.magnitude > <$bits>::MAX - self.nans;
                let is_negative_zero = (bits == <$bits>::MIN) & (self.magnitude != 0);
                if is_nan { <$bits>::MAX } else { self.key(bits) + <$bits>::from(is_negative_zero) }
            }
        }
    )+};
}

codes!(i8, i16, i32, i64);

/// The body with `$code` as the [`Code`] for elements of `T`.
macro_rules! with_code {
    ($coding:expr, $code:ident => $body:expr) => {
        by_width!(
            $coding.width,
            {
                let Coding { flip, magnitude, nans, .. } = $coding;
                let $code = Code { flip: flip as T, magnitude: magnitude as T, nans: nans as T };
                $body
            },
            1 => i8, 2 => i16, 4 => i32, 8 => i64
        )
    };
}

/// The type of the keys for elements of this type.
trait Coded {
    type Key;
}

macro_rules! coded {
    ($($bits:ty => $key:ty),+) => {$(
        impl Coded for $bits {
            type Key = $key;
        }
    )+};
}

coded!(i8 => i32, i16 => i32, i32 => i32, i64 => i64);

impl Coding {
    /// The coding of a real dtype, or of each part of a complex one.
    pub fn of(dtype: DType) -> Self {
        let width = dtype.real().size();
        let sign = i64::MIN >> (64 - 8 * width);
        let fraction_bits = match dtype.real() {
            DType::BFloat16 => 7,
            DType::Float16 => 10,
            DType::Float32 => 23,
            DType::Float64 => 52,
            _ => 0,
        };
        Self {
            width,
            key_width: width.max(4),
            flip: if dtype.kind() == Kind::Unsigned { sign } else { 0 },
            magnitude: if fraction_bits > 0 { !sign } else { 0 },
            nans: (1 << fraction_bits) - 1,
        }
    }

    /// Writes the key of each element.
    pub fn encode(self, level: Level, elements: &[u8], keys: &mut [u8]) {
        with_code!(self, code => vectorized!(level, {
            for (key, &bits) in cast_slice_mut(keys).iter_mut().zip(cast_slice::<u8, T>(elements)) {
                *key = code.key(bits) as <T as Coded>::Key;
            }
        }));
    }

    /// Writes the element of each key.
    pub fn decode(self, level: Level, keys: &[u8], elements: &mut [u8]) {
        with_code!(self, code => vectorized!(level, {
            for (bits, &key) in cast_slice_mut(elements).iter_mut().zip(cast_slice::<u8, <T as Coded>::Key>(keys)) {
                *bits = code.bits(key as T);
            }
        }));
    }

    /// Keys tell zeros apart, and NaNs. Gives those in each `sorted` line of `len` the order that they
    /// have in `elements`, as a stable sort would.
    pub fn restore_ties(
        self,
        level: Level,
        elements: &[u8],
        len: usize,
        checkpoint: Checkpoint<'_>,
        sorted: &mut [u8],
    ) -> Result<()> {
        with_code!(self, code => {
            let (elements, sorted) = (cast_slice::<u8, T>(elements), cast_slice_mut::<u8, T>(sorted));
            let is_plain = move |so_far, &bits: &T| so_far & (code.rank(bits) == code.key(bits));
            // For short lines, one look at them all costs less than a search of each.
            if self.magnitude == 0 || (len < 1024 && vectorized!(level, elements.iter().fold(true, is_plain))) {
                return Ok(());
            }
            for (line, sorted) in elements.chunks_exact(len).zip(sorted.chunks_exact_mut(len)) {
                for rank in [code.rank(0), T::MAX] {
                    let start = sorted.partition_point(|&bits| code.rank(bits) < rank);
                    let end = sorted.partition_point(|&bits| code.rank(bits) <= rank);
                    if start < end && sorted[start] != sorted[end - 1] {
                        let mut places = sorted[start..end].iter_mut();
                        in_blocks(len, checkpoint, |block| {
                            let ties = line[block].iter().filter(|&&bits| code.rank(bits) == rank);
                            ties.take(places.len()).zip(&mut places).for_each(|(&bits, out)| *out = bits);
                        })?;
                    }
                }
            }
        });
        Ok(())
    }

    /// Writes a number for each element that orders as it does, and is equal where it ties.
    pub(super) fn ranks(self, level: Level, elements: &[u8], out: &mut [i64]) {
        with_code!(self, code => vectorized!(level, {
            for (out, &bits) in out.iter_mut().zip(cast_slice::<u8, T>(elements)) {
                *out = code.rank(bits) as _;
            }
        }));
    }

    /// One of the [`ranks`](Self::ranks).
    #[inline]
    pub(super) fn rank(self, elements: &[u8], index: usize) -> i64 {
        with_code!(self, code => code.rank(cast_slice::<u8, T>(elements)[index]) as _)
    }

    /// The ranks by which one complex element is ordered: which parts are NaN, and then each part.
    #[inline]
    pub(crate) fn complex_ranks(self, elements: &[u8], index: usize) -> [i64; 3] {
        let (re, im) = (self.rank(elements, 2 * index), self.rank(elements, 2 * index + 1));
        [2 * i64::from(re == self.magnitude) + i64::from(im == self.magnitude), re, im]
    }
}
