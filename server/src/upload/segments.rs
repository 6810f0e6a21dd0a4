//! Writes a large upload into the data directory.
//!
//! A file must know its rows when it begins. So each takes the rows that the input has announced by then: all of them
//! for npy, and those of the batches so far for an Arrow stream.

use arrayd_engine::Engine;
use arrayd_store::FileDraft;
use arrayd_tensor::{Cancel, DType, Result, Shape, bail, byte_size};
use bytes::Bytes;

use crate::arrays::Destination;

/// The files of an upload, with consecutive runs of its rows. Its methods block.
pub struct Segments {
    engine: Engine,
    destination: Destination,
    dtype: DType,
    files: Vec<FileDraft>,
    /// The rows that the files are for.
    rows: usize,
    /// The bytes that the last file still lacks.
    lacking: usize,
}

impl Segments {
    /// Begins the first file, for an upload that has announced `shape`.
    pub fn begin(
        engine: &Engine,
        destination: Destination,
        dtype: DType,
        shape: &[usize],
        cancel: &Cancel,
    ) -> Result<Self> {
        let mut segments =
            Self { engine: engine.clone(), destination, dtype, files: Vec::new(), rows: 0, lacking: 0 };
        segments.begin_file(shape, cancel).map(|()| segments)
    }

    /// Writes the next `elements` of an upload that has announced `shape` by now.
    pub fn write(&mut self, shape: &[usize], mut elements: Bytes, cancel: &Cancel) -> Result<()> {
        while !elements.is_empty() {
            if self.lacking == 0 {
                self.begin_file(shape, cancel)?;
            }
            let part = elements.split_to(elements.len().min(self.lacking));
            let Some(file) = self.files.last_mut().filter(|_| !part.is_empty()) else {
                bail!(Internal, "an upload has more elements than it announced")
            };
            self.lacking -= part.len();
            file.push(part, cancel)?;
            if self.lacking == 0 {
                file.seal(cancel)?;
            }
        }
        Ok(())
    }

    /// The files, for the commit.
    pub fn into_files(self) -> Vec<FileDraft> {
        self.files
    }

    /// Begins a file for the rows of `shape` that have none, unless the quota or the disk has no room for them.
    fn begin_file(&mut self, shape: &[usize], cancel: &Cancel) -> Result<()> {
        self.destination.admit(&self.engine, byte_size(self.dtype, shape)?)?;
        let mut part = Shape::from(shape);
        part[0] -= self.rows;
        self.files.push(self.engine.store().begin_file(&self.destination.name, self.dtype, &part, cancel)?);
        (self.rows, self.lacking) = (shape[0], byte_size(self.dtype, &part)?);
        Ok(())
    }
}
