//! Arrays in storage, and the forms of reductions and gathers that follow their chunks.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use arrayd_source::Source;
use arrayd_tensor::{DType, Kind, Result, Shape, Tensor};
use smallvec::SmallVec;

use super::arithmetic::INNER_BLOCK;
use super::{Builder, Key};
use crate::node::WIDE;
use crate::primitive::{Primitive, Reducer};
use crate::view::{Axis, Slice, View};
use crate::{Function, Origin, Value};

/// Ragged edges multiply the parts of a flattened array. With more axes cut than this, it is taken in C order.
const MOST_CUT_AXES: usize = 6;

/// The most slices in which a gather reads its table, and the most indices that are sorted for that.
pub(super) const MOST_SLICES: usize = 1000;
const MOST_INDICES: usize = 4 << 20;

/// The most blocks in which a diagonal is taken. One that crosses more chunks has several in each block.
const MOST_DIAGONAL_BLOCKS: usize = 4096;

impl Builder<'_> {
    /// The stored array of this name, which is read a chunk at a time.
    pub fn chunked(&mut self, source: Arc<dyn Source>, name: Arc<str>) -> Result<Value> {
        self.once(Key::Read(Arc::as_ptr(&source).addr()), |g| {
            let (dtype, shape) = (source.grid().dtype, source.grid().shape.clone());
            g.node(Primitive::Read { source, name }, [], dtype, shape)
        })
    }

    /// The diagonal of the last two axes of `x`, which have the same length.
    ///
    /// As a strided slice of the flattened matrix, it would need all chunks between its first element and its last.
    /// So it is taken from the square blocks between one chunk boundary and the next.
    pub fn diagonal(&mut self, x: &Value) -> Result<Value> {
        let (rows, len) = (x.rank() - 2, x.shape[x.rank() - 1]);
        let mut parts = Vec::new();
        let mut start = 0;
        loop {
            let least_end = start + len / MOST_DIAGONAL_BLOCKS;
            let ends =
                [rows, rows + 1].into_iter().filter_map(|axis| Some(x.boundaries(axis)?.end(least_end)));
            let end = ends.fold(len, usize::min);
            let block = self.slice(x, rows, start..end)?;
            let block = self.slice(&block, rows + 1, start..end)?;
            let side = end - start;
            let flat = self.reshape(&block, &[&x.shape[..rows], &[side * side]].concat())?;
            parts.push(self.slice(&flat, rows, Slice { start: 0, step: side as isize + 1, len: side })?);
            if end == len {
                return self.concat(&parts, rows);
            }
            start = end;
        }
    }

    /// The elements of `x` along one axis, in an order that suits the chunks of `like`, of the same shape.
    pub fn flatten_unordered(&mut self, x: &Value, like: &Value) -> Result<Value> {
        let like = unmerged(like);
        let cut_axes = (0..like.rank()).filter(|&axis| like.has_boundary(axis)).count();
        if !like.is_tiled() || cut_axes > MOST_CUT_AXES {
            return self.flatten(x);
        }
        let x =
            if unmerged(x).shape == like.shape { unmerged(x).clone() } else { self.reshape(x, &like.shape)? };
        // Each part is a box of equal chunks: the axes that count them, then the axes within one.
        let mut parts = vec![(Shape::new(), SmallVec::<[Axis; 4]>::new(), Vec::new())];
        for axis in 0..like.rank() {
            let (len, chunk) = (like.shape[axis], like.chunk_len(axis));
            let head = like.boundaries(axis).map_or(0, |boundaries| boundaries.end(0).min(len) % chunk);
            let count = (len - head) / chunk;
            let tail = head + count * chunk;
            let runs = [(0, 1, head), (head, count, chunk), (tail, 1, len - tail)];
            let runs = runs.iter().filter(|&&(_, count, chunk)| count * chunk > 0);
            let extend = |&(first, count, chunk): &(usize, usize, usize)| {
                parts.iter().cloned().map(move |(mut start, mut outer, mut inner)| {
                    start.push(first);
                    outer.extend((count > 1).then(|| Axis::new(count, axis, chunk as isize)));
                    inner.extend((chunk > 1).then(|| Axis::new(chunk, axis, 1)));
                    (start, outer, inner)
                })
            };
            parts = runs.flat_map(extend).collect();
        }
        let flat = parts.into_iter().map(|(start, mut axes, inner)| {
            axes.extend(inner);
            self.view(&x, View { start, axes }).and_then(|part| self.flatten(&part))
        });
        let flat = flat.collect::<Result<Vec<_>>>()?;
        self.concat(&flat, 0)
    }

    /// If one of `args` only merges the axes of a tiled value, their map in the shape of that, and merged
    /// afterwards. A reduction of it can then still follow the chunks.
    pub(super) fn map_unmerged(&mut self, function: Function, args: &[&Value]) -> Result<Option<Value>> {
        let Some(like) = args.iter().map(|arg| (arg, unmerged(arg))).find(|(arg, like)| arg.id != like.id)
        else {
            return Ok(None);
        };
        let (merged, shape) = (&like.0.shape, &like.1.shape);
        let mut in_shape = |arg: &&Value| match unmerged(arg) {
            beneath if beneath.shape == *shape => Ok(beneath.clone()),
            _ => self.reshape(arg, shape),
        };
        let args = args.iter().map(&mut in_shape).collect::<Result<Vec<_>>>()?;
        let mapped = self.map_as_given(function, &args.iter().collect::<Vec<_>>())?;
        self.reshape(&mapped, merged).map(Some)
    }

    /// If `x` is [tiled](crate::Node::is_tiled), its reduction one axis at a time, so that any box of
    /// chunks can be taken alone.
    pub(super) fn reduce_tiled(
        &mut self,
        reducer: Reducer,
        x: &Value,
        axes: &[bool],
    ) -> Result<Option<Value>> {
        let is_total = x.shape.iter().zip(axes).all(|(&len, &reduced)| reduced || len == 1);
        let x = if is_total { unmerged(x) } else { x };
        // Where the usual order fits with ease it is kept, and with it the bits of an array in memory.
        let fits =
            x.chunk_row_size().saturating_mul(x.dtype.size().max(8)) <= self.options.most_chunk_row_bytes;
        if !x.is_tiled() || fits || (reducer == Reducer::Product && x.dtype.kind() >= Kind::Float) {
            return Ok(None);
        }
        let mut partial = x.clone();
        for axis in (0..x.rank()).filter(|&axis| is_total || axes[axis]) {
            // A pairwise block needs all of its chunks at once. Rows that are added in turn do not.
            let rows: usize = (0..axis).map(|outer| partial.chunk_len(outer)).product();
            let is_wide = rows * partial.shape[axis].min(INNER_BLOCK) > WIDE && partial.has_boundary(axis);
            partial = if is_wide && partial.shape[axis + 1..].iter().all(|&len| len == 1) {
                let order: Shape = [axis].into_iter().chain(0..axis).chain(axis + 1..x.rank()).collect();
                let turned = self.permute(&partial, &order)?;
                let totals = self.reduce_axis(reducer, turned, 0)?;
                self.reshape(&totals, &[&partial.shape[..axis], &vec![1; x.rank() - axis]].concat())?
            } else {
                self.reduce_axis(reducer, partial, axis)?
            };
        }
        Ok(Some(partial))
    }

    /// If `x` reads chunks and the `indices` are known, a gather that reads only those that it needs, in order.
    pub(super) fn gather_from_chunks(
        &mut self,
        x: &Value,
        indices: &Value,
        axis: usize,
    ) -> Result<Option<Value>> {
        let can_read = || indices.resident.is_some() || indices.bytes() <= self.host.room() / 4;
        if !(x.reads_chunks()
            && self.reads_data()
            && (1..=MOST_INDICES).contains(&indices.size())
            && can_read())
        {
            return Ok(None);
        }
        if let Some(gathered) = self.gather_before_decoding(x, indices, axis)? {
            return Ok(Some(gathered));
        }
        let (given, len) = (self.evaluate(indices)?, x.shape[axis] as i64);
        let _scratch = self.memory.charge(3 * indices.bytes())?;
        let position = |index: &[u8]| bytemuck::pod_read_unaligned::<i64>(index).rem_euclid(len) as usize;
        if let Some(points) = self.gather_points(x, given.elements().map(position), axis)? {
            return Ok(Some(points));
        }
        let mut sorted: Vec<usize> = given.elements().map(position).collect();
        let is_rising = sorted.is_sorted();
        if !is_rising {
            sorted.sort_unstable();
            sorted.dedup();
            // A permutation skips nothing.
            if sorted.len() == x.shape[axis] {
                return Ok(None);
            }
        }

        let groups = groups(x, axis, &sorted);
        // With more than two slices for each chunk, few chunks would be skipped, and reading all of `x` is quicker.
        let stored = unmerged(x);
        let chunks =
            (0..stored.rank()).map(|axis| stored.shape[axis].div_ceil(stored.chunk_len(axis).max(1)));
        if groups.len() > chunks.product::<usize>().saturating_mul(2) {
            return Ok(None);
        }

        let (mut slices, mut places, mut joined) = (Vec::new(), self.memory.alloc(8 * sorted.len())?, 0);
        for group in groups {
            let extent = sorted[group.start]..sorted[group.end - 1] + 1;
            for at in group {
                bytemuck::cast_slice_mut(&mut places)[at] = (joined + sorted[at] - extent.start) as i64;
            }
            joined += extent.len();
            slices.push(self.slice(x, axis, extent)?);
        }
        let places = Tensor::dense(DType::Int64, &[sorted.len()], places.freeze())?;
        let (table, places) = (self.concat(&slices, axis)?, self.source(places, Origin::Computed));
        let gathered = self.gather_as_given(&table, &places, axis)?;
        if is_rising {
            return Ok(Some(gathered));
        }

        let order = given.elements().map(|index| sorted.partition_point(|&other| other < position(index)));
        let order = self.indices(indices.size(), order.enumerate())?;
        self.gather_as_given(&gathered, &order, axis).map(Some)
    }
}

/// The tiled value of which `x` is only a reshape, if there is one, and otherwise `x`.
fn unmerged(x: &Value) -> &Value {
    let beneath = |x: &&'_ Value| matches!(x.primitive, Primitive::Merge { .. });
    let mut chain = std::iter::successors(Some(x), |&x| Some(x).filter(beneath).map(|x| &x.inputs[0]));
    chain.find(|x| x.is_tiled()).unwrap_or(x)
}

/// Ranges of the `sorted` positions along `axis`, apart wherever a chunk may lie unused between them.
fn groups(x: &Value, axis: usize, sorted: &[usize]) -> Vec<Range<usize>> {
    let boundaries = x.boundaries(axis).filter(|boundaries| !boundaries.is_partial);
    let skips = |&at: &usize| match boundaries {
        Some(boundaries) => boundaries.end(sorted[at - 1]) < boundaries.start(sorted[at]),
        None => sorted[at - 1] + 1 < sorted[at],
    };
    let mut edges: Vec<usize> = (1..sorted.len()).filter(skips).collect();
    if edges.len() >= MOST_SLICES {
        edges.select_nth_unstable_by_key(MOST_SLICES - 1, |&at| Reverse(sorted[at] - sorted[at - 1]));
        edges.truncate(MOST_SLICES - 1);
    }
    edges.extend([0, sorted.len()]);
    edges.sort_unstable();
    edges.windows(2).map(|pair| pair[0]..pair[1]).collect()
}
