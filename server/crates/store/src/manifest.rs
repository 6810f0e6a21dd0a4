//! One version of a stored array, as a list of segments.
//!
//! Versions share their lists, so that a change costs what it adds however long the array is, and a request keeps the
//! version that it loaded for nothing.

use std::ops::Range;
use std::sync::Arc;

use arrayd_source::{Hyperslab, Span};
use arrayd_tensor::{DType, Result, Shape, Tuple, bail, byte_size};
use rpds::VectorSync;

use crate::block::Block;
use crate::segment::Segment;

/// The segments of an array: runs, which follow one another, and patches, which lie over those in their order.
#[derive(Clone, Debug)]
pub(crate) struct Manifest {
    pub dtype: DType,
    pub shape: Shape,
    /// Whether its segments are on disk. Otherwise they are all in memory.
    pub is_durable: bool,
    /// Manifests of one array with the same generation have the same elements in their runs, as far as both reach.
    pub generation: u64,
    pub runs: VectorSync<Run>,
    pub patches: VectorSync<Patch>,
    /// How many blocks of the oldest patch have been copied into the runs below it.
    pub folded_blocks: usize,
    /// The bytes of all segments.
    held: usize,
    /// The length of the longest footer that any of its files has or had.
    longest_footer: usize,
}

/// Whole rows.
#[derive(Clone, Debug)]
pub(crate) struct Run {
    /// How many of the array's bytes come before it.
    pub start: usize,
    pub segment: Segment,
}

/// The value of a region write.
#[derive(Clone, Debug)]
pub(crate) struct Patch {
    /// The version that it made.
    pub version: u64,
    pub spans: Arc<[Span]>,
    pub segment: Segment,
}

impl Run {
    pub fn bytes(&self) -> Range<usize> {
        self.start..self.start + self.segment.len()
    }
}

impl Patch {
    pub fn shape(&self) -> Shape {
        self.spans.iter().map(|span| span.len).collect()
    }
}

impl Manifest {
    /// An array that has yet to be given its segments.
    pub fn new(dtype: DType, shape: Shape, is_durable: bool, generation: u64) -> Self {
        let (runs, patches) = (VectorSync::new_sync(), VectorSync::new_sync());
        Self {
            dtype,
            shape,
            is_durable,
            generation,
            runs,
            patches,
            folded_blocks: 0,
            held: 0,
            longest_footer: 0,
        }
    }

    /// The same array without its segments.
    pub fn emptied(&self, generation: u64) -> Self {
        Self::new(self.dtype, self.shape.clone(), self.is_durable, generation)
    }

    /// The bytes of its elements.
    pub fn bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.size()
    }

    /// The bytes of one position along the first axis.
    pub fn row_bytes(&self) -> usize {
        self.shape.iter().skip(1).product::<usize>() * self.dtype.size()
    }

    pub fn held(&self) -> usize {
        self.held
    }

    pub fn longest_footer(&self) -> usize {
        self.longest_footer
    }

    pub fn segment_count(&self) -> usize {
        self.runs.len() + self.patches.len()
    }

    pub fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.runs.iter().map(|run| &run.segment).chain(self.patches.iter().map(|patch| &patch.segment))
    }

    /// The segment that is the whole array, if there is one.
    pub fn only_segment(&self) -> Option<&Segment> {
        self.runs.first().filter(|_| self.segment_count() == 1).map(|run| &run.segment)
    }

    /// The rows that these of its `bytes` are.
    pub fn rows(&self, bytes: Range<usize>) -> Block {
        Block::rows(&self.shape, bytes.start / self.row_bytes()..bytes.end / self.row_bytes())
    }

    /// The numbers of the runs that hold any of these `bytes`, of which there is at least one.
    pub fn runs_in(&self, bytes: Range<usize>) -> Range<usize> {
        let starting_before = |edge: usize| {
            let (mut low, mut high) = (0, self.runs.len());
            while low < high {
                let middle = low.midpoint(high);
                if self.runs[middle].start < edge { low = middle + 1 } else { high = middle }
            }
            low
        };
        starting_before(bytes.start + 1) - 1..starting_before(bytes.end)
    }

    /// Adds a run after the last. The shape is left as it is.
    pub fn push_run(&mut self, segment: Segment) {
        self.count(&segment);
        let start = self.runs.last().map_or(0, |run| run.bytes().end);
        self.runs.push_back_mut(Run { start, segment });
    }

    pub fn push_patch(&mut self, patch: Patch) {
        self.count(&patch.segment);
        self.patches.push_back_mut(patch);
    }

    /// Drops the oldest `count` patches, which the runs below them have taken in.
    pub fn drop_patches(&mut self, count: usize) {
        self.held -= self.patches.iter().take(count).map(|patch| patch.segment.len()).sum::<usize>();
        self.patches = self.patches.iter().skip(count).cloned().collect();
    }

    fn count(&mut self, segment: &Segment) {
        self.held += segment.len();
        self.longest_footer = self.longest_footer.max(segment.file().map_or(0, |file| file.footer_len()));
    }

    /// Adds the rows of a value of this `dtype` and `shape`, which `segments` hold.
    pub fn append(
        &mut self,
        name: &str,
        dtype: DType,
        shape: &[usize],
        segments: Vec<Segment>,
    ) -> Result<()> {
        if dtype != self.dtype || shape.is_empty() || shape.get(1..) != self.shape.get(1..) {
            bail!(Conflict, "cannot append {dtype} of shape {}: {}", Tuple(shape), self.described(name));
        }
        let mut longer = self.shape.clone();
        longer[0] = longer[0].saturating_add(shape[0]);
        byte_size(dtype, &longer)?;
        if self.bytes() == 0 {
            *self = self.emptied(self.generation);
        }
        self.shape = longer;
        segments.into_iter().filter(|segment| segment.len() > 0).for_each(|segment| self.push_run(segment));
        Ok(())
    }

    /// Makes `version` by writing to `region` a value of this `dtype`, which `segment` holds unless it is empty.
    pub fn write(
        &mut self,
        name: &str,
        dtype: DType,
        Hyperslab { array, spans }: &Hyperslab,
        segment: Option<Segment>,
        version: u64,
    ) -> Result<()> {
        if dtype != self.dtype || array.get(1..) != self.shape.get(1..) || array.first() > self.shape.first()
        {
            bail!(
                Conflict,
                "the region is one of {dtype} with shape {}: {}",
                Tuple(array),
                self.described(name)
            );
        }
        match segment.filter(|segment| segment.len() > 0) {
            None => {}
            Some(segment) if segment.len() == self.bytes() => {
                *self = self.emptied(version);
                self.push_run(segment);
            }
            Some(segment) => self.push_patch(Patch { version, spans: spans[..].into(), segment }),
        }
        Ok(())
    }

    fn described(&self, name: &str) -> String {
        format!("array {name:?} is now of {} with shape {}", self.dtype, Tuple(&self.shape))
    }
}
