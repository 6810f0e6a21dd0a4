//! Makes the strips or tiles of a series' pages the chunks of one array.

use std::sync::Arc;

use arrayd_tensor::{DType, Kind, Result, Scalar, Shape, Tuple, bail, byte_size};

use super::directory::File;
use super::page::{Page, Storage, UNCOMPRESSED};
use super::samples::Samples;
use super::segment::Segment;
use super::series::{Images, Series};
use super::{compression, damaged, product, shaped, tag, unsupported};
use crate::codecs::Chain;
use crate::{Arrangement, ChunkTable, Index, Placement, StoredChunk};

/// A page that is one run of samples is read in strips of about this many bytes, however long its own are.
const STRIP: u64 = 256 << 10;

/// A series that can be read.
pub struct Layout<'a> {
    file: &'a File,
    series: &'a Series,
    samples: Samples,
    pub shape: Shape,
    /// Whether every page is one run of samples.
    has_runs: bool,
}

impl<'a> Layout<'a> {
    pub fn new(file: &'a File, series: &'a Series) -> Result<Self> {
        let key = &series.key;
        if key.size() == 0
            && file.description(&file.directory(key.offset)?, shaped::is_description)?.is_none()
        {
            return Err(damaged("its first page has no image"));
        }
        compression::check(key)?;
        let samples = Samples::new(&key.storage, file.big_endian)?;
        let shape: Shape = series.shape.iter().map(|&len| len as usize).collect();
        let mut layout = Self { file, series, samples, shape, has_runs: true };
        if byte_size(samples.dtype, &layout.shape)? == 0 {
            return Ok(layout);
        }
        for (_, page) in layout.pages() {
            if page.storage != key.storage || page.fax_options != key.fax_options {
                return Err(unsupported("pages of one series that differ in shape, dtype or compression"));
            }
            layout.has_runs = layout.has_runs && page.run(file)?.is_some();
        }
        Ok(layout)
    }

    pub fn dtype(&self) -> DType {
        self.samples.dtype
    }

    fn pages(&self) -> impl Iterator<Item = (u64, &'a Page)> + use<'a> {
        let series = self.series;
        let listed = if let Images::Pages(listed) = &series.images { &listed[..] } else { &[] };
        listed.iter().map(move |&(position, number)| (position, &series.pages[number]))
    }

    /// The shape of a strip or a tile, unless those mean nothing to a reader.
    pub fn chunks(&self) -> Result<Option<Shape>> {
        if self.has_runs { Ok(None) } else { self.chunk(self.series.key.storage.segment).map(Some) }
    }

    /// The shape in the array of a segment with these slices, rows and columns, cut to the size of the image.
    ///
    /// The array's last axes are those of a page, but either may have axes of length 1 that the other lacks.
    fn chunk(&self, [slices, rows, columns]: [u64; 3]) -> Result<Shape> {
        let stored = self.series.key.storage.shape;
        let extents = [1, slices, rows, columns, stored[4]];
        let mut chunk = Shape::from_elem(1, self.shape.len());
        let mut axes = (0..self.shape.len()).rev().filter(|&axis| self.shape[axis] > 1);
        for (len, extent) in stored.into_iter().zip(extents).rev().filter(|&(len, _)| len > 1) {
            match axes.next() {
                Some(axis) if self.shape[axis] as u64 == len => chunk[axis] = extent.min(len) as usize,
                _ => {
                    return Err(unsupported(format_args!(
                        "the shape {} across its pages",
                        Tuple(&self.shape)
                    )));
                }
            }
        }
        Ok(chunk)
    }

    pub fn index(&self) -> Result<Index> {
        let big_endian = self.file.big_endian;
        if self.shape.contains(&0) {
            return Ok(Index { placement: Placement::Unwritten, big_endian, fill: [0; 16] });
        }
        if let Some(offset) = self.plain_run()? {
            let strides = Arrangement::new(self.shape.len(), false, false).layout(&self.shape).strides;
            let strides = strides.iter().map(|&stride| stride as u64 * self.dtype().size() as u64).collect();
            return Ok(Index {
                placement: Placement::Strided { offset, strides },
                big_endian,
                fill: [0; 16],
            });
        }
        let key = &self.series.key;
        let (storage, chunks) =
            if self.has_runs { self.cut_runs()? } else { (key.storage, self.segments()?) };
        let longest = chunks.iter().map(|chunk| chunk.range.end - chunk.range.start).max().unwrap_or(0);
        let codec = compression::codec(self.file, key, self.pages().map(|(_, page)| page))?;
        let segment = Segment::new(&storage, self.samples, codec, longest as usize)?;
        let is_plain = self.has_runs && key.plain_run(self.file)?.is_some();
        let table = ChunkTable {
            shape: self.chunk(storage.segment)?,
            is_fortran: false,
            has_short_edges: true,
            codecs: Chain(if is_plain { Vec::new() } else { vec![Arc::new(segment)] }),
            chunks,
        };
        Ok(Index {
            placement: Placement::Chunked(table),
            big_endian: big_endian && is_plain,
            fill: self.fill()?,
        })
    }

    /// Whether every position in the series has a page.
    fn is_complete(&self) -> bool {
        self.pages().count() as u64 == product(&self.series.shape) / self.series.key.size()
    }

    /// Where the array starts, if all of it is one run of plain elements.
    fn plain_run(&self) -> Result<Option<u64>> {
        if let Images::Run(start) = self.series.images {
            return Ok(Some(start));
        }
        let Some(start) = self.series.key.plain_run(self.file)?.filter(|_| self.is_complete()) else {
            return Ok(None);
        };
        for (position, page) in self.pages() {
            if page.plain_run(self.file)? != start.checked_add(position * page.bytes()) {
                return Ok(None);
            }
        }
        Ok(Some(start))
    }

    /// Room for `count` chunks. The table outlives the request, so it is charged only to see that it can be afforded.
    fn table(&self, count: u64) -> Result<Vec<StoredChunk>> {
        self.file.input.memory.charge((count as usize).saturating_mul(size_of::<StoredChunk>()))?;
        Ok(Vec::with_capacity(count as usize))
    }

    fn stored(&self, number: u64, start: u64, len: u64) -> Result<StoredChunk> {
        let size = self.file.size();
        if start.saturating_add(len) > size {
            bail!(
                InvalidArgument,
                "the TIFF file is cut short: it has {size} bytes, and refers to {len} at offset {start}"
            );
        }
        Ok(StoredChunk { number, range: start..start + len, skipped: 0 })
    }

    /// Strips of a convenient length, for pages that are each one run.
    fn cut_runs(&self) -> Result<(Storage, Vec<StoredChunk>)> {
        let key = &self.series.key;
        let [planes, slices, length, width, _] = key.storage.shape;
        self.stored(0, 0, key.bytes())?;
        let row = key.bytes() / (planes * slices * length);
        let rows = (STRIP / row).clamp(1, length);
        let per_slice = length.div_ceil(rows);
        let per_page = planes * slices * per_slice;
        let mut chunks = self.table(per_page.saturating_mul(self.pages().count() as u64))?;
        for (position, page) in self.pages() {
            let start = page.run(self.file)?.unwrap_or_default();
            self.stored(0, start, page.bytes())?;
            for strip in 0..per_page {
                let (slice, first) = (strip / per_slice, strip % per_slice * rows);
                let (at, len) = (start + (slice * length + first) * row, rows.min(length - first) * row);
                chunks.push(self.stored(position * per_page + strip, at, len)?);
            }
        }
        Ok((Storage { segment: [1, rows, width], is_tiled: false, ..key.storage }, chunks))
    }

    /// The strips or tiles that have been written.
    fn segments(&self) -> Result<Vec<StoredChunk>> {
        let key = &self.series.key;
        // This shows that the number of segments is one that the file has room to list.
        key.visit_segments(self.file, |_, _| Ok(()))?;
        let per_page = key.segment_count()?;
        let mut chunks = self.table(per_page.saturating_mul(self.pages().count() as u64))?;
        let is_lone_run = per_page == 1 && key.storage.compression == UNCOMPRESSED && !key.storage.is_tiled;
        for (position, page) in self.pages() {
            let mut number = position * per_page;
            page.visit_segments(self.file, |start, len| {
                if start > 0 && len > 0 {
                    chunks.push(self.stored(number, start, len)?);
                } else if is_lone_run {
                    return Err(unsupported("an uncompressed page that was never written"));
                }
                number += 1;
                Ok(())
            })?;
        }
        Ok(chunks)
    }

    /// What stands for a strip or a tile that was never written: GDAL's nodata value where tifffile uses it, or 0.
    fn fill(&self) -> Result<[u8; 16]> {
        let (dtype, mut fill) = (self.dtype(), [0; 16]);
        let text = self.file.text_of(&self.file.directory(self.series.key.offset)?, tag::GDAL_NODATA)?;
        let Some(text) = text.filter(|text| text.len() < 1024).map(|text| text.replace(',', ".")) else {
            return Ok(fill);
        };
        // tifffile ignores a value if `np.min_scalar_type` of it cannot be cast safely to the dtype.
        let value = match dtype.kind() {
            Kind::Bool => Some(Scalar::Bool(!text.is_empty())),
            Kind::Unsigned | Kind::Signed => {
                let (least, most) = dtype.integer_range().unwrap_or_default();
                let most =
                    if dtype.kind() == Kind::Signed { (1 << (8 * (dtype.size() / 2))) - 1 } else { most };
                text.parse().ok().filter(|value| (least..=most).contains(value)).map(Scalar::Int)
            }
            _ => {
                let bound = match dtype.real() {
                    DType::Float16 => 65000.0,
                    DType::Float32 => 3.4e38,
                    _ => f64::INFINITY,
                };
                text.parse()
                    .ok()
                    .filter(|value: &f64| !value.is_finite() || value.abs() < bound)
                    .map(Scalar::Float)
            }
        };
        value.map_or(Ok(()), |value| value.write(dtype, &mut fill))?;
        if fill != [0; 16] && !self.is_complete() {
            return Err(unsupported("both missing planes and a nodata value"));
        }
        Ok(fill)
    }
}
