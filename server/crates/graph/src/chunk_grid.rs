//! Where the chunk boundaries of arrays in storage lie in the values that are computed from them.
//!
//! This is an estimate, which guides where regions are cut and in which order axes are reduced. The chunks that a
//! region really needs are found by planning it.

use std::sync::Arc;

use arrayd_source::Grid;

/// The chunk boundaries along one axis: position `i` lies in chunk `(phase + i * step) / period`.
///
/// An array in chunks of 100 has period 100, step 1 and phase 0. Its slice `[30::2]` has step 2 and phase 30.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Boundaries {
    period: usize,
    step: usize,
    phase: usize,
    /// Whether there are further boundaries between these, as along the merged axis of a flattened grid of chunks.
    pub(crate) is_partial: bool,
    /// Where they lie if the chunks differ in length. The period is then that of the longest.
    uneven: Option<Arc<Uneven>>,
}

/// Position `i` is element `origin + i * step` of an axis whose chunks start at `edges`.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Uneven {
    edges: Arc<[usize]>,
    origin: i128,
    step: i128,
}

impl Uneven {
    /// The first position of the chunk that holds `position`, and that of the next. What lies before the stored
    /// axis, or after it, counts as one chunk.
    fn around(&self, position: usize) -> [usize; 2] {
        let stored = self.origin.saturating_add((position as i128).saturating_mul(self.step));
        let after = self.edges.partition_point(|&edge| edge as i128 <= stored);
        let [low, high] = [after.checked_sub(1), Some(after)].map(|at| Some(*self.edges.get(at?)? as i128));
        let size = self.step.abs();
        let first_past = |edge: i128| {
            let distance = if self.step > 0 { edge - self.origin } else { self.origin - edge + 1 };
            (distance + size - 1).div_euclid(size).clamp(0, usize::MAX as i128) as usize
        };
        let [entered, left] = if self.step > 0 { [low, high] } else { [high, low] };
        [entered.map_or(0, first_past), left.map_or(usize::MAX, first_past)]
    }

    /// The same axis, where position 0 is the present position `start` and the step is `step` present ones.
    fn moved(&self, start: i128, step: isize) -> Option<Arc<Self>> {
        let bounded = |number: i128| (number.unsigned_abs() < 1 << 100).then_some(number);
        let origin = bounded(self.origin.checked_add(start.checked_mul(self.step)?)?)?;
        let step = bounded(self.step.checked_mul(step as i128)?)?;
        Some(Arc::new(Self { edges: self.edges.clone(), origin, step }))
    }
}

impl Boundaries {
    /// Those of an axis of an array in storage.
    pub(crate) fn of(grid: &Grid, axis: usize) -> Self {
        let uneven =
            grid.edges(axis).map(|edges| Arc::new(Uneven { edges: edges.clone(), origin: 0, step: 1 }));
        Self { period: grid.chunk[axis], step: 1, phase: 0, is_partial: false, uneven }
    }

    /// About how many positions lie in one chunk.
    pub fn chunk_len(&self) -> usize {
        self.period.div_ceil(self.step)
    }

    /// The first position of the chunk that holds `position`.
    pub fn start(&self, position: usize) -> usize {
        match &self.uneven {
            Some(uneven) => uneven.around(position)[0],
            None => position.saturating_sub(self.offset(position) / self.step),
        }
    }

    /// The first position of the chunk after the one that holds `position`.
    pub fn end(&self, position: usize) -> usize {
        match &self.uneven {
            Some(uneven) => uneven.around(position)[1],
            None => position.saturating_add((self.period - self.offset(position)).div_ceil(self.step)),
        }
    }

    /// How far into its chunk `position` lies, counted in stored elements.
    fn offset(&self, position: usize) -> usize {
        ((self.phase as u128 + position as u128 * self.step as u128) % self.period as u128) as usize
    }

    /// The boundaries of the slice whose position `i` is `start + i * step`.
    pub(crate) fn sliced(&self, start: usize, step: isize) -> Self {
        let phase = if step < 0 { self.period - 1 - self.offset(start) } else { self.offset(start) };
        let uneven = self.uneven.as_ref().and_then(|uneven| uneven.moved(start as i128, step));
        Self { step: self.step.saturating_mul(step.unsigned_abs()), phase, uneven, ..*self }
    }

    /// The boundaries once `count` positions are put before the first.
    pub(crate) fn shifted(&self, count: usize) -> Self {
        let back = Self { phase: 0, uneven: None, ..*self }.offset(count);
        let phase = if back <= self.phase { self.phase - back } else { self.period - (back - self.phase) };
        let uneven = self.uneven.as_ref().and_then(|uneven| uneven.moved(-(count as i128), 1));
        Self { phase, uneven, ..*self }
    }

    /// The boundaries once each position has become `count` of them, as when inner axes are merged into this one.
    pub(crate) fn stretched(&self, count: usize) -> Option<Self> {
        let period = self.chunk_len().checked_mul(count)?;
        let uneven = self.uneven.clone().filter(|_| count == 1);
        let is_partial = self.is_partial || uneven.is_some() != self.uneven.is_some();
        Some(Self { period, step: 1, phase: self.phase / self.step * count, is_partial, uneven })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_boundaries_of_a_slice_lie_where_its_elements_change_chunk() {
        let even = Grid::regular(arrayd_tensor::DType::Int8, [500][..].into(), [7][..].into());
        let edges = (0..50).flat_map(|at| [10 * at, 10 * at + 1, 10 * at + 4]).chain([500]);
        let grids = [even.clone().cut_at(0, edges.collect()), even];
        let slices = [(0, 1), (3, 1), (5, 3), (2, 9), (400, -1), (398, -4)];
        for (grid, (start, step)) in grids.iter().flat_map(|grid| slices.map(|slice| (grid, slice))) {
            let chunk =
                |position: usize| grid.chunk_at(0, (start as isize + position as isize * step) as usize);
            let sliced = Boundaries::of(grid, 0).sliced(start, step);
            for position in 0..30 {
                let same: Vec<_> = (0..50).filter(|&other| chunk(other) == chunk(position)).collect();
                assert_eq!(
                    (sliced.start(position), sliced.end(position)),
                    (same[0], same[same.len() - 1] + 1)
                );
                assert_eq!(sliced.shifted(11).end(position + 11), sliced.end(position) + 11);
            }
        }
    }
}
