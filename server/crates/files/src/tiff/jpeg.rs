//! JPEG in TIFF. JPEG decoders may round differently, so this uses libjpeg, as tifffile and GDAL do.

use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Result};

use super::directory::File;
use super::libjpeg::{self, Image};
use super::page::{OLD_JPEG, Page, RGB, YCBCR};
use super::unsupported;
use crate::codecs::{Codec, damaged, filled};

/// Each scan of a progressive JPEG is a pass over the whole image, and encoders write about ten.
const MOST_SCANS: usize = 100;

const LONGEST_TABLES: u64 = 1 << 20;

/// Decodes to 8-bit samples. YCbCr becomes RGB.
#[derive(Debug)]
pub struct Jpeg {
    /// The tables that all segments share, which may be none.
    tables: Vec<u8>,
    /// Whether the tags say that three components are red, green and blue as they are.
    is_rgb: bool,
    rows: usize,
    columns: usize,
    samples: usize,
}

impl Jpeg {
    pub fn check(page: &Page) -> Result<()> {
        let storage = page.storage;
        let is_known = match (page.photometric, storage.shape[4]) {
            (YCBCR, 1) => page.is_planar,
            (RGB | YCBCR, 4) => page.extra_samples.is_some(),
            (photometric, samples) => photometric <= YCBCR && matches!(samples, 1 | 3 | 4),
        };
        if storage.bits != Some(8) || storage.format != Some(1) {
            Err(unsupported("JPEG compression of other samples than uint8"))
        } else if !is_known || storage.segment[0] != 1 || page.is_planar && page.is_subsampled {
            Err(unsupported("JPEG compression of other colours than grey, RGB, YCbCr and CMYK"))
        } else if storage.segment[1].max(storage.segment[2]) > u16::MAX.into() {
            Err(unsupported("JPEG compression of more than 65,535 rows or columns at a time"))
        } else {
            Ok(())
        }
    }

    pub fn new<'a>(file: &File, key: &Page, pages: impl Iterator<Item = &'a Page>) -> Result<Self> {
        if key.storage.compression == OLD_JPEG {
            key.visit_segments(file, |start, _| match *file.input.read(start, 2)? {
                [0xff, 0xd8] => Ok(()),
                _ => Err(unsupported("old-style JPEG compression whose strips are not whole images")),
            })?;
        }
        let tables = |page: &Page| match page.jpeg_tables {
            Some(entry) if entry.bytes() > LONGEST_TABLES => {
                Err(super::damaged("its JPEG tables are too long"))
            }
            Some(entry) => Ok(file.bytes(entry)?.to_vec()),
            None => Ok(Vec::new()),
        };
        let shared = tables(key)?;
        for page in pages {
            if tables(page)? != shared {
                return Err(unsupported("pages of one series that differ in their JPEG tables"));
            }
        }
        let is_rgb = key.photometric == RGB && key.extra_samples.is_none();
        let [_, rows, columns] = key.storage.segment.map(|len| len as usize);
        Ok(Self { tables: shared, is_rgb, rows, columns, samples: key.storage.shape[4] as usize })
    }
}

impl Codec for Jpeg {
    /// A progressive image holds two bytes for every sample, in whole blocks.
    fn scratch_bytes(&self, _: usize) -> usize {
        2 * (self.rows + 128) * (self.columns + 32) * self.samples + (128 << 10)
    }

    fn decode(&self, bytes: BufferMut, room: usize, memory: &Memory, cancel: &Cancel) -> Result<BufferMut> {
        if bytes.windows(2).filter(|pair| pair == b"\xff\xda").count() > MOST_SCANS {
            return Err(damaged(format_args!("a JPEG image has more than {MOST_SCANS} scans")));
        }
        let _charge = memory.charge(self.scratch_bytes(room))?;
        let image = Image {
            tables: &self.tables,
            bytes: &bytes,
            // A JFIF image is YCbCr, whatever the tags say.
            is_rgb: self.is_rgb && self.samples == 3 && bytes.get(6..10) != Some(b"JFIF"),
            most_rows: self.rows.next_multiple_of(16),
            columns: self.columns,
            samples: self.samples,
        };
        filled(room, memory, |out| libjpeg::decompress(&image, out, cancel))
    }
}
