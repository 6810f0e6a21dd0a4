//! The szip filter: the adaptive Rice coding of CCSDS 121.0-B, as libaec writes it for HDF5.

use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Result};

use super::bad_settings;
use crate::codecs::{Codec, Shuffle, damaged, filled, too_long};
use crate::hdf5::bits::{Bits, load, store, take};

/// Samples come in lines, which are coded in blocks. The last block of a line is padded.
#[derive(Debug)]
pub struct Szip {
    /// The samples in a block and in a line.
    block: usize,
    line: usize,
    /// The bits in a sample.
    width: u32,
    /// Numbers of 32 or 64 bits are shuffled, and then coded byte by byte.
    shuffle: Shuffle,
    big_endian: bool,
    /// Whether each line holds its first sample, and then the differences between neighbours.
    has_differences: bool,
}

impl Szip {
    pub fn new(values: &[u32]) -> Result<Self> {
        match *values {
            [options, block @ 2..=64, bits @ (1..=32 | 64), line @ 1..=4096, ..] if block % 2 == 0 => {
                Ok(Self {
                    block: block as usize,
                    line: line as usize,
                    width: if bits < 32 { bits } else { 8 },
                    shuffle: Shuffle { size: if bits < 32 { 1 } else { bits as usize / 8 } },
                    big_endian: options & 16 != 0,
                    has_differences: options & 32 != 0,
                })
            }
            _ => Err(bad_settings("szip")),
        }
    }

    fn inflate(&self, mut bits: Bits, out: &mut [u8], cancel: &Cancel) -> Result<()> {
        let size = self.width.div_ceil(8).next_power_of_two() as usize;
        if !out.len().is_multiple_of(size) {
            return Err(damaged("szip gives it a part of a sample"));
        }
        let mut samples = Vec::new();
        for line in out.chunks_mut(self.line * size) {
            cancel.check()?;
            samples.clear();
            while samples.len() < line.len() / size {
                self.block(&mut bits, &mut samples)?;
            }
            if self.has_differences {
                accumulate(&mut samples, (1 << self.width) - 1);
            }
            for (out, &sample) in line.chunks_exact_mut(size).zip(&samples) {
                store(sample, out, self.big_endian);
            }
        }
        Ok(())
    }

    /// Adds to a line's `samples` those of its next block, or of a run of blocks of zeros.
    fn block(&self, bits: &mut Bits, samples: &mut Vec<u64>) -> Result<()> {
        let option_width = self.width.next_power_of_two().ilog2().max(3);
        let option = bits.take(option_width)? as u32;
        let is_paired = option == 0 && bits.take(1)? == 1;
        let (start, end) = (samples.len(), samples.len() + self.block);
        if start == 0 && self.has_differences {
            samples.push(bits.take(self.width)?);
        }
        let first = samples.len();
        if is_paired {
            while samples.len() < end {
                // Pairs are numbered along the diagonals on which their sum is constant.
                let number = bits.take_unary()?;
                let sum = ((8 * number + 1).isqrt() - 1) / 2;
                let second = number - sum * (sum + 1) / 2;
                if samples.len().is_multiple_of(2) {
                    samples.push(sum - second);
                }
                samples.push(second);
            }
        } else if option == 0 {
            let done = start / self.block;
            let left = self.line.div_ceil(self.block) - done;
            let blocks = match bits.take_unary()? as usize {
                count @ 0..4 => count + 1,
                // The run lasts to the end of the line, or of its segment of 64 blocks.
                4 => left.min(64 - done % 64),
                count => count,
            };
            if blocks > left {
                return Err(damaged("szip gives it a run of zeros that is longer than a line"));
            }
            samples.resize(start + blocks * self.block, 0);
        } else if option == (1 << option_width) - 1 {
            for _ in first..end {
                samples.push(bits.take(self.width)?);
            }
        } else {
            // The high bits of all samples come first, in unary, and then their low bits.
            let low = option - 1;
            for _ in first..end {
                samples.push(bits.take_unary()? << low);
            }
            for sample in &mut samples[first..] {
                *sample |= bits.take(low)?;
            }
        }
        Ok(())
    }
}

/// Turns differences into samples of at most `most`. The codes 0, 1, 2, 3, … mean 0, -1, 1, -2, … for as long as both
/// signs are possible, and then go on in the direction that is left.
fn accumulate(samples: &mut [u64], most: u64) {
    for at in 1..samples.len() {
        let (before, code) = (samples[at - 1], samples[at] & most);
        samples[at] = match code.div_ceil(2) {
            step if step <= before.min(most - before) && code % 2 == 0 => before + step,
            step if step <= before.min(most - before) => before - step,
            _ if before <= most / 2 => code,
            _ => most - code,
        };
    }
}

impl Codec for Szip {
    fn scratch_bytes(&self, len: usize) -> usize {
        if self.shuffle.is_in_place() { 0 } else { Memory::footprint(len) }
    }

    fn decode(&self, bytes: BufferMut, room: usize, memory: &Memory, cancel: &Cancel) -> Result<BufferMut> {
        let mut rest = &bytes[..];
        let len = load(take(&mut rest, 4)?, false) as usize;
        if len > room {
            return Err(too_long(room));
        }
        let samples = filled(len, memory, |out| self.inflate(Bits::new(rest), out, cancel).map(|()| len))?;
        self.shuffle.decode(samples, room, memory, cancel)
    }
}
