//! The order in which a grouped reduction goes through its input.
//!
//! The rows of a group are added in turn, so threads cannot share them. Each thread takes a strip of columns instead,
//! and goes down it a window at a time.

use std::ops::Range;

use arrayd_graph::{Node, Region};

use crate::step::Limits;

/// The rows in one chunk are a window of their own if they have this many elements, so that they are read in place.
const LARGE_CHUNK: usize = 16 << 10;

/// How one region of a grouped reduction is computed.
#[derive(Clone, Debug)]
pub struct Strips {
    /// The ranges of rows that are gone through.
    pub runs: Vec<Range<usize>>,
    /// The number of strips, each of which has a thread.
    pub count: usize,
    /// The most elements of a window.
    pub window: usize,
    /// What the schedule of a window may use.
    pub limits: Limits,
}

impl Strips {
    /// The axis along which the words in `region` are cut into strips, if they are grouped along `axis`.
    pub(crate) fn cut_axis(region: &Region, axis: usize) -> Option<usize> {
        (0..region.0.len() - 1).find(|&other| other != axis && region.0[other].len > 1)
    }

    /// The region of the input that the strip with this `number` has in one `run` of rows along `axis`.
    pub fn input(&self, region: &Region, axis: usize, number: usize, run: Range<usize>) -> Region {
        let mut strip = region.with(axis, run.into());
        strip.0.pop();
        let Some(across) = Self::cut_axis(region, axis) else { return strip };
        let len = strip.0[across].len;
        let edge = |number: usize| len / self.count * number + number.min(len % self.count);
        strip.part(across, edge(number)..edge(number + 1))
    }

    /// The window that continues the region `input` of `x` in C order, from the element at `position`.
    pub fn window(&self, x: &Node, input: &Region, position: usize) -> Region {
        let indices = Region::run(&input.shape(), position, self.window);
        let spans = input.0.iter().zip(&indices.0).map(|(span, at)| span.part(at.start..at.last() + 1));
        let window = Region(spans.collect());
        let Some(axis) = window.outer_axis() else { return window };
        let (span, row) = (window.0[axis], window.size() / window.0[axis].len);
        match x.boundaries(axis).filter(|known| known.chunk_len().saturating_mul(row) >= LARGE_CHUNK) {
            Some(known) => window.part(axis, 0..span.count_below(known.end(span.start))),
            None => window,
        }
    }
}
