//! The compressors of Zarr, with the settings that only writing needs.

use std::cell::RefCell;
use std::io::{self, Write};

use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Result, bail, error};
use flate2::write::{GzEncoder, ZlibEncoder};
use lzma_rust2::{DICT_SIZE_MIN, XzOptions, XzWriter};
use zstd::zstd_safe::{self, CCtx, CParameter};

use super::{Blosc, BloscSettings, Codec, Gzip, Lz4, PIECE, Xz, Zlib, Zstd, filled, most_compressed};
use crate::Bzip2;

/// More than the state of a deflate encoder, and of a bzip2 encoder for its largest block.
const DEFLATER: usize = 512 << 10;
const BZIP2_ENCODER: usize = 8 << 20;

/// Up to this level, zstd's context takes about a megabyte, and each thread keeps one.
const LIGHT_ZSTD: i32 = 3;

/// A compressor. A level outside its range counts as the nearest one inside.
#[derive(Debug)]
pub enum Compression {
    /// Blosc 1.
    Blosc(BloscSettings),
    /// bzip2 at this level.
    Bzip2(i32),
    /// gzip at this level.
    Gzip(i32),
    /// LZ4, as numcodecs frames it.
    Lz4,
    /// xz with this preset.
    Xz(i32),
    /// zlib at this level.
    Zlib(i32),
    /// Zstandard.
    Zstd {
        /// 0 is zstd's default.
        level: i32,
        /// Whether a frame ends with a checksum.
        checksum: bool,
    },
}

impl Compression {
    fn decoder(&self) -> &'static dyn Codec {
        match self {
            Self::Blosc(_) => &Blosc,
            Self::Bzip2(_) => &Bzip2,
            Self::Gzip(_) => &Gzip,
            Self::Lz4 => &Lz4,
            Self::Xz(_) => &Xz,
            Self::Zlib(_) => &Zlib,
            Self::Zstd { .. } => &Zstd,
        }
    }

    /// Returns how much of `out` it has filled.
    fn compress(&self, bytes: &[u8], out: &mut [u8], cancel: &Cancel) -> Result<usize> {
        let room = out.len();
        // A negative level asks for the default.
        let deflate =
            |level: i32| flate2::Compression::new(u32::try_from(level).map_or(6, |level| level.min(9)));
        let rest = match *self {
            Self::Blosc(ref settings) => return settings.compress(bytes, out),
            Self::Lz4 => return lz4(bytes, out),
            Self::Zstd { level, checksum } => return zstd(bytes, out, level, checksum),
            Self::Bzip2(level) => {
                let level = bzip2::Compression::new(level.clamp(1, 9) as u32);
                feed(bzip2::write::BzEncoder::new(out, level), bytes, cancel)?.finish()
            }
            Self::Gzip(level) => feed(GzEncoder::new(out, deflate(level)), bytes, cancel)?.finish(),
            Self::Zlib(level) => feed(ZlibEncoder::new(out, deflate(level)), bytes, cancel)?.finish(),
            Self::Xz(preset) => {
                feed(XzWriter::new(out, xz_options(preset, bytes.len())).map_err(failure)?, bytes, cancel)?
                    .finish()
            }
        };
        Ok(room - rest.map_err(failure)?.len())
    }

    fn most_written(&self, len: usize) -> usize {
        if let Self::Zstd { .. } = self { zstd_safe::compress_bound(len) } else { most_compressed(len) }
    }
}

impl Codec for Compression {
    fn scratch_bytes(&self, len: usize) -> usize {
        self.decoder().scratch_bytes(len)
    }

    fn decode(&self, bytes: BufferMut, room: usize, memory: &Memory, cancel: &Cancel) -> Result<BufferMut> {
        self.decoder().decode(bytes, room, memory, cancel)
    }

    fn encode_scratch_bytes(&self, len: usize) -> usize {
        match *self {
            Self::Blosc(ref settings) => settings.scratch_bytes(len),
            Self::Bzip2(_) => BZIP2_ENCODER,
            Self::Gzip(_) | Self::Zlib(_) => DEFLATER,
            Self::Lz4 => 0,
            Self::Xz(preset) => xz_options(preset, len).lzma_options.get_memory_usage() as usize * 1024,
            Self::Zstd { level: ..=LIGHT_ZSTD, .. } => 0,
            Self::Zstd { level, .. } => zstd_context_bytes(level, len),
        }
    }

    fn encode(&self, bytes: &[u8], memory: &Memory, cancel: &Cancel) -> Result<BufferMut> {
        let _scratch = memory.charge(self.encode_scratch_bytes(bytes.len()))?;
        filled(self.most_written(bytes.len()), memory, |out| self.compress(bytes, out, cancel))
    }
}

/// More than zstd's context takes for `len` bytes. Its two tables have four-byte entries: at most four for each byte of
/// input, and more the higher the level is.
pub(super) fn zstd_context_bytes(level: i32, len: usize) -> usize {
    let most = match level {
        ..=9 => 16 << 20,
        10..=19 => 96 << 20,
        _ => 704 << 20,
    };
    len.saturating_mul(32).min(most) + (1 << 20)
}

fn failure(cause: io::Error) -> arrayd_tensor::Error {
    error!(Internal, "compressing a chunk failed: {cause}")
}

fn feed<W: Write>(mut encoder: W, bytes: &[u8], cancel: &Cancel) -> Result<W> {
    for piece in bytes.chunks(PIECE / 4) {
        cancel.check()?;
        encoder.write_all(piece).map_err(failure)?;
    }
    Ok(encoder)
}

/// A dictionary that is longer than the input would only take memory.
fn xz_options(preset: i32, len: usize) -> XzOptions {
    let mut options = XzOptions::with_preset(preset.clamp(0, 9) as u32);
    let most = options.lzma_options.dict_size as usize;
    options.lzma_options.dict_size = len.clamp(DICT_SIZE_MIN as usize, most).next_power_of_two() as u32;
    options
}

fn lz4(bytes: &[u8], out: &mut [u8]) -> Result<usize> {
    let Ok(len) = i32::try_from(bytes.len()) else { bail!(TooLarge, "LZ4 cannot hold a chunk of 2 GiB") };
    let (header, block) = out.split_at_mut(size_of::<i32>());
    header.copy_from_slice(&len.to_le_bytes());
    let written =
        lz4_flex::block::compress_into(bytes, block).map_err(|cause| failure(io::Error::other(cause)))?;
    Ok(header.len() + written)
}

fn zstd(bytes: &[u8], out: &mut [u8], level: i32, checksum: bool) -> Result<usize> {
    thread_local!(static CONTEXT: RefCell<CCtx<'static>> = RefCell::new(CCtx::create()));
    let mut compress = |context: &mut CCtx| {
        context.set_parameter(CParameter::CompressionLevel(level))?;
        context.set_parameter(CParameter::ChecksumFlag(checksum))?;
        context.compress2(&mut *out, bytes)
    };
    let len =
        if level <= LIGHT_ZSTD { CONTEXT.with_borrow_mut(compress) } else { compress(&mut CCtx::create()) };
    len.map_err(|code| error!(Internal, "zstd failed: {}", zstd_safe::get_error_name(code)))
}
