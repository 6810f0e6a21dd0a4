//! The chunk grid of each node that is computed from an array in storage.

use arrayd_tensor::Shape;

use super::Node;
use crate::chunk_grid::Boundaries;
use crate::primitive::Primitive;

/// A row of chunks that lie side by side is too large to hold at once if it has more elements than this.
pub(crate) const WIDE: usize = 2 << 20;

/// The boundaries along each axis, where they are known.
pub(super) type ChunkGrid = Box<[Option<Boundaries>]>;

/// The chunk grid of a new node, from those of its inputs. It has none unless it reads chunks.
pub(super) fn chunk_grid(node: &Node) -> Option<ChunkGrid> {
    if let Primitive::Read { source, .. } = &node.primitive {
        return Some((0..node.rank()).map(|axis| Some(Boundaries::of(source.grid(), axis))).collect());
    }
    let inputs = || node.inputs.iter().filter(|input| input.reads_chunks());
    let first = inputs().next().filter(|_| node.resident.is_none())?;
    let inherited = |axis: usize| {
        let alike = inputs().filter(|x| x.rank() == node.rank() && x.shape[axis] == node.shape[axis]);
        alike.filter_map(|x| x.boundaries(axis)).max_by_key(|boundaries| boundaries.chunk_len()).cloned()
    };
    let along = |at: usize| match &node.primitive {
        Primitive::View(view) => {
            let axis = Some(view.axes[at]).filter(|axis| axis.step != 0)?;
            Some(first.boundaries(axis.source)?.sliced(view.start[axis.source], axis.step))
        }
        &Primitive::Merge { axis, count } if at == axis => {
            let end = axis + count;
            let outer = (axis..end).find(|&outer| first.shape[outer] > 1)?;
            let mut merged =
                first.boundaries(outer)?.stretched(first.shape[outer + 1..end].iter().product())?;
            merged.is_partial |= (outer + 1..end).any(|inner| first.has_boundary(inner));
            Some(merged)
        }
        &Primitive::Merge { axis, count } => {
            first.boundaries(if at < axis { at } else { at + count - 1 }).cloned()
        }
        &Primitive::Reduce { axis, block, .. } if at == axis => {
            Some(first.boundaries(at)?.sliced(0, block as isize))
        }
        Primitive::Concat { axis, ends } if at == *axis => {
            let parts = node.inputs.iter().zip(ends).filter(|(part, _)| part.reads_chunks());
            let (part, end) = parts.rev().max_by_key(|(part, _)| part.shape[at])?;
            let mut joined = part.boundaries(at)?.shifted(end - part.shape[at]);
            joined.is_partial |= inputs().nth(1).is_some();
            Some(joined)
        }
        Primitive::Update(written) if !node.inputs[0].reads_chunks() => {
            let span = written.0[at];
            Some(first.boundaries(at)?.stretched(span.step)?.shifted(span.start))
        }
        Primitive::Gather { axis } if at == *axis => None,
        Primitive::Group(grouping) => {
            let x = Some(&node.inputs[0]).filter(|x| at != grouping.axis && at < x.rank())?;
            x.boundaries(at).cloned()
        }
        Primitive::Source(_)
        | Primitive::Read { .. }
        | Primitive::Variable
        | Primitive::Iota { .. }
        | Primitive::Window(_)
        | Primitive::Map(_)
        | Primitive::Reduce { .. }
        | Primitive::Concat { .. }
        | Primitive::Update(_)
        | Primitive::Band { .. }
        | Primitive::Gather { .. }
        | Primitive::Scatter { .. }
        | Primitive::Scan { .. }
        | Primitive::Moving(_)
        | Primitive::Search { .. }
        | Primitive::MatMul
        | Primitive::Routine { .. }
        | Primitive::Pack
        | Primitive::Omit { .. }
        | Primitive::Compress { .. }
        | Primitive::Nonzero { .. } => inherited(at),
    };
    Some((0..node.rank()).map(along).collect())
}

impl Node {
    /// Whether its elements come from chunks in storage, through any number of steps.
    pub fn reads_chunks(&self) -> bool {
        self.chunk_grid.is_some()
    }

    /// The chunk boundaries along `axis`, if it reads chunks and they are known.
    pub fn boundaries(&self, axis: usize) -> Option<&Boundaries> {
        self.chunk_grid.as_ref()?[axis].as_ref()
    }

    /// The number of neighbours along `axis` that read the same chunks: all of them, unless more is known.
    pub(crate) fn chunk_len(&self, axis: usize) -> usize {
        self.boundaries(axis).map_or(usize::MAX, Boundaries::chunk_len).min(self.shape[axis])
    }

    /// The shape of the boxes that each read their own chunks, if it reads any.
    pub fn chunk_shape(&self) -> Option<Shape> {
        self.reads_chunks().then(|| (0..self.rank()).map(|axis| self.chunk_len(axis)).collect())
    }

    /// Whether a chunk boundary crosses `axis`.
    pub(crate) fn has_boundary(&self, axis: usize) -> bool {
        self.boundaries(axis).is_some_and(|boundaries| boundaries.end(0) < self.shape[axis])
    }

    /// The elements in one row of chunks, all of which a walk in C order needs at the same time.
    ///
    /// For shape (1000, 600) in chunks of (10, 50), that is 10 × 600. It is 0 if chunks span whole rows.
    pub(crate) fn chunk_row_size(&self) -> usize {
        let outer =
            self.chunk_grid.as_ref().and_then(|_| (0..self.rank()).find(|&axis| self.chunk_len(axis) > 1));
        let outer = outer.filter(|outer| (outer + 1..self.rank()).any(|axis| self.has_boundary(axis)));
        outer.map_or(0, |outer| self.shape[outer + 1..].iter().product::<usize>() * self.chunk_len(outer))
    }

    /// Whether a walk in C order would need very many chunks at the same time.
    pub fn is_tiled(&self) -> bool {
        self.chunk_row_size() > WIDE
    }
}
