//! Describes a dataset, and says where its elements are.

use std::sync::Arc;

use arrayd_source::Grid;
use arrayd_tensor::{Result, Shape, bail, byte_size};

use super::chunks;
use super::conversion::Conversion;
use super::dataspace::Dataspace;
use super::datatype::{Datatype, Number};
use super::fields::damaged;
use super::file::File;
use super::filters;
use super::layout::{Chunking, Layout};
use super::object::{Object, kind};
use crate::codecs::Chain;
use crate::{Array, Attributes, ChunkTable, Index, Placement, StoredChunk};

/// The bytes of contiguous numbers that are converted at a time.
const RUN: usize = 1 << 20;

pub struct Dataset {
    pub number: Number,
    pub space: Dataspace,
    pub fill: Fill,
    layout: Layout,
    filters: Chain,
}

/// What stands where nothing has been written.
pub struct Fill {
    /// The little-endian number that the writer chose, if it did.
    pub value: Option<[u8; 16]>,
    /// Whether the writer asked that the value never be used, so that h5py gives zeros.
    pub is_unused: bool,
}

impl Dataset {
    /// Refuses whatever can be seen to be unreadable without the index of chunks.
    pub fn read(file: &File, object: &Object) -> Result<Self> {
        let datatype = Datatype::parse(file.fields(&object.required(file, kind::DATATYPE)?))?;
        if object.is_named_datatype() {
            bail!(InvalidArgument, "it is a named datatype, which has no elements");
        }
        let element_size = datatype.size;
        let number = datatype.number()?;
        let space = Dataspace::parse(file.fields(&object.required(file, kind::DATASPACE)?))?;
        if space.is_null {
            bail!(
                InvalidArgument,
                "it has a null dataspace (h5py.Empty), and so neither a shape nor elements"
            );
        }
        if object.has(kind::EXTERNAL_FILES) {
            bail!(
                InvalidArgument,
                "its elements are in external storage, and no other file is opened for them"
            );
        }
        let layout = Layout::parse(file.fields(&object.required(file, kind::LAYOUT)?))?;
        let mut filters = Chain::default();
        if let Layout::Chunked(Chunking { dims, .. }) = &layout {
            if dims.len() != space.shape.len() + 1 || dims.contains(&0) || dims.last() != Some(&element_size)
            {
                return Err(damaged("a dataset's chunks do not suit its shape and its type"));
            }
            if let Some(message) = object.body(file, kind::FILTERS)? {
                filters = filters::parse(file.fields(&message))?;
            }
        }
        let dataset = Self { fill: Fill::read(file, object, &number)?, number, space, layout, filters };
        for shape in [Some(dataset.shape()), dataset.chunk_shape()].iter().flatten() {
            byte_size(dataset.number.dtype, shape)?;
        }
        Ok(dataset)
    }

    fn with_type_axes(&self, shape: &[usize]) -> Shape {
        shape.iter().chain(&self.number.axes).copied().collect()
    }

    pub fn shape(&self) -> Shape {
        self.with_type_axes(&self.space.shape)
    }

    fn chunk_shape(&self) -> Option<Shape> {
        let Layout::Chunked(chunking) = &self.layout else { return None };
        Some(self.with_type_axes(&chunking.dims[..self.space.shape.len()]))
    }

    /// Its metadata, given names for the axes of its dataspace.
    pub fn array(&self, dims: Option<Vec<Option<String>>>, attrs: Attributes) -> Array {
        let shape = self.shape();
        let dims = dims.map(|mut dims| {
            dims.resize(shape.len(), None);
            dims
        });
        Array { dtype: self.number.dtype, shape, chunks: self.chunk_shape(), dims, attrs }
    }

    pub fn index(&self, file: &File) -> Result<Index> {
        let Number { dtype, conversion, .. } = self.number;
        let shape = self.shape();
        let len = byte_size(dtype, &shape)?;
        let stored_len = len / dtype.size() * self.number.stored_size();
        let placement = match &self.layout {
            Layout::Chunked(chunking) => Placement::Chunked(self.table(file, chunking)?),
            _ if len == 0 => Placement::Unwritten,
            Layout::Contiguous { address: None, .. } => Placement::Unwritten,
            Layout::Compact(bytes) if bytes.len() == stored_len => {
                let mut elements = bytes.clone();
                if let Some(conversion) = conversion {
                    elements.resize(len, 0);
                    conversion.apply(bytes, &mut elements);
                }
                Placement::Inline(elements)
            }
            Layout::Contiguous { address: Some(address), len }
                if len.is_none_or(|len| len >= stored_len as u64) =>
            {
                let offset = file.offset(*address);
                if offset.saturating_add(stored_len as u64) > file.input.file.size() {
                    return Err(damaged("a dataset's elements do not fit in the file"));
                }
                let stride =
                    |axis: usize| (shape[axis + 1..].iter().product::<usize>() * dtype.size()) as u64;
                match conversion {
                    Some(conversion) => Placement::Chunked(runs(file, offset, &shape, conversion)?),
                    None => Placement::Strided { offset, strides: (0..shape.len()).map(stride).collect() },
                }
            }
            _ => return Err(damaged("a dataset's storage does not have the size of its elements")),
        };
        let fill = self.fill.value.filter(|_| !self.fill.is_unused).unwrap_or_default();
        Ok(Index { placement, big_endian: self.number.big_endian, fill })
    }

    fn table(&self, file: &File, chunking: &Chunking) -> Result<ChunkTable> {
        let mut table = ChunkTable {
            shape: self.with_type_axes(&chunking.dims[..self.space.shape.len()]),
            is_fortran: false,
            has_short_edges: false,
            codecs: self.filters.clone(),
            chunks: chunks::list(file, chunking, &self.space, self.filters.0.len())?,
        };
        if let Some(conversion) = self.number.conversion {
            filters::run_last(&mut table, Arc::new(conversion), |_| true)?;
        }
        Ok(table)
    }
}

/// Cuts the contiguous numbers at `offset` into chunks, since only a chunk is decoded.
fn runs(file: &File, mut offset: u64, shape: &[usize], conversion: Conversion) -> Result<ChunkTable> {
    let chunk = Grid::runs(conversion.dtype, shape, RUN).chunk;
    let counts: Shape = shape.iter().zip(&chunk).map(|(len, &chunk)| len.div_ceil(chunk)).collect();
    let count: usize = counts.iter().product();
    let _charge = file.input.memory.charge(count.saturating_mul(size_of::<StoredChunk>()))?;
    let run = |number: usize| {
        let (mut rest, mut len) = (number, conversion.size);
        for axis in (0..shape.len()).rev() {
            len *= chunk[axis].min(shape[axis] - rest % counts[axis] * chunk[axis]);
            rest /= counts[axis];
        }
        offset += len as u64;
        StoredChunk { number: number as u64, range: offset - len as u64..offset, skipped: 0 }
    };
    let (chunks, codecs) = ((0..count).map(run).collect(), Chain(vec![Arc::new(conversion)]));
    Ok(ChunkTable { shape: chunk, is_fortran: false, has_short_edges: true, codecs, chunks })
}

impl Fill {
    fn read(file: &File, object: &Object, number: &Number) -> Result<Self> {
        const NEVER: u8 = 1;
        let (new, old) = (object.body(file, kind::FILL_VALUE)?, object.body(file, kind::OLD_FILL_VALUE)?);
        let mut fields = file.fields(new.as_deref().or(old.as_deref()).unwrap_or_default());
        let (is_unused, has_value) = match new {
            None => (false, old.is_some()),
            Some(_) if fields.version("a fill value", 1, 3)? < 3 => {
                let settings = fields.take(3)?;
                (settings[1] == NEVER, settings[2] != 0)
            }
            Some(_) => {
                let flags = fields.byte()?;
                (flags >> 2 & 3 == NEVER, flags & 0x20 != 0)
            }
        };
        let len = if has_value { fields.optional(4)?.unwrap_or(0) as usize } else { 0 };
        if len == 0 {
            return Ok(Self { value: None, is_unused });
        }
        let (bytes, size) = (fields.take(len)?, number.stored_size());
        if len != size * number.axes.iter().product::<usize>() {
            return Err(damaged("a fill value does not have the size of an element"));
        }
        if bytes.chunks_exact(size).any(|other| *other != bytes[..size]) {
            bail!(InvalidArgument, "its fill value is an array of unequal numbers, which is not read");
        }
        Ok(Self { value: Some(number.element(&bytes[..size])), is_unused })
    }
}
