//! Compressed buffers: the length that they inflate to, then an LZ4 or a ZSTD frame.

use std::io::{self, Read};

use arrayd_tensor::{Allocator, ByteCount, Result, bail};
use arrow_ipc::CompressionType;

use super::{damaged, unsigned};

/// How far past its array a compressed buffer may inflate. Writers pad to at most 64 bytes.
const MAX_PADDING: usize = 4096;

/// How many times the memory limit one upload may inflate to. Offsets and unused slots take no
/// room in the tensor, so memory alone would not bound the work.
const MAX_INFLATED: usize = 16;

/// Counts the bytes that one upload has inflated to.
#[derive(Default)]
pub struct Inflated(usize);

impl Inflated {
    /// Counts `len` more bytes, and refuses an upload that has passed its limit.
    pub fn add(&mut self, len: usize, memory: &Allocator) -> Result<()> {
        self.0 = self.0.saturating_add(len);
        if self.0 / MAX_INFLATED > memory.limit() {
            let limit = ByteCount(memory.limit());
            bail!(TooLarge, "the Arrow data inflates to over {MAX_INFLATED} times {limit} (--memory)");
        }
        Ok(())
    }
}

/// Splits a buffer of a compressed batch into the length that it inflates to, and its frame. The length is
/// `None` if the writer left the bytes uncompressed. The buffer's array needs at most `needed` bytes.
pub fn split(buffer: &[u8], needed: usize) -> Result<(Option<usize>, &[u8])> {
    let (len, frame) =
        buffer.split_first_chunk().ok_or_else(|| damaged("a compressed buffer lacks its length"))?;
    let len = match i64::from_le_bytes(*len) {
        -1 => return Ok((None, frame)),
        len => unsigned(len, "the length of a buffer")?,
    };
    if len > needed.saturating_add(MAX_PADDING) {
        return Err(damaged(format_args!("a buffer declares {len} bytes where at most {needed} are needed")));
    }
    Ok((Some(len), frame))
}

/// Fills `out` from `frame`, which must hold exactly that much. arrow-ipc can only inflate into a vector
/// of its own.
pub fn inflate(codec: CompressionType, frame: &[u8], out: &mut [u8]) -> Result<()> {
    let len = out.len();
    let inflated = match codec {
        CompressionType::ZSTD => zstd::bulk::decompress_to_buffer(frame, out),
        _ => inflate_lz4(frame, out),
    };
    match inflated {
        Ok(found) if found == len => Ok(()),
        Ok(_) => Err(damaged(format_args!("a buffer does not inflate to the {len} bytes that it declares"))),
        Err(cause) => Err(damaged(format_args!("a buffer does not inflate to {len} bytes: {cause}"))),
    }
}

fn inflate_lz4(frame: &[u8], out: &mut [u8]) -> io::Result<usize> {
    let mut decoder = lz4_flex::frame::FrameDecoder::new(frame);
    decoder.read_exact(out)?;
    // Reading on finds any excess, and checks the frame's checksum.
    Ok(out.len() + decoder.read(&mut [0])?)
}
