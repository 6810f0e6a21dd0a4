//! Decodes a chunk into a buffer of the size that its metadata gives, and never a larger one.

use std::cell::RefCell;
use std::io::Read;

use arrayd_memory::Memory;
use arrayd_tensor::{BLOCK_UNIT, BufferMut, Cancel, Result, Tuple, bail, error};
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use zarrs_metadata::v3::MetadataV3;
use zarrs_metadata::{Configuration, Endianness};
use zarrs_metadata_ext::codec::bytes::BytesCodecConfigurationV1;
use zarrs_metadata_ext::codec::transpose::TransposeCodecConfigurationV1;
use zstd::zstd_safe::{self, DCtx};

use super::errors::{damaged, too_long, unsupported};
use super::{blosc, json};
use crate::chunk::Arrangement;
use crate::storage::most_stored;

const MOST_CODECS: usize = 8;

/// The largest window that a zstd frame may ask for, unless its chunk is as large: zstd's own default.
const MAX_WINDOW: u64 = 1 << 27;

/// How much is inflated between looks at the deadline.
const PIECE: usize = 4 << 20;

#[derive(Debug)]
pub struct Codecs {
    pub arrangement: Arrangement,
    /// In the order of encoding.
    pub bytes_codecs: Vec<BytesCodec>,
}

/// A codec from bytes to bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BytesCodec {
    Crc32c,
    Blosc,
    Gzip,
    Zlib,
    Zstd,
}

impl BytesCodec {
    /// The compressor called `name`. A compressed frame describes itself, so the settings are read only to
    /// refuse what is unsupported.
    pub fn compressor(name: &str, settings: Option<&Configuration>) -> Result<Self> {
        let is_snappy =
            settings.and_then(|settings| settings.get("cname")).is_some_and(|name| name == "snappy");
        Ok(match name.strip_prefix("numcodecs.").unwrap_or(name) {
            "blosc" if is_snappy => return Err(unsupported("\"snappy\" of blosc")),
            "blosc" => Self::Blosc,
            "gzip" => Self::Gzip,
            "zlib" => Self::Zlib,
            "zstd" => Self::Zstd,
            _ => return Err(unsupported(format_args!("{name:?}"))),
        })
    }
}

impl Codecs {
    pub fn v3(codecs: &[MetadataV3], rank: usize) -> Result<Self> {
        if codecs.len() > MOST_CODECS {
            bail!(InvalidArgument, "it has {} codecs, past the limit of {MOST_CODECS}", codecs.len());
        }
        let disordered =
            || error!(InvalidArgument, "its codecs are not any transposes, then \"bytes\", then the others");
        let (mut arrangement, mut bytes_codecs, mut is_bytes) =
            (Arrangement::new(rank, false, false), Vec::new(), false);
        for codec in codecs {
            match codec.name() {
                "transpose" | "bytes" if is_bytes || !bytes_codecs.is_empty() => return Err(disordered()),
                // zarrs refuses an order of no axes, which zarr-python writes.
                "transpose" if rank == 0 => {}
                "transpose" => {
                    let order = json::settings::<TransposeCodecConfigurationV1>(codec)?.order.0;
                    if order.len() != rank {
                        bail!(InvalidArgument, "it has {rank} axes, but is transposed by {}", Tuple(&order));
                    }
                    arrangement.order = order.iter().map(|&axis| arrangement.order[axis]).collect();
                }
                "bytes" => {
                    let BytesCodecConfigurationV1 { endian } = json::settings(codec)?;
                    (arrangement.big_endian, is_bytes) = (endian == Some(Endianness::Big), true);
                }
                "sharding_indexed" => {
                    return Err(unsupported("\"sharding_indexed\" beside or inside another"));
                }
                "crc32c" => bytes_codecs.push(BytesCodec::Crc32c),
                name => bytes_codecs.push(BytesCodec::compressor(name, codec.configuration())?),
            }
        }
        if is_bytes { Ok(Self { arrangement, bytes_codecs }) } else { Err(disordered()) }
    }

    /// The most that `len` bytes take once encoded: exactly that, if nothing compresses them.
    pub fn most_encoded(&self, len: usize) -> usize {
        most_after(&self.bytes_codecs, len)
    }

    /// The most that reading and decoding `len` bytes holds at once, beyond the footprint of those.
    pub fn decode_bytes(&self, len: usize) -> usize {
        let most = self.most_encoded(len);
        let buffer = Memory::footprint(most);
        let buffers = match self.bytes_codecs.iter().rposition(|&stage| stage != BytesCodec::Crc32c) {
            // A checksum is cut off in place.
            None => buffer - Memory::footprint(len),
            // One compressor, which inflates straight into the result.
            Some(0) => buffer,
            // A stage's input and output, and a copy if that output proves short enough for the heap.
            Some(_) => buffer.saturating_mul(2).saturating_add(BLOCK_UNIT),
        };
        let scratch =
            if self.bytes_codecs.contains(&BytesCodec::Blosc) { blosc::scratch_bytes(most) } else { 0 };
        buffers.saturating_add(scratch)
    }

    pub fn decode(
        &self,
        mut bytes: BufferMut,
        len: usize,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<BufferMut> {
        for (at, &bytes_codec) in self.bytes_codecs.iter().enumerate().rev() {
            let room = || memory.alloc(most_after(&self.bytes_codecs[..at], len));
            let inflated = |inflate: &dyn Fn(&mut [u8]) -> Result<usize>| {
                let mut out = room()?;
                inflate(&mut out).map(|len| (len, out))
            };
            let found;
            (found, bytes) = match bytes_codec {
                BytesCodec::Crc32c => (without_checksum(&bytes)?, bytes),
                BytesCodec::Blosc => inflated(&|out| blosc::inflate(&bytes, out, memory))?,
                BytesCodec::Gzip => inflated(&|out| drain(MultiGzDecoder::new(&bytes[..]), out, cancel))?,
                BytesCodec::Zlib => inflated(&|out| drain(ZlibDecoder::new(&bytes[..]), out, cancel))?,
                BytesCodec::Zstd => inflated(&|out| inflate_zstd(&bytes, out))?,
            };
            bytes.resize(found)?;
        }
        if bytes.len() != len {
            return Err(damaged(format_args!("it holds {} bytes, not {len}", bytes.len())));
        }
        Ok(bytes)
    }
}

fn most_after(bytes_codecs: &[BytesCodec], len: usize) -> usize {
    bytes_codecs.iter().fold(len, |len, bytes_codec| {
        if *bytes_codec == BytesCodec::Crc32c { len.saturating_add(4) } else { most_stored(len) }
    })
}

fn without_checksum(bytes: &[u8]) -> Result<usize> {
    match bytes.split_last_chunk() {
        Some((body, sum)) if crc_fast::crc32_iscsi(body) == u32::from_le_bytes(*sum) => Ok(body.len()),
        _ => Err(damaged("its crc32c checksum is wrong")),
    }
}

fn drain(mut decoder: impl Read, out: &mut [u8], cancel: &Cancel) -> Result<usize> {
    let mut len = 0;
    while len < out.len() {
        cancel.check()?;
        let end = out.len().min(len + PIECE);
        match decoder.read(&mut out[len..end]).map_err(damaged)? {
            0 => return Ok(len),
            more => len += more,
        }
    }
    // Reading on finds any excess, and checks the checksum.
    if decoder.read(&mut [0]).map_err(damaged)? == 0 { Ok(len) } else { Err(too_long(len)) }
}

/// Decoding in one call uses `out` as the window, and allocates nothing.
fn inflate_zstd(bytes: &[u8], out: &mut [u8]) -> Result<usize> {
    thread_local!(static CONTEXT: RefCell<DCtx<'static>> = RefCell::new(DCtx::create()));
    if let [0x28, 0xb5, 0x2f, 0xfd, flags, window, ..] = *bytes
        && flags & 0x20 == 0
        && 1 << (10 + (window >> 3)) > MAX_WINDOW.max(2 * out.len() as u64)
    {
        bail!(Unavailable, "its zstd frame asks for a window of 2**{} bytes", 10 + (window >> 3));
    }
    let len = out.len();
    CONTEXT.with_borrow_mut(|context| context.decompress(out, bytes)).map_err(|code| {
        match zstd_safe::get_error_name(code) {
            "Destination buffer is too small" => too_long(len),
            fault => damaged(format_args!("zstd says: {fault}")),
        }
    })
}
