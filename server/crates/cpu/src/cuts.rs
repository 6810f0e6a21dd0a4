//! Where an axis is cut into tiles.

use std::ops::Range;

use arrayd_graph::{Kernel, Plan};
use arrayd_kernels::scan;

use crate::straight;

/// The work per stage that tiles are cut to: half of a small L2 cache.
pub(crate) const TILE: usize = 256 << 10;

/// The largest tile of a [straight] plan.
const STRAIGHT_TILE: usize = 16 * TILE;

/// The rows of each tile. They are made as they are needed, since there may be one for every element.
#[derive(Clone)]
pub(crate) struct Cuts {
    rest: Range<usize>,
    /// Each but the last is a multiple of `unit`, and if it can be, a `share`th of the rest and at most `most`.
    unit: usize,
    share: usize,
    most: usize,
}

impl Iterator for Cuts {
    type Item = Range<usize>;

    fn next(&mut self) -> Option<Range<usize>> {
        let Self { rest, unit, share, most } = self;
        let (start, rows) = (rest.start, ((rest.len() / *share).min(*most) / *unit).max(1) * *unit);
        rest.start += rows.min(rest.len());
        (rest.start > start).then_some(start..rest.start)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let count =
            if self.most <= self.unit { self.rest.len().div_ceil(self.unit) } else { self.clone().count() };
        (count, Some(count))
    }
}

impl ExactSizeIterator for Cuts {}

/// The tiles along `axis`. Those of a straight plan begin large, to be planned seldom, and shrink, so that the
/// `threads` end together.
pub(crate) fn of(plan: &Plan<'_>, axis: usize, is_straight: bool, threads: usize) -> Cuts {
    let (len, work) = (plan.last().region.0[axis].len, plan.peak_work());
    let rows = rows_per_tile(len, work, TILE);
    let (unit, most) = match plan.last().kernel {
        _ if is_straight => {
            // A tile that is still heavy is cut again, so one must never be the whole.
            let least = straight::least_rows(plan.last(), axis).min(len / threads.max(2));
            (rows.max(least), rows_per_tile(len, work, STRAIGHT_TILE))
        }
        Kernel::Scan { .. } if rows > scan::LINES => (rows / scan::LINES * scan::LINES, 0),
        _ => (rows, 0),
    };
    Cuts { rest: 0..len, unit, share: 2 * threads, most }
}

/// The rows of each tile, when `work` over `len` rows is cut into tiles of about `tile`.
pub(crate) fn rows_per_tile(len: usize, work: usize, tile: usize) -> usize {
    len.div_ceil(work.div_ceil(tile).min(len))
}
