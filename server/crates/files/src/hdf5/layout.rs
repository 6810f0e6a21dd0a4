//! Parses the message that says how a dataset's elements are stored.

use arrayd_tensor::{Result, Shape, bail};

use super::fields::{Fields, damaged};

pub enum Layout {
    /// The elements are in the message.
    Compact(Vec<u8>),
    /// They are in one block, once any has been written. The oldest versions do not give its length.
    Contiguous {
        address: Option<u64>,
        len: Option<u64>,
    },
    Chunked(Chunking),
}

pub struct Chunking {
    /// The shape of a chunk, and then the bytes in an element.
    pub dims: Shape,
    pub index: ChunkIndex,
    /// The address of the index, once any chunk has been written.
    pub address: Option<u64>,
    /// Whether the chunks that cross the dataset's edge are stored without filters.
    pub has_plain_edges: bool,
}

#[derive(Clone, Copy)]
pub enum ChunkIndex {
    OldTree,
    /// The address is that of the only chunk. If it is filtered, this has its length and its mask of skipped filters.
    Single(Option<(u64, u32)>),
    /// The address is that of all chunks, which follow one another.
    Implicit,
    FixedArray,
    ExtensibleArray,
    Tree,
}

impl Layout {
    pub fn parse(mut fields: Fields) -> Result<Self> {
        let version = fields.version("a dataset's layout", 1, 5)?;
        if version < 3 {
            return oldest(fields);
        }
        Ok(match fields.byte()? {
            0 => Self::Compact(fields.count(2).and_then(|len| fields.take(len))?.to_vec()),
            1 => Self::Contiguous { address: fields.address()?, len: Some(fields.length()?) },
            2 if version == 3 => {
                let count = fields.count(1)?;
                old_chunking(fields.address()?, dims(&mut fields, count, 4)?)
            }
            2 => Self::Chunked(chunking(fields)?),
            3 => bail!(
                InvalidArgument,
                "it is a virtual dataset, whose elements may lie in other files; load its sources instead"
            ),
            _ => return Err(unknown()),
        })
    }
}

fn oldest(mut fields: Fields) -> Result<Layout> {
    let count = fields.count(1)?;
    let class = fields.take(6)?[0];
    let address = if class == 0 { None } else { fields.address()? };
    let dims = dims(&mut fields, count, 4)?;
    Ok(match class {
        0 => Layout::Compact(fields.count(4).and_then(|len| fields.take(len))?.to_vec()),
        1 => Layout::Contiguous { address, len: None },
        2 => old_chunking(address, dims),
        _ => return Err(unknown()),
    })
}

fn old_chunking(address: Option<u64>, dims: Shape) -> Layout {
    Layout::Chunked(Chunking { dims, index: ChunkIndex::OldTree, address, has_plain_edges: false })
}

fn chunking(mut fields: Fields) -> Result<Chunking> {
    let flags = fields.byte()?;
    let count = fields.count(1)?;
    let width = fields.count(1)?;
    let dims = dims(&mut fields, count, width)?;
    // An index's own header repeats its parameters.
    let (index, parameters) = match fields.byte()? {
        1 if flags & 2 != 0 => (ChunkIndex::Single(Some((fields.length()?, fields.number(4)? as u32))), 0),
        1 => (ChunkIndex::Single(None), 0),
        2 => (ChunkIndex::Implicit, 0),
        3 => (ChunkIndex::FixedArray, 1),
        4 => (ChunkIndex::ExtensibleArray, 5),
        5 => (ChunkIndex::Tree, 6),
        _ => return Err(unknown()),
    };
    fields.take(parameters)?;
    Ok(Chunking { dims, index, address: fields.address()?, has_plain_edges: flags & 1 != 0 })
}

fn dims(fields: &mut Fields, count: usize, width: usize) -> Result<Shape> {
    (0..count).map(|_| fields.count(width)).collect()
}

fn unknown() -> arrayd_tensor::Error {
    damaged("a dataset is stored in an unknown way")
}
