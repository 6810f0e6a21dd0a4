//! Where the edges of chunks lie in the values that are computed from them.
//!
//! This is a guess that guides cuts and the order of reductions. What a region really reads is in its plan.

use arrayd_tensor::Shape;

use crate::Node;
use crate::primitive::Primitive;

/// Elements beyond which the chunks that lie side by side are too many to hold at once.
pub(crate) const WIDE: usize = 2 << 20;

/// Cuts an axis into cells that each read their own chunks: position `i` is in the cell
/// `(phase + i * step) / period`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Beat {
    period: usize,
    step: usize,
    phase: usize,
    /// Whether positions in one cell may read different chunks too.
    pub is_mixed: bool,
}

impl Beat {
    /// The positions in a cell, about.
    pub fn len(self) -> usize {
        self.period.div_ceil(self.step)
    }

    /// The first position of the cell that holds `position`.
    pub fn start(self, position: usize) -> usize {
        position.saturating_sub(self.offset(position) / self.step)
    }

    /// The first position of the next cell.
    pub fn end(self, position: usize) -> usize {
        position.saturating_add((self.period - self.offset(position)).div_ceil(self.step))
    }

    /// How far into its cell `position` is, in steps of 1.
    fn offset(self, position: usize) -> usize {
        ((self.phase as u128 + position as u128 * self.step as u128) % self.period as u128) as usize
    }

    /// The beat of the positions `start + i * step`.
    fn sampled(self, start: usize, step: isize) -> Self {
        let phase = if step < 0 { self.period - 1 - self.offset(start) } else { self.offset(start) };
        Self { step: self.step.saturating_mul(step.unsigned_abs()), phase, ..self }
    }

    /// The beat once `count` positions stand before the first.
    fn after(self, count: usize) -> Self {
        let back = Self { phase: 0, ..self }.offset(count);
        let phase = if back <= self.phase { self.phase - back } else { self.period - (back - self.phase) };
        Self { phase, ..self }
    }

    /// The beat once each position has become `count` of them.
    fn stretched(self, count: usize) -> Option<Self> {
        let (period, phase) = (self.len().checked_mul(count)?, self.phase / self.step * count);
        Some(Self { period, step: 1, phase, ..self })
    }
}

/// The beat of each axis, where it is known.
#[derive(Clone, Debug)]
pub(crate) struct Grain(Box<[Option<Beat>]>);

impl Grain {
    /// The grain of a node that reads chunks, from those of its inputs.
    pub fn of(node: &Node) -> Option<Self> {
        if let Primitive::Read { source, .. } = &node.primitive {
            let beat = |&period| Some(Beat { period, step: 1, phase: 0, is_mixed: false });
            return Some(Self(source.grid().chunk.iter().map(beat).collect()));
        }
        let inputs = || node.inputs.iter().filter(|input| input.reads_chunks());
        let first = inputs().next().filter(|_| node.resident.is_none())?;
        let inherited = |axis: usize| {
            let alike = inputs().filter(|x| x.rank() == node.rank() && x.shape[axis] == node.shape[axis]);
            alike.filter_map(|x| x.beat(axis)).max_by_key(|beat| beat.len())
        };
        let beat = |at: usize| match &node.primitive {
            Primitive::View(view) => {
                let axis = Some(view.axes[at]).filter(|axis| axis.step != 0)?;
                Some(first.beat(axis.source)?.sampled(view.start[axis.source], axis.step))
            }
            &Primitive::Merge { axis, count } if at == axis => {
                let end = axis + count;
                let outer = (axis..end).find(|&outer| first.shape[outer] > 1)?;
                let beat = first.beat(outer)?.stretched(first.shape[outer + 1..end].iter().product())?;
                let is_mixed = beat.is_mixed || (outer + 1..end).any(|inner| first.is_cut(inner));
                Some(Beat { is_mixed, ..beat })
            }
            &Primitive::Merge { axis, count } => first.beat(if at < axis { at } else { at + count - 1 }),
            &Primitive::Reduce { axis, block, .. } if at == axis => {
                Some(first.beat(at)?.sampled(0, block as isize))
            }
            Primitive::Concat { axis, ends } if at == *axis => {
                let parts = node.inputs.iter().zip(ends).filter(|(part, _)| part.reads_chunks());
                let (part, end) = parts.rev().max_by_key(|(part, _)| part.shape[at])?;
                let beat = part.beat(at)?.after(end - part.shape[at]);
                Some(Beat { is_mixed: beat.is_mixed || inputs().nth(1).is_some(), ..beat })
            }
            Primitive::Gather { axis } if at == *axis => None,
            _ => inherited(at),
        };
        Some(Self((0..node.rank()).map(beat).collect()))
    }
}

impl Node {
    pub(crate) fn beat(&self, axis: usize) -> Option<Beat> {
        self.grain.as_ref()?.0[axis]
    }

    /// The positions along `axis` that read the same chunks: all, unless more is known.
    pub(crate) fn cell(&self, axis: usize) -> usize {
        self.beat(axis).map_or(usize::MAX, Beat::len).min(self.shape[axis])
    }

    /// The shape of the boxes that each read their own chunks, if it reads any.
    pub fn cells(&self) -> Option<Shape> {
        self.reads_chunks().then(|| (0..self.rank()).map(|axis| self.cell(axis)).collect())
    }

    pub(crate) fn is_cut(&self, axis: usize) -> bool {
        self.beat(axis).is_some_and(|beat| beat.end(0) < self.shape[axis])
    }

    /// The elements of the chunks that a walk in C order keeps coming back to.
    pub(crate) fn band(&self) -> usize {
        let outer = self.grain.as_ref().and_then(|_| (0..self.rank()).find(|&axis| self.cell(axis) > 1));
        let outer = outer.filter(|outer| (outer + 1..self.rank()).any(|axis| self.is_cut(axis)));
        outer.map_or(0, |outer| self.shape[outer + 1..].iter().product::<usize>() * self.cell(outer))
    }

    /// Whether going through it in C order would keep coming back to very many chunks.
    pub fn is_tiled(&self) -> bool {
        self.band() > WIDE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cells_of_a_slice_end_where_its_elements_change_chunk() {
        let chunks = Beat { period: 7, step: 1, phase: 0, is_mixed: false };
        for (start, step) in [(0, 1), (3, 1), (5, 3), (2, 9), (400, -1), (398, -4)] {
            let chunk = |position: usize| (start as isize + position as isize * step) / 7;
            let beat = chunks.sampled(start, step);
            for position in 0..30 {
                let cell: Vec<_> = (0..50).filter(|&other| chunk(other) == chunk(position)).collect();
                assert_eq!((beat.start(position), beat.end(position)), (cell[0], cell[cell.len() - 1] + 1));
                assert_eq!(beat.after(11).end(position + 11), beat.end(position) + 11);
            }
        }
    }
}
