//! The format of an array's file: Arrow IPC with checksums.
//!
//! The footer holds a CRC-32 for each MiB that lies before it, and the catalogue one for the footer.
//! So every byte is covered, a file cannot pass for another, and any range can be checked by itself
//! however long the rows are. Every batch but the last has as many elements as the first.

use serde::{Deserialize, Serialize};

/// The key of the checksums in the footer's metadata: eight hexadecimal digits for each block.
pub(super) const CHECKSUMS_KEY: &str = "arrayd:crc32";
pub(super) const BLOCK: usize = 1 << 20;

/// The place and the checksum of a file's footer, by which the catalogue recognises the file.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub(super) struct Footer {
    pub offset: usize,
    pub len: usize,
    pub crc32: u32,
}
