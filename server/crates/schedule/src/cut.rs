//! Where an axis is cut into tiles.

use std::ops::{Range, RangeInclusive};

/// Equal tiles along the outermost long axis of a region, so that each is contiguous in the output. The last few may
/// be shorter. There may be billions, so only those are listed.
#[derive(Clone, Debug)]
pub struct Cut {
    /// The axis.
    pub axis: usize,
    /// The length of the equal tiles along it.
    pub rows: usize,
    /// Their number.
    pub(crate) equal: usize,
    /// Where each of the other tiles ends.
    ends: Vec<usize>,
}

impl Cut {
    /// Cuts `len` positions into at least two tiles for `threads`. Each is a multiple of the least of `rows`.
    ///
    /// With 64 positions, `1..=8` rows and two threads, the tiles have 8, 8, 8, 8, 8, 6, 4, 3, 2, 2, and then 1.
    pub(crate) fn new(axis: usize, len: usize, rows: RangeInclusive<usize>, threads: usize) -> Self {
        let least = (*rows.start()).clamp(1, len.div_ceil(2));
        let next = |left: usize| ((left / (2 * threads)).min(*rows.end()) / least).max(1) * least;
        let rows = next(len);
        let equal = if rows == least { len / rows } else { (len - 2 * threads * rows) / rows + 1 };
        let ends = std::iter::successors(Some(equal * rows), |&end| {
            (end < len).then(|| len.min(end + next(len - end)))
        });
        Self { axis, rows, equal, ends: ends.skip(1).collect() }
    }

    /// Tiles of any lengths, which end at `ends`. There is at least one.
    pub(crate) fn at(axis: usize, mut ends: Vec<usize>) -> Self {
        Self { axis, rows: ends.remove(0), equal: 1, ends }
    }

    /// The number of tiles.
    pub fn count(&self) -> usize {
        self.equal + self.ends.len()
    }

    /// The indices along the axis of the tile with this number.
    pub fn range(&self, tile: usize) -> Range<usize> {
        let start = |tile: usize| {
            if tile <= self.equal { tile * self.rows } else { self.ends[tile - self.equal - 1] }
        };
        start(tile)..start(tile + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tiles_follow_one_another_and_never_grow() {
        for (len, threads) in (2..200).flat_map(|len| [1, 2, 7].map(|threads| (len, threads))) {
            for rows in [1..=1, 1..=8, 3..=3, 3..=40, 500..=500] {
                let cut = Cut::new(0, len, rows, threads);
                let tiles: Vec<_> = (0..cut.count()).map(|tile| cut.range(tile)).collect();
                assert!(tiles.len() >= 2 && tiles[0].start == 0 && tiles[tiles.len() - 1].end == len);
                assert!(
                    tiles
                        .windows(2)
                        .all(|pair| pair[0].end == pair[1].start
                            && (1..=pair[0].len()).contains(&pair[1].len()))
                );
            }
        }
    }
}
