//! LZF, the filter that comes with h5py.

use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Result};

use crate::codecs::{Codec, damaged, filled, too_long};
use crate::hdf5::bits::{take, take_count};

/// Runs of literal bytes and copies of earlier output. Each starts with a byte whose top three bits are zero for a
/// run, and else give the length of a copy.
#[derive(Debug)]
pub struct Lzf;

impl Codec for Lzf {
    fn decode(&self, bytes: BufferMut, room: usize, memory: &Memory, _: &Cancel) -> Result<BufferMut> {
        filled(room, memory, |out| inflate(&bytes, out))
    }
}

fn inflate(mut rest: &[u8], out: &mut [u8]) -> Result<usize> {
    let (room, mut at) = (out.len(), 0);
    while let Some(&control) = rest.split_off_first() {
        let (high, low) = (usize::from(control >> 5), usize::from(control & 31));
        let len = match high {
            0 => low + 1,
            7 => 9 + take_count(&mut rest, 1)?,
            _ => high + 2,
        };
        if len > room - at {
            return Err(too_long(room));
        }
        if high == 0 {
            out[at..at + len].copy_from_slice(take(&mut rest, len)?);
        } else {
            let distance = (low << 8) + take_count(&mut rest, 1)? + 1;
            let from = at.checked_sub(distance).ok_or_else(|| damaged("LZF copies from before its start"))?;
            // A copy that overlaps its source repeats it, so each pass can take twice as much.
            let mut done = 0;
            while done < len {
                let more = (distance + done).min(len - done);
                out.copy_within(from..from + more, at + done);
                done += more;
            }
        }
        at += len;
    }
    Ok(at)
}
