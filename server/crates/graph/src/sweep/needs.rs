//! The chunks that stages read.

use std::ops::Range;

use arrayd_source::Grid;
use arrayd_tensor::Shape;
use smallvec::SmallVec;

use crate::{Cache, Node, Plan, Region, Span, Stage};

/// The least that a chunk counts for, so that tiny ones cannot pile up without bound.
const LEAST_BYTES: usize = 16 << 10;

/// The steps after which boxes are no longer searched for overlaps, and are counted apart.
const FUEL: usize = 1 << 16;

/// A set of chunks, as the regions of arrays that touch them.
#[derive(Clone, Debug, Default)]
pub struct Needs<'g>(Vec<(&'g Node, &'g Grid, Region)>);

impl<'g> Needs<'g> {
    /// What these stages read.
    pub fn of<'p>(stages: impl IntoIterator<Item = &'p Stage<'g>>) -> Self
    where
        'g: 'p,
    {
        let read =
            |stage: &Stage<'g>| Some((stage.node, stage.node.chunked()?.0.grid(), stage.region.clone()));
        stages.into_iter().filter_map(|stage| read(stage).map(|read| Self(vec![read]))).collect()
    }

    /// What the plan of a region reads.
    pub fn for_region(node: &'g Node, region: &Region, cache: &dyn Cache) -> Self {
        Self::of(Plan::new(node, region, cache).reads())
    }

    /// Each array, with the number of its chunks.
    pub fn arrays(&self) -> impl Iterator<Item = (&'g Node, usize)> {
        self.0.chunk_by(|a, b| a.0.id == b.0.id).map(|reads| (reads[0].0, count(reads)))
    }

    /// The number of chunks.
    pub fn count(&self) -> usize {
        self.arrays().map(|(_, count)| count).fold(0, usize::saturating_add)
    }

    /// The memory that it takes to hold them all.
    pub fn bytes(&self) -> usize {
        let arrays = self.0.chunk_by(|a, b| a.0.id == b.0.id);
        let bytes =
            arrays.map(|reads| count(reads).saturating_mul(reads[0].1.chunk_bytes().max(LEAST_BYTES)));
        bytes.fold(0, usize::saturating_add)
    }

    /// The memory that it takes to hold one chunk of each array.
    pub(super) fn one_of_each(&self) -> usize {
        let arrays = self.0.chunk_by(|a, b| a.0.id == b.0.id);
        arrays.map(|reads| reads[0].1.chunk_bytes().max(LEAST_BYTES)).fold(0, usize::saturating_add)
    }

    /// Each chunk with its array, at least once.
    pub fn chunks(&self) -> impl Iterator<Item = (&'g Node, Shape)> {
        self.0
            .iter()
            .flat_map(|(node, grid, region)| region.by_chunks(&grid.chunk).map(|(index, _)| (*node, index)))
    }

    pub(super) fn with(&self, other: &Self) -> Self {
        [self.clone(), other.clone()].into_iter().collect()
    }
}

impl<'g> FromIterator<Needs<'g>> for Needs<'g> {
    fn from_iter<I: IntoIterator<Item = Self>>(all: I) -> Self {
        let mut reads: Vec<_> = all.into_iter().flat_map(|needs| needs.0).collect();
        reads.sort_unstable_by(|a, b| (a.0.id, &a.2).cmp(&(b.0.id, &b.2)));
        reads.dedup_by(|a, b| (a.0.id, &a.2) == (b.0.id, &b.2));
        Self(reads)
    }
}

/// The chunks that regions of one array touch. A region that steps over chunks is counted apart.
fn count(reads: &[(&Node, &Grid, Region)]) -> usize {
    let (mut boxes, mut apart, mut in_boxes) = (Vec::new(), 0usize, 0usize);
    for (_, grid, region) in reads {
        let extent = |(span, chunk): (&Span, &usize)| span.start / chunk..span.last() / chunk + 1;
        let extents: SmallVec<[_; 4]> = region.0.iter().zip(&grid.chunk).map(extent).collect();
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

/// The size of the union of boxes, by a sweep along each axis, unless that uses up the `fuel`.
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
