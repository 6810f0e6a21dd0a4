//! Sizes as people read them.

use std::fmt;

/// Prints a number of bytes for people: `12 bytes`, `256 MiB`, `2.98 GiB`.
pub struct ByteCount(pub usize);

impl fmt::Display for ByteCount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = self.0.max(1).ilog2() as usize / 10;
        let amount = self.0 as f64 / (1u64 << (10 * power)) as f64;
        let unit = ["bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power];
        write!(f, "{} {unit}", (amount * 100.0).round() / 100.0)
    }
}
