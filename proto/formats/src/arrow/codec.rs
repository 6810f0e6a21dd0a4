//! Compressed buffers: the length that they inflate to, then an LZ4 or a ZSTD frame.

use std::io::{self, Read};

use arrayd_tensor::{Result, bail};
use arrow_ipc::{BodyCompression, BodyCompressionMethod, CompressionType};

use super::{damaged, unsigned};

#[derive(Clone, Copy)]
pub enum Codec {
    Lz4,
    Zstd,
}

/// The contents of a buffer.
pub enum Contents<'a> {
    Plain(&'a [u8]),
    Compressed { codec: Codec, frame: &'a [u8], len: usize },
}

impl Codec {
    pub fn of(compression: BodyCompression) -> Result<Self> {
        match (compression.method(), compression.codec()) {
            (BodyCompressionMethod::BUFFER, CompressionType::LZ4_FRAME) => Ok(Self::Lz4),
            (BodyCompressionMethod::BUFFER, CompressionType::ZSTD) => Ok(Self::Zstd),
            _ => bail!(InvalidArgument, "the Arrow batch has an unknown compression; LZ4 and ZSTD are read"),
        }
    }

    /// Fills `out` from `frame`, which must hold exactly that much.
    pub fn inflate(self, frame: &[u8], out: &mut [u8]) -> Result<()> {
        let len = out.len();
        let inflated = match self {
            Self::Zstd => zstd::bulk::decompress_to_buffer(frame, out),
            Self::Lz4 => inflate_lz4(frame, out),
        };
        match inflated {
            Ok(found) if found == len => Ok(()),
            Ok(_) => {
                Err(damaged(format_args!("a buffer does not inflate to the {len} bytes that it declares")))
            }
            Err(cause) => Err(damaged(format_args!("a buffer does not inflate to {len} bytes: {cause}"))),
        }
    }
}

fn inflate_lz4(frame: &[u8], out: &mut [u8]) -> io::Result<usize> {
    let mut decoder = lz4_flex::frame::FrameDecoder::new(frame);
    decoder.read_exact(out)?;
    // Reading on finds any excess, and checks the frame's checksum.
    Ok(out.len() + decoder.read(&mut [0])?)
}

impl<'a> Contents<'a> {
    pub fn of(buffer: &'a [u8], codec: Option<Codec>) -> Result<Self> {
        let Some(codec) = codec.filter(|_| !buffer.is_empty()) else { return Ok(Self::Plain(buffer)) };
        let (len, frame) =
            buffer.split_first_chunk().ok_or_else(|| damaged("a compressed buffer lacks its length"))?;
        Ok(match i64::from_le_bytes(*len) {
            // The writer found that compressing did not pay.
            -1 => Self::Plain(frame),
            0 => Self::Plain(&[]),
            len => Self::Compressed { codec, frame, len: unsigned(len, "the length of a buffer")? },
        })
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Plain(bytes) => bytes.len(),
            Self::Compressed { len, .. } => *len,
        }
    }
}
