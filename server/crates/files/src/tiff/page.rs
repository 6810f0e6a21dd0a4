//! What a directory says of its image, and the list of a file's pages.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hasher};
use std::ops::Deref;

use arrayd_memory::Charge;
use arrayd_tensor::Result;

use super::directory::{Directory, Entry, File};
use super::{damaged, product, tag};

pub const UNCOMPRESSED: u64 = 1;
pub const OLD_JPEG: u64 = 6;
pub const JPEG: u64 = 7;

pub const RGB: u64 = 2;
pub const YCBCR: u64 = 6;

/// How a page's image is stored. Pages that agree in this can be stacked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Storage {
    /// The numbers of planes of samples, slices, rows, columns, and samples that lie side by side.
    pub shape: [u64; 5],
    /// The slices, rows and columns of a strip or a tile.
    pub segment: [u64; 3],
    pub is_tiled: bool,
    /// The bits in a sample, if all the samples of a pixel agree.
    pub bits: Option<u64>,
    /// The SampleFormat, if all the samples of a pixel agree.
    pub format: Option<u64>,
    pub is_bit_reversed: bool,
    pub predictor: u64,
    pub compression: u64,
}

impl Storage {
    pub fn is_jpeg(&self) -> bool {
        matches!(self.compression, OLD_JPEG | JPEG)
    }
}

/// One image of a file.
#[derive(Clone, Debug)]
pub struct Page {
    /// Where its directory is.
    pub offset: u64,
    pub storage: Storage,
    pub photometric: u64,
    /// A hash of ExtraSamples, if there are any.
    pub extra_samples: Option<u64>,
    pub is_planar: bool,
    pub is_subsampled: bool,
    pub fax_options: u64,
    offsets: Option<Entry>,
    byte_counts: Option<Entry>,
    pub jpeg_tables: Option<Entry>,
    pub children: Option<Entry>,
}

impl Page {
    pub fn read(file: &File, directory: &Directory) -> Result<Self> {
        let number = |code, default| Ok(file.integer(directory, code)?.unwrap_or(default));
        let values = |code| directory.find(code).map(|entry| file.integers(entry)).transpose();
        let compression = number(tag::COMPRESSION, UNCOMPRESSED)?;
        // Old-style JPEG is 8-bit YCbCr, also where its tags are missing or say RGB.
        let is_old_jpeg = compression == OLD_JPEG;
        let photometric = match file.integer(directory, tag::PHOTOMETRIC)? {
            None | Some(RGB) if is_old_jpeg => YCBCR,
            photometric => photometric.unwrap_or(0),
        };
        let samples =
            number(tag::SAMPLES_PER_PIXEL, if is_old_jpeg && photometric == YCBCR { 3 } else { 1 })?;
        if samples == 0 {
            return Err(damaged("a page has pixels of no samples"));
        }
        let common = |code, default| -> Result<_> {
            let Some(values) = values(code)? else { return Ok(Some(default)) };
            let mut values = values.iter().take(samples as usize);
            Ok(values.next().filter(|&first| values.all(|value| value == first)))
        };
        let (depth, length, width) =
            (number(tag::DEPTH, 1)?, number(tag::LENGTH, 0)?, number(tag::WIDTH, 0)?);
        let is_planar = number(tag::PLANAR_CONFIGURATION, 1)? != 1;
        let is_tiled = directory.has(tag::TILE_WIDTH);
        let segment = if is_tiled {
            [number(tag::TILE_DEPTH, 1)?, number(tag::TILE_LENGTH, 0)?, number(tag::TILE_WIDTH, 0)?]
        } else if directory.find(tag::ROWS_PER_STRIP).is_some_and(|entry| entry.count == 1) {
            [1, number(tag::ROWS_PER_STRIP, length)?.min(length), width]
        } else {
            [1, length, width]
        };
        let storage = Storage {
            shape: if is_planar {
                [samples, depth, length, width, 1]
            } else {
                [1, depth, length, width, samples]
            },
            segment,
            is_tiled,
            bits: common(tag::BITS_PER_SAMPLE, if is_old_jpeg { 8 } else { 1 })?,
            format: common(tag::SAMPLE_FORMAT, 1)?,
            is_bit_reversed: number(tag::FILL_ORDER, 1)? == 2,
            predictor: number(tag::PREDICTOR, 1)?,
            compression,
        };
        let extra_samples = values(tag::EXTRA_SAMPLES)?.filter(|kinds| kinds.iter().len() > 0).map(|kinds| {
            let mut hasher = DefaultHasher::new();
            kinds.iter().for_each(|kind| hasher.write_u64(kind));
            hasher.finish()
        });
        let subsampling = values(tag::YCBCR_SUBSAMPLING)?;
        Ok(Self {
            offset: directory.offset,
            storage,
            photometric,
            extra_samples,
            is_planar,
            is_subsampled: subsampling.map_or(photometric == YCBCR, |steps| !steps.iter().eq([1, 1])),
            fax_options: if storage.compression == 3 { number(tag::T4_OPTIONS, 0)? } else { 0 },
            offsets: directory.find(tag::TILE_OFFSETS).or(directory.find(tag::STRIP_OFFSETS)),
            byte_counts: directory.find(tag::TILE_BYTE_COUNTS).or(directory.find(tag::STRIP_BYTE_COUNTS)),
            jpeg_tables: directory.find(tag::JPEG_TABLES),
            children: directory.find(tag::SUB_IFDS).filter(|entry| entry.count > 0),
        })
    }

    /// Whether the two belong to one series, in a file that does not say which pages do.
    pub fn is_like(&self, other: &Self) -> bool {
        self.storage == other.storage
            && self.photometric == other.photometric
            && self.extra_samples == other.extra_samples
    }

    /// The name and the length of each axis of the image.
    pub fn axes(&self) -> Vec<(char, u64)> {
        let [planes, depth, length, width, samples] = self.storage.shape;
        let has_samples = self.photometric == RGB || planes > 1 || samples > 1;
        let axes = [
            (has_samples && self.is_planar).then_some(('S', planes)),
            (depth != 1).then_some(('Z', depth)),
            Some(('Y', length)),
            Some(('X', width)),
            (has_samples && !self.is_planar).then_some(('S', samples)),
        ];
        axes.into_iter().flatten().collect()
    }

    pub fn shape(&self) -> Vec<u64> {
        self.axes().into_iter().map(|(_, len)| len).collect()
    }

    /// The number of samples in the image.
    pub fn size(&self) -> u64 {
        product(&self.storage.shape)
    }

    /// The bytes in the image, if its samples are whole bytes.
    pub fn bytes(&self) -> u64 {
        self.size().saturating_mul(self.storage.bits.unwrap_or(0) / 8)
    }

    /// The number of strips or tiles.
    pub fn segment_count(&self) -> Result<u64> {
        let Storage { shape, segment, .. } = self.storage;
        if segment.contains(&0) {
            return Err(damaged("its strips or tiles have no size"));
        }
        let along = |axis: usize| shape[axis + 1].div_ceil(segment[axis]);
        Ok(product(&[shape[0], along(0), along(1), along(2)]))
    }

    /// Gives `visit` the offset and the length of each strip or tile. Either is 0 if it was never written.
    pub fn visit_segments(&self, file: &File, mut visit: impl FnMut(u64, u64) -> Result<()>) -> Result<()> {
        let needed = self.segment_count()?;
        let list = |entry: Option<Entry>| match entry {
            Some(entry) if entry.count >= needed => file.integers(entry),
            _ => {
                let listed = entry.map_or(0, |entry| entry.count);
                Err(damaged(format_args!("a page has {needed} strips or tiles, and lists {listed}")))
            }
        };
        let (offsets, counts) = (list(self.offsets)?, list(self.byte_counts)?);
        offsets.iter().zip(counts.iter()).take(needed as usize).try_for_each(|(at, len)| visit(at, len))
    }

    /// Where the image starts, if it is one run of samples that are neither compressed nor packed.
    pub fn run(&self, file: &File) -> Result<Option<u64>> {
        let Storage { shape, segment, is_tiled, bits, format, compression, .. } = self.storage;
        let is_whole = matches!(bits, Some(8 | 16 | 32 | 64 | 128)) && format != Some(5);
        let is_in_rows =
            !is_tiled || (segment[0] == 1 && shape[2].is_multiple_of(segment[1]) && segment[2] == shape[3]);
        let Some(offsets) = self.offsets.filter(|_| compression == UNCOMPRESSED && is_whole && is_in_rows)
        else {
            return Ok(None);
        };
        let offsets = file.integers(offsets)?;
        let Some(start) = offsets.iter().next().filter(|&start| start > 0) else { return Ok(None) };
        // The length of a lone strip is often missing or wrong, and follows from the shape.
        if offsets.iter().len() == 1 || self.segment_count()? == 1 {
            return Ok(Some(start));
        }
        let mut end = Some(start);
        self.visit_segments(file, |at, len| {
            end = end.filter(|&end| end == at && len > 0).and_then(|end| end.checked_add(len));
            Ok(())
        })?;
        Ok(end.is_some_and(|end| end - start == self.bytes()).then_some(start))
    }

    /// Where the image starts, if its bytes are its elements.
    pub fn plain_run(&self, file: &File) -> Result<Option<u64>> {
        let is_plain = !self.storage.is_bit_reversed && self.storage.predictor == 1 && !self.is_subsampled;
        if is_plain { self.run(file) } else { Ok(None) }
    }
}

/// A list of pages, which is charged for.
pub struct Pages {
    pages: Vec<Page>,
    charge: Charge,
}

impl Pages {
    pub fn new(file: &File) -> Result<Self> {
        Ok(Self { pages: Vec::new(), charge: file.input.memory.charge(0)? })
    }

    /// The pages of the file's chain of directories, of which there is at least one.
    pub fn read(file: &File) -> Result<Self> {
        let (mut pages, mut seen) = (Self::new(file)?, HashSet::new());
        let mut next = Some(file.directory(file.first)?);
        while let Some(directory) = next {
            if !seen.insert(directory.offset) {
                // tifffile follows a loop to the 100th page, and drops the pages after that one. Here it drops none.
                let first = pages.iter().position(|page| page.offset == directory.offset).unwrap_or_default();
                if pages.len() < 100 && (100 - first).is_multiple_of(pages.len() - first) {
                    break;
                }
                return Err(damaged(format_args!("its pages form a loop after page {}", pages.len())));
            }
            pages.push(Page::read(file, &directory)?)?;
            // tifffile would log the damage, and give the pages so far.
            if directory.next >= file.size() {
                return Err(damaged(format_args!("it is cut short after page {}", pages.len())));
            }
            next = file.directory_if_any(directory.next)?;
        }
        Ok(pages)
    }

    pub fn push(&mut self, page: Page) -> Result<()> {
        if self.pages.len() == self.pages.capacity() {
            let more = self.pages.len() / 2 + 1;
            // Beside each page, there is room for it in a set of offsets and in a list of a series' pages.
            self.charge.resize((self.pages.len() + more) * (size_of::<Page>() + 64))?;
            self.pages.reserve_exact(more);
        }
        self.pages.push(page);
        Ok(())
    }
}

impl Deref for Pages {
    type Target = [Page];

    fn deref(&self) -> &[Page] {
        &self.pages
    }
}
