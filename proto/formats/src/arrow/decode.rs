//! Has arrow-ipc decode one column of a batch, after checking and charging what that will allocate.
//!
//! A whole batch would take as much memory again as its part of the tensor, so each column is presented
//! to arrow-ipc as a batch of its own.

use std::collections::HashMap;
use std::sync::Arc;

use arrayd_tensor::{Allocator, Charge, Result};
use arrow_array::ArrayRef;
use arrow_ipc::MetadataVersion;
use arrow_ipc::reader::read_record_batch;
use arrow_schema::{DataType, Field, Schema};
use arrow_select::concat::concat;
use bytes::Bytes;

use super::codec::{self, Inflated};
use super::damaged;
use super::encoded::EncodedColumn;
use super::message::batch_metadata;

/// arrow-ipc allocates up to this much for a compressed buffer at once, and doubles the allocation from there.
pub const PREALLOCATED: usize = 64 << 20;

/// The widest offset, dictionary key or number.
const MAX_WIDTH: usize = 8;

/// An array, and the charge for the memory that arrow-rs allocated for it.
pub struct Decoded {
    pub array: ArrayRef,
    _charge: Charge,
}

/// Decodes the columns of one upload.
#[derive(Default)]
pub struct ColumnDecoder {
    pub inflated: Inflated,
    dictionaries: HashMap<i64, Decoded>,
}

impl ColumnDecoder {
    /// Decodes `column` from `bytes`, the bytes of its span. `dictionary` is the id of the one that it uses.
    pub fn decode(
        &mut self,
        column: &EncodedColumn,
        bytes: Bytes,
        data_type: DataType,
        dictionary: Option<i64>,
        memory: &Allocator,
    ) -> Result<Decoded> {
        let span_start = column.span().start;
        let slots = column.nodes.iter().map(|node| node.length() as usize).max().unwrap_or(0);
        let mut charge = memory.charge(0)?;
        let mut buffers = Vec::with_capacity(column.buffers.len());
        for place in &column.buffers {
            if place.is_empty() {
                buffers.push(arrow_ipc::Buffer::new(0, 0));
                continue;
            }
            let start = place.start - span_start;
            buffers.push(arrow_ipc::Buffer::new(start as i64, place.len() as i64));
            // arrow-ipc copies a buffer that is not aligned.
            let mut allocated = if start.is_multiple_of(MAX_WIDTH) { 0 } else { place.len() };
            let needed = (slots + 1).saturating_mul(MAX_WIDTH);
            if column.codec.is_some()
                && let (Some(len), _) = codec::split(&bytes[start..][..place.len()], needed)?
            {
                self.inflated.add(len, memory)?;
                allocated = if len > PREALLOCATED { 2 * len } else { len };
            }
            charge.resize(charge.bytes().saturating_add(allocated))?;
        }

        let metadata = batch_metadata(&column.nodes, &buffers, column.codec, bytes.len());
        let header = arrow_ipc::root_as_message(&metadata).ok().and_then(|it| it.header_as_record_batch());
        let header = header.expect("the message was built as a record batch");
        let schema = Arc::new(Schema::new(vec![Field::new("", data_type, true)]));
        // A new field has the dictionary id 0.
        let values = dictionary.and_then(|id| self.dictionaries.get(&id));
        let dictionaries = values.map(|values| (0, values.array.clone())).into_iter().collect();
        let batch =
            read_record_batch(&bytes.into(), header, schema, &dictionaries, None, &MetadataVersion::V5);
        Ok(Decoded { array: batch.map_err(damaged)?.column(0).clone(), _charge: charge })
    }

    /// Makes `values` the dictionary `id`, or appends them to it if `is_delta`.
    pub fn set_dictionary(
        &mut self,
        id: i64,
        values: Decoded,
        is_delta: bool,
        memory: &Allocator,
    ) -> Result<()> {
        let mut dictionary = values;
        if is_delta {
            let old = self.dictionaries.get(&id).ok_or_else(|| damaged("a delta precedes its dictionary"))?;
            // Each delta copies the whole dictionary, so that counts as work too.
            let size = (old.array.len() + dictionary.array.len()) * (MAX_WIDTH + 1);
            self.inflated.add(size, memory)?;
            let charge = memory.charge(size)?;
            let array = concat(&[&old.array, &dictionary.array]).map_err(damaged)?;
            dictionary = Decoded { array, _charge: charge };
        }
        self.dictionaries.insert(id, dictionary);
        Ok(())
    }
}
