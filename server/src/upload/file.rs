//! Uploads that are files of the kinds that mounts hold. A TIFF is one tensor, and the others are refused by name.

use std::ops::Range;
use std::sync::Arc;

use arrayd_files::{Format, Input, Node, ReadAt, Reader, box_in, copy_elements, indices};
use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, ByteCount, Cancel, Code, Result, Tensor, Tuple, bail, byte_size};

/// How many of an upload's first bytes tell whether it is such a file.
pub const HEAD: usize = 32;

fn is_text(head: &[u8]) -> bool {
    head.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace())
}

/// Whether `start` is that of a known kind of file, and could not be that of a typed value.
pub fn is_binary_file(start: &[u8]) -> bool {
    let head = &start[..start.len().min(HEAD)];
    !is_text(head) && (Format::of(head).is_some() || Format::other(head).is_some())
}

/// A TIFF on its way in. Its directories may be anywhere, so it is held until it is whole.
pub struct TiffUpload {
    file: InMemory,
    memory: Memory,
    cancel: Cancel,
}

#[derive(Debug)]
struct InMemory(BufferMut);

impl ReadAt for InMemory {
    fn size(&self) -> u64 {
        self.0.len() as u64
    }

    fn read(&self, range: Range<u64>, memory: &Memory, _: &Cancel) -> Result<BufferMut> {
        memory.copy(&self.0[range.start as usize..range.end as usize])
    }
}

impl TiffUpload {
    /// Prepares for the TIFF that starts with `head`. Gives `None` if that is no known kind of file.
    pub fn open(head: &[u8], memory: &Memory, cancel: &Cancel) -> Result<Option<Self>> {
        let (what, member) = match Format::of(head) {
            Some(Format::Tiff) => {
                return Ok(Some(Self {
                    file: InMemory(memory.alloc(0)?),
                    memory: memory.clone(),
                    cancel: cancel.clone(),
                }));
            }
            Some(Format::Npy) => return Ok(None),
            Some(Format::Zip) => ("a zip archive, such as .npz", "a.npz/member"),
            Some(Format::NetCdf3) => ("a NetCDF-3 file", "a.nc/variable"),
            Some(Format::Hdf5) => ("an HDF5 or NetCDF-4 file", "a.h5/dataset"),
            Some(Format::Safetensors) => ("a safetensors file", "a.safetensors/tensor"),
            None => {
                // Some signatures are words, with which the names in a CSV file may start too.
                let is_row = is_text(head) && head.iter().any(|byte| b",;\t\r\n".contains(byte));
                let Some(what) = Format::other(head).filter(|_| !is_row) else { return Ok(None) };
                bail!(InvalidArgument, "an upload must be Arrow, npy, JSON, CSV or TIFF, and this is {what}");
            }
        };
        bail!(
            InvalidArgument,
            "this is {what}, which holds named arrays and is not one tensor; put it in a folder that the server mounts \
             (--mount m=FOLDER), and read one of them with load(\"m/{member}\")"
        )
    }

    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.0.extend_from_slice(bytes)
    }

    /// Decodes the file's first series.
    pub fn finish(self) -> Result<Tensor> {
        let Self { file, memory, cancel } = self;
        let input = Input { file: Arc::new(file), memory, cancel };
        let tiff = Format::Tiff.open(input.clone())?;
        let Node::Array(array) = tiff.node("")? else { bail!(Internal, "a TIFF file was taken for a group") };
        let reader = Reader::new(&array, tiff.index("")?, input.file.size())?;
        drop(tiff);

        let (grid, len) = (reader.grid(), byte_size(array.dtype, &array.shape)?);
        let parts = [
            input.file.size() as usize,
            len,
            reader.size_in_memory(),
            reader.read_bytes(),
            grid.chunk_bytes(),
        ];
        let needed = parts.into_iter().fold(0, usize::saturating_add);
        if needed > input.memory.limit() {
            let (dtype, shape, limit) = (array.dtype, Tuple(&array.shape), ByteCount(input.memory.limit()));
            bail!(
                TooLarge,
                "the TIFF file and its {dtype} of shape {shape} need {}, which is past the memory limit of {limit} \
                 (--memory); in a mount it is read piece by piece",
                ByteCount(needed)
            );
        }
        let _table = input.memory.charge(reader.size_in_memory())?;
        let mut out = input.memory.alloc(len)?;
        for index in indices((0..array.shape.len()).map(|axis| 0..grid.count(axis)).collect()) {
            input.cancel.check()?;
            let chunk = chunk(&reader, &index, &input)?;
            let place = box_in(&array.shape, &grid.corner(&index), chunk.shape());
            copy_elements(array.dtype.size(), chunk.buffer(), chunk.layout(), &mut out, &place);
        }
        Tensor::dense(array.dtype, &array.shape, out.freeze())
    }
}

/// A chunk of the file. A damaged one is `unavailable` in a mount, whose file may be mended, but sending the same upload
/// again cannot help.
fn chunk(reader: &Reader, index: &[usize], input: &Input) -> Result<Tensor> {
    let shortages = input.memory.shortages();
    reader.chunk(index, input).or_else(|fault| {
        input.cancel.check()?;
        if fault.code() == Code::Unavailable && input.memory.shortages() == shortages {
            bail!(InvalidArgument, "the TIFF file cannot be read: {}", fault.message());
        }
        Err(fault)
    })
}
