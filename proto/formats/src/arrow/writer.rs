//! Writes a tensor as an IPC stream. A batch's body is the elements themselves, so chunks pass
//! through between the headers, however they are cut and however long a row is. Only times are held back
//! until their batch is whole, since its header counts their nulls.

use arrayd_tensor::{Allocator, BufferMut, DType, Result};
use arrow_ipc::{Buffer, FieldNode};
use bytes::Bytes;
use smallvec::SmallVec;

use super::message::{END_OF_STREAM, batch_metadata, framed, schema_metadata};
use super::schema::TensorColumn;
use super::times::{EncodedTimes, value_size};
use crate::Header;
use crate::collect::take;

/// A batch holds as many rows as fit in this, and at least one.
const BATCH: usize = 1 << 20;

pub struct StreamWriter {
    pub rows: usize,
    /// The full batches, and the shorter one at the end.
    runs: [Run; 2],
    /// The bytes of elements that the open batch still lacks.
    lacking: usize,
    /// The zeros that end the open batch.
    padding: usize,
    packer: Option<Packer>,
    times: Option<TimeBatch>,
}

/// Batches of one size.
#[derive(Default)]
struct Run {
    count: usize,
    header: Bytes,
    /// The bytes of elements in each, before any packing.
    input_len: usize,
    /// The bytes of the body of each, without its last padding.
    body_len: usize,
    rows: usize,
}

impl StreamWriter {
    /// The schema message, and the writer of all that follows it.
    pub fn new(header: &Header, flat: bool, memory: &Allocator) -> (Bytes, Self) {
        let TensorColumn { field, rows, lists } = TensorColumn::of(header, flat);
        let is_packed = header.dtype == DType::Bool;
        let row_size = lists.iter().product::<usize>() * header.dtype.real().size();
        let batch_rows =
            (if is_packed { 8 * BATCH } else { BATCH }).checked_div(row_size).unwrap_or(rows).max(1);
        let runs = [(rows / batch_rows, batch_rows), (1, rows % batch_rows)].map(|(count, rows)| {
            if count == 0 || rows == 0 {
                return Run::default();
            }
            let input_len = rows * row_size;
            let (validity_len, values_len) = match header.dtype {
                DType::Bool => (0, input_len.div_ceil(8)),
                dtype if dtype.is_time() => {
                    (input_len.div_ceil(64).next_multiple_of(8), input_len / 8 * value_size(dtype))
                }
                _ => (0, input_len),
            };
            let header = batch_header(rows, &lists, 0, [validity_len, values_len]);
            Run { count, header, input_len, body_len: validity_len + values_len, rows }
        });
        let packer = is_packed.then(|| Packer { carried: SmallVec::new(), memory: memory.clone() });
        let times = header.dtype.is_time().then(|| TimeBatch {
            dtype: header.dtype,
            lists,
            open: None,
            memory: memory.clone(),
        });
        (framed(schema_metadata(field)), Self { rows, runs, lacking: 0, padding: 0, packer, times })
    }

    /// The length of what is written after the schema, as long as nothing has been pushed.
    pub fn encoded_len(&self) -> u64 {
        let len = |run: &Run| run.count as u64 * (run.header.len() + run.body_len.next_multiple_of(8)) as u64;
        self.runs.iter().map(len).sum::<u64>() + END_OF_STREAM.len() as u64
    }

    pub fn push(&mut self, mut chunk: Bytes, out: &mut Vec<Bytes>) -> Result<()> {
        if let Some(times) = &mut self.times {
            return times.push(&chunk, &mut self.runs, out);
        }
        while !chunk.is_empty() {
            if self.lacking == 0 {
                self.open_batch(out);
            }
            let piece = chunk.split_to(chunk.len().min(self.lacking));
            self.lacking -= piece.len();
            match &mut self.packer {
                Some(packer) => out.extend(packer.pack(&piece, self.lacking == 0)?),
                None => out.push(piece),
            }
            if self.lacking == 0 && self.padding > 0 {
                out.push(Bytes::from_static(&[0; 8][..self.padding]));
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
            self.lacking = run.input_len;
            self.padding = run.body_len.next_multiple_of(8) - run.body_len;
        }
    }
}

/// `nulls` are those among the innermost values, whose validity buffer is padded and comes before them.
fn batch_header(rows: usize, lists: &[usize], nulls: usize, [validity_len, values_len]: [usize; 2]) -> Bytes {
    let mut nodes = vec![FieldNode::new(rows as i64, 0)];
    for &len in lists {
        nodes.push(FieldNode::new(nodes[nodes.len() - 1].length() * len as i64, 0));
    }
    nodes[lists.len()].set_null_count(nulls as i64);
    // Each list has an empty validity buffer, since none is null.
    let mut buffers = vec![Buffer::new(0, 0); lists.len()];
    buffers
        .extend([Buffer::new(0, validity_len as i64), Buffer::new(validity_len as i64, values_len as i64)]);
    framed(batch_metadata(&nodes, &buffers, None, validity_len + values_len.next_multiple_of(8)))
}

/// Gathers the times of one batch after another, and writes each when it is whole.
struct TimeBatch {
    dtype: DType,
    lists: Vec<usize>,
    /// The elements of the batch that has begun, and how many of their bytes have come.
    open: Option<(BufferMut, usize)>,
    memory: Allocator,
}

impl TimeBatch {
    fn push(&mut self, mut chunk: &[u8], runs: &mut [Run], out: &mut Vec<Bytes>) -> Result<()> {
        while let Some(run) = runs.iter_mut().find(|run| run.count > 0).filter(|_| !chunk.is_empty()) {
            let (mut elements, filled) = match self.open.take() {
                Some(open) => open,
                None => (self.memory.alloc(run.input_len)?, 0),
            };
            let piece = take(&mut chunk, run.input_len - filled);
            elements[filled..][..piece.len()].copy_from_slice(piece);
            if filled + piece.len() < run.input_len {
                self.open = Some((elements, filled + piece.len()));
                continue;
            }
            run.count -= 1;
            let EncodedTimes { validity, values, nulls } =
                EncodedTimes::new(self.dtype, &elements, &self.memory)?;
            let lens = [validity.len(), run.body_len - validity.len()];
            out.extend([batch_header(run.rows, &self.lists, nulls, lens), validity, values]);
        }
        Ok(())
    }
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

/// Packs eight bytes of 0 or 1 into one. The multiplication shifts the low bit of byte `i` to bit `56 + i`.
fn pack_byte(booleans: [u8; 8]) -> u8 {
    (u64::from_le_bytes(booleans).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8
}
