//! Describes a dataset, and says where its elements are.

use std::sync::Arc;

use arrayd_formats::to_little_endian;
use arrayd_tensor::{Result, Shape, bail, byte_size};

use super::chunks;
use super::dataspace::Dataspace;
use super::datatype::{Datatype, Number};
use super::fields::damaged;
use super::file::File;
use super::filters::{self, Widen};
use super::layout::{Chunking, Layout};
use super::object::{Object, kind};
use crate::codecs::Chain;
use crate::{Array, Attributes, ChunkTable, Index, Placement};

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
        } else if let Some(bits) = number.bits {
            let (used, all) = (bits.precision, 8 * number.dtype.size());
            bail!(
                InvalidArgument,
                "its integers have a precision of {used} bits in {all}, which is read only in chunks"
            );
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
        let (shape, dtype) = (self.shape(), self.number.dtype);
        let len = byte_size(dtype, &shape)?;
        let placement = match &self.layout {
            Layout::Chunked(chunking) => Placement::Chunked(self.table(file, chunking)?),
            _ if len == 0 => Placement::Unwritten,
            Layout::Contiguous { address: None, .. } => Placement::Unwritten,
            Layout::Compact(bytes) if bytes.len() == len => Placement::Inline(bytes.clone()),
            Layout::Contiguous { address: Some(address), len: stored }
                if stored.is_none_or(|stored| stored >= len as u64) =>
            {
                let stride =
                    |axis: usize| (shape[axis + 1..].iter().product::<usize>() * dtype.size()) as u64;
                Placement::Strided {
                    offset: file.offset(*address),
                    strides: (0..shape.len()).map(stride).collect(),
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
        if let Some(widen) = Widen::of(&self.number) {
            filters::run_last(&mut table, Arc::new(widen), |_| true)?;
        }
        Ok(table)
    }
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
        let (bytes, size) = (fields.take(len)?, number.dtype.size());
        if len != size * number.axes.iter().product::<usize>() {
            return Err(damaged("a fill value does not have the size of an element"));
        }
        if bytes.chunks_exact(size).any(|other| *other != bytes[..size]) {
            bail!(InvalidArgument, "its fill value is an array of unequal numbers, which is not read");
        }
        let mut value = [0; 16];
        value[..size].copy_from_slice(&bytes[..size]);
        if let Some(widen) = Widen::of(number) {
            widen.apply(&mut value[..size]);
        }
        if number.big_endian {
            to_little_endian(number.dtype, &mut value[..size]);
        }
        Ok(Self { value: Some(value), is_unused })
    }
}
