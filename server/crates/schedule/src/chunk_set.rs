//! Sets of chunks, which can be counted without being listed.

use std::ops::Range;
use std::sync::Arc;

use arrayd_graph::{Region, Span, Value};
use arrayd_memory::Memory;
use arrayd_source::{Grid, Source};
use arrayd_tensor::Shape;
use smallvec::SmallVec;

use crate::plan::Stage;

/// The least that a chunk counts for, which covers its bookkeeping however small it is.
const LEAST_BYTES: usize = 16 << 10;

/// The steps after which boxes are no longer searched for overlaps, and are counted apart.
const FUEL: usize = 1 << 16;

/// A set of chunks, as the regions of arrays that touch them. It is sorted by array.
#[derive(Clone, Debug, Default)]
pub struct ChunkSet(Vec<(Value, Region)>);

impl ChunkSet {
    /// What these stages read.
    pub fn of<'p>(stages: impl IntoIterator<Item = &'p Stage>) -> Self {
        let reads =
            stages.into_iter().filter(|stage| stage.node.chunked().is_some() && stage.operands.is_empty());
        Self::sorted(reads.map(|stage| (stage.node.clone(), stage.region.clone())).collect())
    }

    /// The chunks that are in any of `sets`.
    pub fn union<'s>(sets: impl IntoIterator<Item = &'s Self>) -> Self {
        Self::sorted(sets.into_iter().flat_map(|set| set.0.iter().cloned()).collect())
    }

    fn sorted(mut reads: Vec<(Value, Region)>) -> Self {
        reads.sort_unstable_by(|a, b| (a.0.id(), &a.1).cmp(&(b.0.id(), &b.1)));
        reads.dedup_by(|a, b| (a.0.id(), &a.1) == (b.0.id(), &b.1));
        Self(reads)
    }

    fn by_array(&self) -> impl Iterator<Item = (&Grid, &[(Value, Region)])> {
        self.0
            .chunk_by(|a, b| a.0.id() == b.0.id())
            .filter_map(|reads| Some((reads[0].0.chunked()?.0.grid(), reads)))
    }

    /// Each array, with the number of its chunks.
    pub fn arrays(&self) -> impl Iterator<Item = (&Value, usize)> {
        self.by_array().map(|(grid, reads)| (&reads[0].0, count(grid, reads)))
    }

    /// The source of each array, with the number of its chunks.
    pub fn sources(&self) -> impl Iterator<Item = (&Arc<dyn Source>, usize)> {
        self.arrays().filter_map(|(node, count)| Some((node.chunked()?.0, count)))
    }

    /// The number of chunks.
    pub fn count(&self) -> usize {
        self.arrays().map(|(_, count)| count).fold(0, usize::saturating_add)
    }

    /// The size of the chunks once they are decoded.
    pub fn decoded_bytes(&self) -> usize {
        let bytes =
            self.by_array().map(|(grid, reads)| count(grid, reads).saturating_mul(grid.chunk_bytes()));
        bytes.fold(0, usize::saturating_add)
    }

    /// The memory that it takes to hold them all.
    pub fn bytes(&self) -> usize {
        let bytes = self.by_array().map(|(grid, reads)| count(grid, reads).saturating_mul(held_bytes(grid)));
        bytes.fold(0, usize::saturating_add)
    }

    /// The memory that it takes to hold one chunk of each array.
    pub(crate) fn one_of_each(&self) -> usize {
        self.by_array().map(|(grid, _)| held_bytes(grid)).fold(0, usize::saturating_add)
    }

    /// Each chunk's array and index, at least once.
    pub fn chunks(&self) -> impl Iterator<Item = (&Value, Shape)> {
        self.by_array().flat_map(|(grid, reads)| {
            reads
                .iter()
                .flat_map(|(node, region)| region.by_chunks(grid).map(move |(index, _)| (node, index)))
        })
    }
}

fn held_bytes(grid: &Grid) -> usize {
    Memory::footprint(grid.chunk_bytes()).max(LEAST_BYTES)
}

/// The chunks that regions of one array touch. A region that steps over chunks is counted apart.
fn count(grid: &Grid, reads: &[(Value, Region)]) -> usize {
    let (mut boxes, mut apart, mut in_boxes) = (Vec::new(), 0usize, 0usize);
    for (_, region) in reads {
        let extent = |(axis, span): (usize, &Span)| {
            grid.chunk_at(axis, span.start)..grid.chunk_at(axis, span.last()) + 1
        };
        let extents: SmallVec<[_; 4]> = region.0.iter().enumerate().map(extent).collect();
        let touched =
            extents.iter().zip(&region.0).map(|(extent, span)| extent.len().min(span.len)).product();
        if touched < extents.iter().map(Range::len).product() {
            apart = apart.saturating_add(touched);
        } else {
            in_boxes = in_boxes.saturating_add(touched);
            boxes.push(extents);
        }
    }
    let boxes = boxes.iter().map(|extents| &extents[..]).collect();
    volume(boxes, &mut { FUEL }).unwrap_or(in_boxes).saturating_add(apart)
}

/// The size of the union of boxes, by a line sweep along each axis, unless that uses up the `fuel`.
fn volume(mut boxes: Vec<&[Range<usize>]>, fuel: &mut usize) -> Option<usize> {
    match boxes[..] {
        [] => return Some(0),
        [only] | [only @ [], ..] => return Some(only.iter().map(Range::len).product()),
        _ => *fuel = fuel.checked_sub(boxes.len())?,
    }
    let mut edges: Vec<_> = boxes.iter().flat_map(|each| [each[0].start, each[0].end]).collect();
    edges.sort_unstable();
    edges.dedup();
    boxes.sort_unstable_by_key(|each| std::cmp::Reverse(each[0].start));
    let (mut open, mut total) = (Vec::<&[Range<usize>]>::new(), 0);
    for pair in edges.windows(2) {
        open.retain(|each| each[0].end > pair[0]);
        open.extend(std::iter::from_fn(|| boxes.pop_if(|each| each[0].start == pair[0])));
        total += (pair[1] - pair[0]) * volume(open.iter().map(|each| &each[1..]).collect(), fuel)?;
    }
    Some(total)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_boxes_count_once() {
        let boxes = [[0..4, 0..3], [2..6, 1..5], [2..3, 2..3], [9..10, 0..2], [0..4, 0..3]];
        let inside =
            |row, column| boxes.iter().any(|each| each[0].contains(&row) && each[1].contains(&column));
        let expected = (0..100).filter(|at| inside(at / 10, at % 10)).count();
        assert_eq!(volume(boxes.iter().map(|each| &each[..]).collect(), &mut 100), Some(expected));
        assert_eq!(volume(boxes.iter().map(|each| &each[..]).collect(), &mut 6), None);
    }
}
