//! Splits the header of a batch into its columns, and checks that their buffers lie in the body.

use std::ops::Range;

use arrayd_tensor::{Result, bail};
use arrow_ipc::{BodyCompressionMethod, CompressionType, FieldNode, RecordBatch};
use smallvec::SmallVec;

use super::column::Level;
use super::columns::Extent;
use super::{damaged, unsigned};

/// The part of a batch's header that describes one column. No length in it is negative.
pub struct EncodedColumn {
    /// The length and the null count of each array, from the outermost list to the values.
    pub nodes: SmallVec<[FieldNode; 2]>,
    /// Where each buffer lies in the body. They are in order and do not overlap, and the values come last.
    pub buffers: Vec<Range<usize>>,
    pub codec: Option<CompressionType>,
}

impl EncodedColumn {
    /// The columns of a batch that has these `fields`, leaving out those of a pandas index.
    pub fn all(header: RecordBatch, fields: &[Extent], body_len: usize) -> Result<Vec<Self>> {
        let codec = match header.compression().map(|it| (it.method(), it.codec())) {
            None => None,
            Some((BodyCompressionMethod::BUFFER, codec)) if codec.variant_name().is_some() => Some(codec),
            _ => bail!(InvalidArgument, "the Arrow batch has an unknown compression; LZ4 and ZSTD are read"),
        };
        let mut nodes = header.nodes().unwrap_or_default().iter();
        let mut buffers = header.buffers().unwrap_or_default().iter();
        let mut view_buffers = header.variadicBufferCounts().unwrap_or_default().iter();
        let mismatch = || damaged("a batch does not have the arrays and buffers that the schema needs");
        let mut end = 0;
        let mut place = |buffer: &arrow_ipc::Buffer| {
            let len = unsigned(buffer.length(), "the length of a buffer")?;
            // Writers differ on where an empty buffer lies.
            let start = if len == 0 { end } else { unsigned(buffer.offset(), "a buffer's offset")? };
            if start < end || start > body_len || len > body_len - start {
                return Err(damaged("a buffer overlaps another, or lies outside the body"));
            }
            end = start + len;
            Ok(start..end)
        };
        let mut columns = Vec::with_capacity(fields.len());
        for field in fields {
            let mut buffer_count = field.buffers;
            for _ in 0..field.views {
                let more = unsigned(view_buffers.next().ok_or_else(mismatch)?, "a count of buffers")?;
                buffer_count = buffer_count.saturating_add(more);
            }
            if nodes.len() < field.nodes || buffers.len() < buffer_count {
                return Err(mismatch());
            }
            let nodes: SmallVec<[FieldNode; 2]> = nodes.by_ref().take(field.nodes).copied().collect();
            let buffers = buffers.by_ref().take(buffer_count);
            if field.is_index {
                buffers.for_each(drop);
                continue;
            }
            for node in &nodes {
                unsigned(node.length(), "the length of an array")?;
                unsigned(node.null_count(), "a count of nulls")?;
            }
            if let (rows, found) = (header.length(), nodes[0].length())
                && found != rows
            {
                return Err(damaged(format_args!("a batch of {rows} rows has a column of {found}")));
            }
            columns.push(Self { nodes, buffers: buffers.map(&mut place).collect::<Result<_>>()?, codec });
        }
        if nodes.len() + buffers.len() > 0 { Err(mismatch()) } else { Ok(columns) }
    }

    /// The length of the innermost array.
    pub fn value_count(&self) -> usize {
        self.nodes[self.nodes.len() - 1].length() as usize
    }

    pub fn has_nulls(&self) -> bool {
        self.nodes.iter().any(|node| node.null_count() > 0)
    }

    /// Whether every value is in use and none is null, so that the values alone make the column.
    pub fn is_plain(&self, levels: &[Level]) -> bool {
        let is_filled = |(level, nodes): (&Level, &[FieldNode])| match level {
            Level::Fixed { len, .. } => nodes[0].length().checked_mul(*len as i64) == Some(nodes[1].length()),
            Level::Variable { .. } => false,
        };
        !self.has_nulls() && levels.iter().zip(self.nodes.windows(2)).all(is_filled)
    }

    /// The part of the body that holds the buffers.
    pub fn span(&self) -> Range<usize> {
        let filled = self.buffers.iter().filter(|buffer| !buffer.is_empty()).cloned();
        filled.reduce(|first, next| first.start..next.end).unwrap_or_default()
    }
}
