//! Parses NumPy's npy files.

use arrayd_formats::NpyHeader;
use arrayd_tensor::{BufferMut, Result, Tuple, bail, byte_size};

use crate::{Arrangement, Array, Container, Index, Input, Node, Placement};

pub fn open(input: Input) -> Result<Box<dyn Container>> {
    Ok(Box::new(Npy::parse(input.file.size(), |len| input.read(0, len as u64))?))
}

/// The header of an npy file.
pub struct Npy {
    pub header: NpyHeader,
    /// Where the elements start.
    pub header_len: usize,
}

impl Npy {
    /// Parses a file of `len` bytes, of which `first` reads as many as it is asked for.
    pub fn parse(len: u64, first: impl Fn(usize) -> Result<BufferMut>) -> Result<Self> {
        let first = |count: usize| {
            if count as u64 > len {
                bail!(InvalidArgument, "the npy file is cut short inside its header");
            }
            first(count)
        };
        let text = NpyHeader::locate(&first(NpyHeader::LEAD)?)?;
        let header_len = text.end;
        let header = NpyHeader::parse(&first(header_len)?[text])?;
        let (needed, found) = (byte_size(header.dtype, &header.shape)?, len - header_len as u64);
        if found < needed as u64 {
            let (dtype, shape) = (header.dtype, Tuple(&header.shape));
            bail!(
                InvalidArgument,
                "the npy file is cut short: {dtype} of shape {shape} takes {needed} bytes, not {found}"
            );
        }
        Ok(Self { header, header_len })
    }

    pub fn array(&self) -> Array {
        let NpyHeader { dtype, shape, .. } = &self.header;
        Array { dtype: *dtype, shape: shape.clone(), chunks: None, dims: None, attrs: Vec::new() }
    }

    /// The index of a file that starts at byte `start` of another.
    pub fn index_at(&self, start: u64) -> Index {
        let NpyHeader { dtype, big_endian, fortran_order, ref shape } = self.header;
        let layout = Arrangement::new(shape.len(), fortran_order, big_endian).layout(shape);
        let strides = layout.strides.iter().map(|&stride| stride as u64 * dtype.size() as u64).collect();
        let placement = Placement::Strided { offset: start + self.header_len as u64, strides };
        Index { placement, big_endian, fill: [0; 16] }
    }
}

impl Container for Npy {
    fn node(&self, path: &str) -> Result<Node> {
        if !path.is_empty() {
            bail!(NotFound, "an npy file is one array, and holds no others");
        }
        Ok(Node::Array(self.array()))
    }

    fn index(&self, _: &str) -> Result<Index> {
        Ok(self.index_at(0))
    }

    fn follows_cf(&self) -> bool {
        false
    }

    fn format(&self) -> &'static str {
        "npy"
    }
}
