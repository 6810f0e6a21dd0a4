//! Writes a large upload into a mount, as the chunks of a Zarr array.
//!
//! Elements come in C order, so they are gathered into bands: the shortest runs that hold whole chunks. With chunks of
//! shape (1, 100, 100) in an array of (365, 1000, 1000), a band has the shape (1, 100, 1000) and holds ten chunks.

use arrayd_engine::Engine;
use arrayd_files::{box_in, indices};
use arrayd_memory::Memory;
use arrayd_source::Grid;
use arrayd_store::{NewZarr, ZarrBatch};
use arrayd_tensor::{Buffer, BufferMut, ByteCount, Cancel, DType, Result, Shape, Tensor, bail, error};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use crate::arrays::Destination;

/// A band may take one of this many parts of the memory, and the threads that encode chunks one of these.
const BAND_PARTS: usize = 2;
const WRITER_PARTS: usize = 16;

/// The number of the upload's array in its batch.
const ARRAY: usize = 0;

/// An upload to a mount. Its methods block.
pub struct ZarrUpload {
    batch: Batch,
    dtype: DType,
    /// The upload's shape, as far as it has been announced.
    shape: Shape,
    /// The last axis along which bands are cut.
    axis: usize,
    /// The index of the first chunk of the band that comes next, and that band with the number of its bytes that have come.
    index: Shape,
    band: Option<(BufferMut, usize)>,
    /// Whole bands, with the index of each one's first chunk. They wait until they make a run, so that
    /// `writers` threads have work.
    ready: Vec<(Shape, Buffer)>,
    run_len: usize,
    writers: usize,
    memory: Memory,
}

/// Dropping a batch waits for its clean-up, so that is left to a thread that may block.
struct Batch(Option<ZarrBatch>);

impl Batch {
    fn get(&self) -> &ZarrBatch {
        self.0.as_ref().expect("only a commit takes the batch")
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        if let Some(batch) = self.0.take() {
            spawn_blocking(move || drop(batch));
        }
    }
}

impl ZarrUpload {
    /// Begins the array, or its new rows, for an upload that has announced `shape` and comes in runs of `run_len` bytes.
    pub fn begin(
        engine: &Engine,
        destination: Destination,
        dtype: DType,
        shape: Shape,
        may_grow: bool,
        run_len: usize,
        cancel: &Cancel,
    ) -> Result<Self> {
        let Destination { name, change, if_version, dims, attrs, group_attrs, .. } = destination;
        let mode = change.mode().ok_or_else(|| error!(Internal, "a region came in runs"))?;
        // The chunks of an upload that may grow are those of a very long one.
        let mut longest = shape.clone();
        longest[0] = if may_grow { u32::MAX as usize } else { shape[0] };
        let grid = Grid::regular(dtype, shape.clone(), NewZarr::default_grid(dtype, &longest, &mode).chunk);
        let (attrs, group_attrs) = (attrs.map(Into::into), group_attrs.map(Into::into));
        let array =
            NewZarr { name, grid, dims, attrs, group_attrs, packed: None, mode, if_version, may_grow };
        let memory = engine.memory().clone();
        let batch = engine.store().begin_zarr(&[array], &memory, cancel)?;

        let chunk = batch.pieces(ARRAY).chunk();
        let axis = chunk.iter().position(|&len| len > 1).unwrap_or(chunk.len() - 1);
        let writers = memory.limit() / WRITER_PARTS / batch.write_bytes(ARRAY).max(1);
        let writers = writers.clamp(1, batch.threads(ARRAY)?.count());
        let (index, batch) = (Shape::from_elem(0, shape.len()), Batch(Some(batch)));
        Ok(Self { batch, dtype, shape, axis, index, band: None, ready: Vec::new(), run_len, writers, memory })
    }

    /// The memory that it takes beside the runs, for the rows that have been announced.
    pub fn workspace(&self) -> usize {
        let batch = self.batch.get();
        let len = batch.pieces(ARRAY).chunk()[self.axis].min(self.shape[self.axis]);
        let band = len * self.shape[self.axis + 1..].iter().product::<usize>() * self.dtype.size();
        self.run_len + band.min(self.memory.limit() / BAND_PARTS) + self.writers * batch.write_bytes(ARRAY)
    }

    /// Takes the next `elements` of an upload that has announced this many `rows` by now.
    pub fn write(&mut self, rows: usize, mut elements: &[u8], cancel: &Cancel) -> Result<()> {
        if let Some(batch) = self.batch.0.as_mut().filter(|_| rows > self.shape[0]) {
            batch.set_rows(ARRAY, rows)?;
            self.shape[0] = rows;
        }
        while !elements.is_empty() {
            // A band ends only when an element follows it, since more rows may yet lengthen the last one.
            if self.band.as_ref().is_some_and(|&(_, filled)| filled == self.next_band_len()) {
                self.end_band(cancel)?;
            }
            let (len, limit) = (self.next_band_len(), self.memory.limit());
            if len > limit / BAND_PARTS {
                let (len, limit) = (ByteCount(len), ByteCount(limit));
                bail!(
                    TooLarge,
                    "{len} of the upload must be held to fill the array's chunks along axis {}, which is past half \
                     of {limit} (--memory); append fewer rows at a time",
                    self.axis
                );
            }
            let (band, filled) = match &mut self.band {
                Some(band) => band,
                None => self.band.insert((self.memory.alloc(len)?, 0)),
            };
            band.resize(len)?;
            let (part, rest) = elements.split_at(elements.len().min(len - *filled));
            band[*filled..][..part.len()].copy_from_slice(part);
            (elements, *filled) = (rest, *filled + part.len());
        }
        Ok(())
    }

    /// Writes what remains, once all elements have come.
    pub fn finish(&mut self, cancel: &Cancel) -> Result<()> {
        self.end_band(cancel).and_then(|()| self.flush(cancel))
    }

    /// The batch, for the commit.
    pub fn into_batch(mut self) -> Option<ZarrBatch> {
        self.batch.0.take()
    }

    /// The shape of the band that starts with the chunk at `index`.
    fn band_shape(&self, index: &[usize]) -> Shape {
        let mut shape = self.batch.get().pieces(ARRAY).inside(index);
        shape[self.axis + 1..].copy_from_slice(&self.shape[self.axis + 1..]);
        shape
    }

    fn next_band_len(&self) -> usize {
        self.band_shape(&self.index).iter().product::<usize>() * self.dtype.size()
    }

    fn end_band(&mut self, cancel: &Cancel) -> Result<()> {
        let (band, _) = self.band.take().ok_or_else(|| error!(Internal, "a band has no elements"))?;
        self.ready.push((self.index.clone(), band.freeze()));
        for axis in (0..=self.axis).rev() {
            self.index[axis] += 1;
            if axis == 0 || self.index[axis] < self.batch.get().pieces(ARRAY).count(axis) {
                break;
            }
            self.index[axis] = 0;
        }
        let held: usize = self.ready.iter().map(|(_, band)| band.len()).sum();
        if held >= self.run_len { self.flush(cancel) } else { Ok(()) }
    }

    /// Writes the chunks of the bands that are ready.
    fn flush(&mut self, cancel: &Cancel) -> Result<()> {
        let ready = std::mem::take(&mut self.ready);
        let (batch, rank) = (self.batch.get(), self.shape.len());
        let pieces = batch.pieces(ARRAY);
        let chunks = ready.iter().flat_map(|(first, band)| {
            let range =
                |axis| if axis <= self.axis { first[axis]..first[axis] + 1 } else { 0..pieces.count(axis) };
            indices((0..rank).map(range).collect()).map(move |index| (index, band))
        });
        let chunks = Mutex::new(chunks);
        let next = || chunks.lock().next();
        batch.threads(ARRAY)?.for_each(0..self.writers, |_| {
            std::iter::from_fn(next).try_for_each(|(index, band)| {
                let mut corner = pieces.corner(&index);
                corner[..=self.axis].fill(0);
                let place = box_in(&self.band_shape(&index), &corner, &pieces.inside(&index));
                let chunk = Tensor::strided(self.dtype, place, band.clone())?;
                batch.write(ARRAY, &index, &chunk, &self.memory, cancel)
            })
        })
    }
}
