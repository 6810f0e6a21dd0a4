//! The shuffle filter of HDF5 and numcodecs.

use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Result};

use super::{Codec, too_long};

/// The first bytes of all elements, then their second bytes, and so on. Bytes after the last whole element stay.
#[derive(Debug)]
pub struct Shuffle {
    /// The bytes in an element.
    pub size: usize,
}

impl Codec for Shuffle {
    fn most_encoded(&self, len: usize) -> usize {
        len
    }

    fn is_in_place(&self) -> bool {
        self.size <= 1
    }

    fn encode(&self, bytes: &[u8], memory: &Memory, _: &Cancel) -> Result<BufferMut> {
        let mut out = memory.copy(bytes)?;
        let count = bytes.len() / self.size.max(1);
        for (at, plane) in out.chunks_exact_mut(count.max(1)).take(self.size).enumerate() {
            plane
                .iter_mut()
                .zip(bytes.chunks_exact(self.size))
                .for_each(|(byte, element)| *byte = element[at]);
        }
        Ok(out)
    }

    fn decode(&self, bytes: BufferMut, room: usize, memory: &Memory, _: &Cancel) -> Result<BufferMut> {
        if bytes.len() > room {
            return Err(too_long(room));
        }
        if self.is_in_place() {
            return Ok(bytes);
        }
        let mut out = memory.alloc(bytes.len())?;
        let count = bytes.len() / self.size;
        let (planes, rest) = bytes.split_at(count * self.size);
        let (elements, after) = out.split_at_mut(planes.len());
        after.copy_from_slice(rest);
        match self.size {
            2 => interleave::<2>(planes, elements),
            4 => interleave::<4>(planes, elements),
            8 => interleave::<8>(planes, elements),
            size => {
                for (at, byte) in elements.iter_mut().enumerate() {
                    *byte = planes[at % size * count + at / size];
                }
            }
        }
        Ok(out)
    }
}

/// With the size known, the compiler turns this into vector unpacking.
fn interleave<const SIZE: usize>(planes: &[u8], elements: &mut [u8]) {
    let elements = elements.as_chunks_mut::<SIZE>().0;
    let count = elements.len();
    let planes: [&[u8]; SIZE] = std::array::from_fn(|plane| &planes[plane * count..][..count]);
    for (at, element) in elements.iter_mut().enumerate() {
        *element = std::array::from_fn(|plane| planes[plane][at]);
    }
}
