//! Reads bare elements whose dtype and shape are known: raw input, and the body of an npy file.

use arrayd_tensor::{Allocator, Buffer, DType, Result, Shape, Tensor, Tuple, bail, byte_size};

use crate::collect::Collector;

pub struct RawReader {
    dtype: DType,
    shape: Shape,
    len: usize,
    data: Collector,
}

impl RawReader {
    pub fn new(dtype: DType, shape: &[usize], memory: &Allocator) -> Result<Self> {
        let len = byte_size(dtype, shape)?;
        let data = Collector::with_capacity(len, memory)
            .map_err(|error| error.about(format_args!("{dtype} of shape {}", Tuple(shape))))?;
        Ok(Self { dtype, shape: shape.into(), len, data })
    }

    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        let Self { dtype, shape, len, data } = self;
        let start = data.len();
        if bytes.len() > *len - start {
            bail!(InvalidArgument, "{dtype} of shape {} takes {len} bytes, but more follow", Tuple(shape));
        }
        data.extend(bytes)?;
        if *dtype == DType::Bool {
            data.bytes_mut()[start..].iter_mut().for_each(|byte| *byte = (*byte).min(1));
        }
        Ok(())
    }

    /// The elements as a tensor in C order.
    pub fn finish(self) -> Result<Tensor> {
        let (dtype, shape) = (self.dtype, self.shape.clone());
        Tensor::dense(dtype, &shape, self.into_buffer(false)?)
    }

    /// The elements, with their bytes swapped if they came `big_endian`.
    pub fn into_buffer(self, big_endian: bool) -> Result<Buffer> {
        let Self { dtype, shape, len, mut data } = self;
        if data.len() < len {
            let (shape, found) = (Tuple(&shape), data.len());
            bail!(
                InvalidArgument,
                "the data is cut short: {dtype} of shape {shape} takes {len} bytes, not {found}"
            );
        }
        if big_endian {
            to_little_endian(dtype, data.bytes_mut());
        }
        data.finish()
    }
}

/// Swaps the bytes of big-endian elements, in place.
pub fn to_little_endian(dtype: DType, bytes: &mut [u8]) {
    match dtype.real().size() {
        2 => swap_bytes::<2>(bytes),
        4 => swap_bytes::<4>(bytes),
        8 => swap_bytes::<8>(bytes),
        _ => {}
    }
}

fn swap_bytes<const N: usize>(bytes: &mut [u8]) {
    bytes.as_chunks_mut::<N>().0.iter_mut().for_each(|number| number.reverse());
}
