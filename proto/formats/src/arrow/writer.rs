//! Writes a tensor as an IPC stream. A batch's body is the elements themselves, so chunks pass
//! through between the headers, however they are cut and however long a row is.

use arrayd_tensor::{Allocator, DType, Kind, Result};
use arrow_ipc::{Buffer, FieldNode, MessageHeader, RecordBatch, RecordBatchArgs};
use bytes::Bytes;
use flatbuffers::FlatBufferBuilder;
use smallvec::SmallVec;

use super::message::{END_OF_STREAM, write_message};
use super::schema::write_schema;
use crate::Header;
use crate::collect::take;

/// A batch holds as many rows as fit in this, and at least one.
const BATCH: usize = 1 << 20;

/// A row of this size would overflow the 32-bit length of a fixed-size list of bytes.
const MAX_ROW: usize = 2 << 30;

pub struct StreamWriter {
    pub rows: usize,
    /// The full batches, and the shorter one at the end.
    runs: [Run; 2],
    /// The bytes of elements that the open batch still lacks, and its padding.
    open: (usize, usize),
    packer: Option<Packer>,
}

/// Batches of one size.
#[derive(Default)]
struct Run {
    count: usize,
    header: Bytes,
    /// The bytes of elements in each, before any packing.
    input_len: usize,
    values_len: usize,
}

impl StreamWriter {
    /// The schema message, and the writer of all that follows it.
    pub fn new(header: &Header, flat: bool, memory: &Allocator) -> (Bytes, Self) {
        let Header { dtype, shape, .. } = header;
        let row_len: usize = shape.iter().skip(1).product();
        let is_tensor = shape.len() >= 2 && !flat && row_len * dtype.size() < MAX_ROW;
        let (rows, row_len) = if is_tensor { (shape[0], row_len) } else { (shape.iter().product(), 1) };
        let levels = [is_tensor.then_some(row_len), (dtype.kind() == Kind::Complex).then_some(2)];
        let levels: SmallVec<[usize; 2]> = levels.into_iter().flatten().collect();

        let mut builder = FlatBufferBuilder::with_capacity(1024);
        let schema = write_schema(&mut builder, header, &levels, is_tensor);
        let is_packed = *dtype == DType::Bool;
        let row_size = row_len * dtype.size();
        let batch_rows =
            (if is_packed { 8 * BATCH } else { BATCH }).checked_div(row_size).unwrap_or(rows).max(1);
        let runs = [(rows / batch_rows, batch_rows), (1, rows % batch_rows)].map(|(count, rows)| {
            if count == 0 || rows == 0 {
                return Run::default();
            }
            let input_len = rows * row_size;
            let values_len = if is_packed { input_len.div_ceil(8) } else { input_len };
            Run {
                count,
                header: batch_header(&mut builder, rows, &levels, values_len),
                input_len,
                values_len,
            }
        });
        let packer = is_packed.then(|| Packer { carried: SmallVec::new(), memory: memory.clone() });
        (schema, Self { rows, runs, open: (0, 0), packer })
    }

    /// The length of what is written after the schema, as long as nothing has been pushed.
    pub fn encoded_len(&self) -> u64 {
        let len =
            |run: &Run| run.count as u64 * (run.header.len() + run.values_len.next_multiple_of(8)) as u64;
        self.runs.iter().map(len).sum::<u64>() + END_OF_STREAM.len() as u64
    }

    pub fn push(&mut self, mut chunk: Bytes, out: &mut Vec<Bytes>) -> Result<()> {
        while !chunk.is_empty() {
            if self.open.0 == 0 {
                self.open_batch(out);
            }
            let (lacking, padding) = &mut self.open;
            let piece = chunk.split_to(chunk.len().min(*lacking));
            *lacking -= piece.len();
            match &mut self.packer {
                Some(packer) => out.extend(packer.pack(&piece, *lacking == 0)?),
                None => out.push(piece),
            }
            if *lacking == 0 && *padding > 0 {
                out.push(Bytes::from_static(&[0; 8][..*padding]));
            }
        }
        Ok(())
    }

    pub fn finish(mut self, out: &mut Vec<Bytes>) {
        // Rows of no elements make a batch that no chunk has opened.
        self.open_batch(out);
        out.push(Bytes::from_static(&END_OF_STREAM));
    }

    fn open_batch(&mut self, out: &mut Vec<Bytes>) {
        if let Some(run) = self.runs.iter_mut().find(|run| run.count > 0) {
            run.count -= 1;
            out.push(run.header.clone());
            self.open = (run.input_len, run.values_len.next_multiple_of(8) - run.values_len);
        }
    }
}

fn batch_header(builder: &mut FlatBufferBuilder, rows: usize, levels: &[usize], values_len: usize) -> Bytes {
    let mut nodes = SmallVec::<[FieldNode; 3]>::from_elem(FieldNode::new(rows as i64, 0), 1);
    for &len in levels {
        nodes.push(FieldNode::new(nodes[nodes.len() - 1].length() * len as i64, 0));
    }
    // Each array has an empty validity buffer, since none has nulls.
    let mut buffers = SmallVec::<[Buffer; 4]>::from_elem(Buffer::new(0, 0), nodes.len());
    buffers.push(Buffer::new(0, values_len as i64));
    let args = RecordBatchArgs {
        length: rows as i64,
        nodes: Some(builder.create_vector(&nodes)),
        buffers: Some(builder.create_vector(&buffers)),
        ..Default::default()
    };
    let batch = RecordBatch::create(builder, &args);
    write_message(builder, MessageHeader::RecordBatch, batch.as_union_value(), values_len.next_multiple_of(8))
}

/// Packs booleans eight to a byte, across the cuts between chunks.
struct Packer {
    /// The booleans that do not fill a byte yet.
    carried: SmallVec<[u8; 8]>,
    memory: Allocator,
}

impl Packer {
    fn pack(&mut self, mut booleans: &[u8], ends_batch: bool) -> Result<Option<Bytes>> {
        let count = self.carried.len() + booleans.len();
        let mut packed = self.memory.alloc(if ends_batch { count.div_ceil(8) } else { count / 8 })?;
        let mut rest = &mut packed[..];
        if !self.carried.is_empty() {
            self.carried.extend_from_slice(take(&mut booleans, 8 - self.carried.len()));
            self.flush(&mut rest);
        }
        let (groups, tail) = booleans.as_chunks();
        let (whole, mut rest) = rest.split_at_mut(groups.len());
        whole.iter_mut().zip(groups).for_each(|(byte, &group)| *byte = pack_byte(group));
        self.carried.extend_from_slice(tail);
        self.flush(&mut rest);
        Ok((!packed.is_empty()).then(|| packed.freeze().into_bytes()))
    }

    /// Writes the carried booleans to the first byte of `packed`, if there is one for them.
    fn flush(&mut self, packed: &mut &mut [u8]) {
        if let Some(byte) = packed.split_off_first_mut() {
            *byte = pack_byte(std::array::from_fn(|bit| self.carried.get(bit).copied().unwrap_or(0)));
            self.carried.clear();
        }
    }
}

/// The product gathers the low bit of each byte, in order, in its top byte.
fn pack_byte(booleans: [u8; 8]) -> u8 {
    (u64::from_le_bytes(booleans).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8
}
