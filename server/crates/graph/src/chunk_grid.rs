//! Where the chunk boundaries of arrays in storage lie in the values that are computed from them.
//!
//! This is an estimate, which guides where regions are cut and in which order axes are reduced. The chunks that a
//! region really needs are found by planning it.

/// The chunk boundaries along one axis: position `i` lies in chunk `(phase + i * step) / period`.
///
/// An array in chunks of 100 has period 100, step 1 and phase 0. Its slice `[30::2]` has step 2 and phase 30.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Boundaries {
    period: usize,
    step: usize,
    phase: usize,
    /// Whether there are further boundaries between these, as along the merged axis of a flattened grid of chunks.
    pub(crate) is_partial: bool,
}

impl Boundaries {
    /// Those of an axis that is stored in chunks of `len`.
    pub(crate) fn every(len: usize) -> Self {
        Self { period: len, step: 1, phase: 0, is_partial: false }
    }

    /// About how many positions lie in one chunk.
    pub fn chunk_len(self) -> usize {
        self.period.div_ceil(self.step)
    }

    /// The first position of the chunk that holds `position`.
    pub fn start(self, position: usize) -> usize {
        position.saturating_sub(self.offset(position) / self.step)
    }

    /// The first position of the chunk after the one that holds `position`.
    pub fn end(self, position: usize) -> usize {
        position.saturating_add((self.period - self.offset(position)).div_ceil(self.step))
    }

    /// How far into its chunk `position` lies, counted in stored elements.
    fn offset(self, position: usize) -> usize {
        ((self.phase as u128 + position as u128 * self.step as u128) % self.period as u128) as usize
    }

    /// The boundaries of the slice whose position `i` is `start + i * step`.
    pub(crate) fn sliced(self, start: usize, step: isize) -> Self {
        let phase = if step < 0 { self.period - 1 - self.offset(start) } else { self.offset(start) };
        Self { step: self.step.saturating_mul(step.unsigned_abs()), phase, ..self }
    }

    /// The boundaries once `count` positions are put before the first.
    pub(crate) fn shifted(self, count: usize) -> Self {
        let back = Self { phase: 0, ..self }.offset(count);
        let phase = if back <= self.phase { self.phase - back } else { self.period - (back - self.phase) };
        Self { phase, ..self }
    }

    /// The boundaries once each position has become `count` of them, as when inner axes are merged into this one.
    pub(crate) fn stretched(self, count: usize) -> Option<Self> {
        let period = self.chunk_len().checked_mul(count)?;
        Some(Self { period, step: 1, phase: self.phase / self.step * count, ..self })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_boundaries_of_a_slice_lie_where_its_elements_change_chunk() {
        for (start, step) in [(0, 1), (3, 1), (5, 3), (2, 9), (400, -1), (398, -4)] {
            let chunk = |position: usize| (start as isize + position as isize * step) / 7;
            let sliced = Boundaries::every(7).sliced(start, step);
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
