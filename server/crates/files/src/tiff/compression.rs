//! The compressions of TIFF.

use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Result};
use weezl::decode::Configuration;
use weezl::{BitOrder, LzwStatus};

use super::directory::File;
use super::fax::Fax;
use super::jpeg::Jpeg;
use super::page::Page;
use super::unsupported;
use crate::codecs::{Codec, Xz, Zlib, Zstd, damaged, filled};

/// Refuses a page whose compression is not read.
pub fn check(page: &Page) -> Result<()> {
    if page.storage.is_jpeg() {
        return Jpeg::check(page);
    }
    plain_codec(page)?;
    if page.is_subsampled { Err(unsupported("subsampled YCbCr outside JPEG")) } else { Ok(()) }
}

/// What decompresses the segments of `pages`, which are stored as `key` is.
pub fn codec<'a>(
    file: &File,
    key: &Page,
    pages: impl Iterator<Item = &'a Page>,
) -> Result<Option<Box<dyn Codec>>> {
    if key.storage.is_jpeg() { Ok(Some(Box::new(Jpeg::new(file, key, pages)?))) } else { plain_codec(key) }
}

/// The codec of a compression that needs no tables.
fn plain_codec(page: &Page) -> Result<Option<Box<dyn Codec>>> {
    let name = match page.storage.compression {
        1 => return Ok(None),
        2..=4 => return Ok(Some(Box::new(Fax::new(page)?))),
        5 => return Ok(Some(Box::new(Lzw))),
        8 | 32946 | 50013 => return Ok(Some(Box::new(Zlib))),
        32773 => return Ok(Some(Box::new(PackBits))),
        34925 => return Ok(Some(Box::new(Xz))),
        34926 | 50000 => return Ok(Some(Box::new(Zstd))),
        32809 => "ThunderScan",
        33003..=33005 | 34712 => "JPEG 2000",
        34676 | 34677 => "SGI LogLuv",
        34887 => "LERC",
        34933 => "PNG",
        22610 | 34934 => "JPEG XR",
        34927 | 50001 => "WebP",
        50002 | 52546 => "JPEG XL",
        code => return Err(unsupported(format_args!("compression number {code}"))),
    };
    Err(unsupported(format_args!("{name} compression")))
}

/// LZW. Writers often leave out its end code or run on past the image, so it stops where either side ends.
#[derive(Debug)]
struct Lzw;

impl Codec for Lzw {
    fn scratch_bytes(&self, _: usize) -> usize {
        128 << 10
    }

    fn decode(&self, bytes: BufferMut, room: usize, memory: &Memory, cancel: &Cancel) -> Result<BufferMut> {
        // A stream opens with the code 256, which shows the bit order of files from before TIFF 5.
        let configuration = match *bytes {
            [0, second, ..] if second & 1 == 1 => Configuration::new(BitOrder::Lsb, 8),
            _ => Configuration::with_tiff_size_switch(BitOrder::Msb, 8),
        };
        let _charge = memory.charge(self.scratch_bytes(room))?;
        let mut decoder = configuration.with_yield_on_full_buffer(true).build();
        filled(room, memory, |out| {
            let (mut read, mut written) = (0, 0);
            while written < room {
                cancel.check()?;
                let step =
                    decoder.decode_bytes(&bytes[read..], &mut out[written..room.min(written + (4 << 20))]);
                (read, written) = (read + step.consumed_in, written + step.consumed_out);
                match step.status {
                    Ok(LzwStatus::Ok) => {}
                    Ok(LzwStatus::Done | LzwStatus::NoProgress) => break,
                    Err(_) => return Err(damaged("its LZW stream has an invalid code")),
                }
            }
            Ok(written)
        })
    }
}

/// Apple's run-length encoding.
#[derive(Debug)]
struct PackBits;

impl Codec for PackBits {
    fn decode(&self, bytes: BufferMut, room: usize, memory: &Memory, _: &Cancel) -> Result<BufferMut> {
        filled(room, memory, |out| {
            let (mut rest, mut written) = (&bytes[..], 0);
            while let [header, first, ..] = *rest
                && written < room
            {
                let free = &mut out[written..];
                let (read, len) = match usize::from(header) {
                    128 => (1, 0),
                    header @ ..128 => {
                        let len = (header + 1).min(rest.len() - 1).min(free.len());
                        free[..len].copy_from_slice(&rest[1..][..len]);
                        (1 + len, len)
                    }
                    header => {
                        let len = (257 - header).min(free.len());
                        free[..len].fill(first);
                        (2, len)
                    }
                };
                (rest, written) = (&rest[read..], written + len);
            }
            Ok(written)
        })
    }
}
