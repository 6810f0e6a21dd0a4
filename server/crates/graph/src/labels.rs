//! Finds the rows that belong to some groups, so that a part of a grouped reduction reads only what it needs.

use std::cmp::Reverse;
use std::ops::Range;

use arrayd_tensor::Buffer;

use crate::node::Node;

/// The most blocks that the labels are summarised in.
const MOST_BLOCKS: usize = 4096;

/// A block is searched if it has at most this many labels. A longer one is taken whole, which bounds a search's time.
const LONGEST_SEARCHED: usize = 256;

/// The most runs that are kept apart. Each has stages of its own in a plan.
const MOST_RUNS: usize = 256;

/// Rows in memory are worth skipping if they have this many elements together.
const LEAST_SKIPPED: usize = 1 << 16;

/// The `int64` label of each row, with the range of those that are not negative in each block of rows.
#[derive(Debug)]
pub(crate) struct Labels {
    labels: Buffer,
    block: usize,
    ranges: Vec<Range<usize>>,
}

impl Labels {
    /// The most memory that a summary takes.
    pub fn summary_bytes(len: usize) -> usize {
        len.min(MOST_BLOCKS) * size_of::<Range<usize>>()
    }

    /// From a buffer that holds just the labels, of which there is at least one.
    pub fn new(labels: Buffer) -> Self {
        let all: &[i64] = bytemuck::cast_slice(&labels);
        let block = all.len().div_ceil(MOST_BLOCKS);
        let range = |block: &[i64]| {
            let groups = || block.iter().filter_map(|&label| usize::try_from(label).ok());
            groups().min().unwrap_or(0)..groups().max().map_or(0, |last| last + 1)
        };
        let ranges = all.chunks(block).map(range).collect();
        Self { labels, block, ranges }
    }

    /// Ranges within `rows` along `axis` of `x` that hold all the members of `groups` there. They are apart where a
    /// chunk, or much of an array in memory, lies unused between them.
    pub fn runs(&self, x: &Node, axis: usize, rows: Range<usize>, groups: Range<usize>) -> Vec<Range<usize>> {
        let boundaries = x.boundaries(axis).filter(|boundaries| !boundaries.is_partial);
        let least_gap = if x.reads_chunks() { 1 } else { LEAST_SKIPPED.div_ceil(x.size() / x.shape()[axis]) };
        let skips = |end: usize, start: usize| {
            start - end >= least_gap && boundaries.is_none_or(|known| known.end(end - 1) < known.start(start))
        };
        let mut runs = Vec::<Range<usize>>::new();
        let mut add = |members: Range<usize>| {
            match runs.last_mut() {
                Some(last) if !skips(last.end, members.start) => last.end = members.end,
                _ => runs.push(members),
            }
            if runs.len() > 2 * MOST_RUNS {
                join_nearest(&mut runs);
            }
        };

        let labels: &[i64] = bytemuck::cast_slice(&self.labels);
        let is_member =
            |&row: &usize| usize::try_from(labels[row]).is_ok_and(|group| groups.contains(&group));
        for number in rows.start / self.block..rows.end.div_ceil(self.block) {
            let held = &self.ranges[number];
            if held.end <= groups.start || groups.end <= held.start {
                continue;
            }
            let block = rows.start.max(number * self.block)..rows.end.min((number + 1) * self.block);
            if self.block > LONGEST_SEARCHED {
                add(block);
            } else {
                block.filter(is_member).for_each(|row| add(row..row + 1));
            }
        }
        join_nearest(&mut runs);
        runs
    }
}

/// Closes the narrowest gaps between `runs`, until [`MOST_RUNS`] are left.
fn join_nearest(runs: &mut Vec<Range<usize>>) {
    if runs.len() <= MOST_RUNS {
        return;
    }
    let mut edges: Vec<usize> = (1..runs.len()).collect();
    edges.select_nth_unstable_by_key(MOST_RUNS - 1, |&at| Reverse(runs[at].start - runs[at - 1].end));
    edges.truncate(MOST_RUNS - 1);
    edges.extend([0, runs.len()]);
    edges.sort_unstable();
    *runs = edges.windows(2).map(|pair| runs[pair[0]].start..runs[pair[1] - 1].end).collect();
}
