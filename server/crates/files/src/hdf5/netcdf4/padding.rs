//! Lengthens a variable that is shorter than its unlimited dimension, with its fill value.

use std::sync::Arc;

use arrayd_formats::to_little_endian;
use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, DType, Result, Scalar, bail};

use crate::codecs::Codec;
use crate::hdf5::dataset::Dataset;
use crate::hdf5::fields::damaged;
use crate::hdf5::filters::run_last;
use crate::{Array, Index, Placement};

/// The little-endian value that netCDF-C gives an element that was never written.
pub fn default_fill(dtype: DType) -> Option<[u8; 16]> {
    let value = match dtype {
        DType::Int8 => Scalar::Int(-127),
        DType::Int16 => Scalar::Int(-32767),
        DType::Int32 => Scalar::Int(-2_147_483_647),
        DType::Int64 => Scalar::Int(-9_223_372_036_854_775_806),
        DType::UInt8 | DType::UInt16 | DType::UInt32 => Scalar::Int(dtype.integer_range()?.1),
        DType::UInt64 => Scalar::Int(18_446_744_073_709_551_614),
        DType::Float32 | DType::Float64 => Scalar::Float(9.969_209_968_386_869e36),
        _ => return None,
    };
    let mut bytes = [0; 16];
    value.write(dtype, &mut bytes).ok().map(|()| bytes)
}

/// Makes the index of `dataset` that of the longer `array`.
pub fn lengthen(index: &mut Index, dataset: &Dataset, array: &Array) -> Result<()> {
    let Placement::Chunked(table) = &mut index.placement else {
        return Err(damaged("a variable along an unlimited dimension is not in chunks"));
    };
    let (stored, chunk) = (dataset.shape(), table.shape.clone());
    let counts =
        |shape: &[usize]| shape.iter().zip(&chunk).map(|(len, &chunk)| len.div_ceil(chunk) as u64).collect();
    let (old, new): (Vec<u64>, Vec<u64>) = (counts(&stored), counts(&array.shape));
    let fill = dataset.fill.value.or(default_fill(array.dtype)).unwrap_or_default();
    let has_holes = (table.chunks.len() as u64) < old.iter().product();
    // Where filling is turned off, netCDF-C leaves the holes undefined.
    if has_holes && fill != index.fill && !dataset.fill.is_unused {
        bail!(
            InvalidArgument,
            "it is shorter than its unlimited dimension, has unwritten chunks, and has no fill value for both"
        );
    }
    index.fill = fill;
    for chunk in &mut table.chunks {
        let (mut rest, mut stride) = (std::mem::take(&mut chunk.number), 1);
        for (old, new) in old.iter().zip(&new).rev() {
            chunk.number += rest % old * stride;
            (rest, stride) = (rest / old, stride * new);
        }
    }
    let mut element = fill[..array.dtype.size()].to_vec();
    if index.big_endian {
        to_little_endian(array.dtype, &mut element);
    }
    for axis in
        (0..chunk.len()).filter(|&axis| stored[axis] < array.shape[axis] && stored[axis] % chunk[axis] != 0)
    {
        let step = chunk[axis + 1..].iter().product::<usize>() * element.len();
        let pad = Pad {
            period: chunk[axis] * step,
            kept: stored[axis] % chunk[axis] * step,
            element: element.clone(),
        };
        let stride: u64 = new[axis + 1..].iter().product();
        run_last(table, Arc::new(pad), |number| number / stride % new[axis] + 1 == old[axis])?;
    }
    Ok(())
}

/// Fills the part of a chunk that lies past the dataset's end along one axis, where anything may be stored.
#[derive(Debug)]
struct Pad {
    /// The bytes in one run along the axis, and those of them that lie inside the dataset.
    period: usize,
    kept: usize,
    element: Vec<u8>,
}

impl Codec for Pad {
    fn most_encoded(&self, len: usize) -> usize {
        len
    }

    fn is_in_place(&self) -> bool {
        true
    }

    fn decode(&self, mut bytes: BufferMut, _: usize, _: &Memory, _: &Cancel) -> Result<BufferMut> {
        for run in bytes.chunks_exact_mut(self.period) {
            run[self.kept..]
                .chunks_exact_mut(self.element.len())
                .for_each(|out| out.copy_from_slice(&self.element));
        }
        Ok(bytes)
    }
}
