//! Reads the elements of a snapshot, and compares them with those in a backup.

use arrayd_memory::Memory;
use arrayd_store::Snapshot;
use arrayd_tensor::{Cancel, Result};
use bytes::Bytes;

use super::reader::FileReader;
use crate::tasks::bulk;

/// The next of the `blocks` of `array`. While it is read from a disk, another thread serves this one's other requests.
pub fn next_block(
    array: &Snapshot,
    blocks: &mut impl Iterator<Item = Result<Bytes>>,
) -> Result<Option<Bytes>> {
    bulk(if array.metadata.durable { usize::MAX } else { 0 }, || blocks.next()).transpose()
}

/// Whether the rest of `file` is the elements of `array`, bit for bit. It reads only up to the first difference.
pub async fn has_elements(file: &mut FileReader<'_, '_>, array: &Snapshot, memory: &Memory) -> Result<bool> {
    let cancel = Cancel::default();
    let mut blocks = array.blocks(memory, &cancel);
    while let Some(mut block) = next_block(array, &mut blocks)? {
        while !block.is_empty() {
            match file.next(block.len()).await? {
                Some(bytes) if bytes == block.split_to(bytes.len()) => {}
                _ => return Ok(false),
            }
        }
    }
    Ok(file.remaining() == 0)
}
