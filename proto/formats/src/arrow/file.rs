//! Reads the IPC file format, which Feather is too.
//!
//! The footer is the only guide. What lies before it should be a stream, but writers variously pad
//! its start, leave out the framing of its schema, or do not mark its end.

use arrayd_tensor::{Allocator, Result, bail};
use arrow_ipc::Block;

use super::batch::TableReader;
use super::message::{MARKER, read_footer, read_message};
use super::{damaged, unsigned};
use crate::Decoded;

pub const FILE_MAGIC: &[u8] = b"ARROW1";

pub fn read_file(file: &[u8], memory: &Allocator) -> Result<Decoded> {
    let Some((rest, footer_len)) = file.strip_suffix(FILE_MAGIC).and_then(<[u8]>::split_last_chunk) else {
        bail!(
            InvalidArgument,
            "the Arrow file does not end in a footer: it is cut short, or bytes follow it"
        );
    };
    let footer_len = unsigned(i32::from_le_bytes(*footer_len), "the length of the footer")?;
    let start =
        rest.len().checked_sub(footer_len).ok_or_else(|| damaged("the footer is longer than the file"))?;
    let (messages, footer) = rest.split_at(start);
    let footer = read_footer(footer)?;
    let schema = footer.schema().ok_or_else(|| damaged("the footer has no schema"))?;
    let mut reader = TableReader::new(schema, Some(messages.len()), None, memory)?;
    reader.table.held = file.len();

    // Dictionaries apply to every batch, wherever they lie. Those of a pandas index are not needed.
    let dictionaries = footer.dictionaries().filter(|_| !reader.table.columns.dictionaries.is_empty());
    let dictionaries_end = read_blocks(dictionaries.unwrap_or_default(), messages, &mut reader, memory)?;
    let batches_end = read_blocks(footer.recordBatches().unwrap_or_default(), messages, &mut reader, memory)?;
    // Of two files joined together, the second's footer would otherwise describe the first's batches.
    let rest = dictionaries_end.max(batches_end).map_or(&[][..], |end| &messages[end..]);
    if rest.strip_prefix(&MARKER).unwrap_or(rest).iter().any(|&byte| byte != 0) {
        return Err(damaged("there is more before the footer than the batches that it lists"));
    }
    reader.table.finish(true)
}

/// Reads the batches that `blocks` locate in `messages`, and returns where the last one ends.
fn read_blocks<'a>(
    blocks: impl IntoIterator<Item = &'a Block>,
    messages: &[u8],
    reader: &mut TableReader,
    memory: &Allocator,
) -> Result<Option<usize>> {
    let mut last_end = None;
    for block in blocks {
        let offset = unsigned(block.offset(), "the offset of a batch")?;
        let metadata_len = unsigned(block.metaDataLength(), "the length of a message")?;
        let body_len = unsigned(block.bodyLength(), "the length of a body")?;
        let (framed, mut body) = (messages.get(offset..))
            .and_then(|rest| rest.get(..metadata_len + body_len))
            .ok_or_else(|| damaged("a batch lies outside the file"))?
            .split_at(metadata_len);
        if last_end.replace(offset + metadata_len + body_len).is_some_and(|end| offset < end) {
            return Err(damaged("its batches overlap, or are out of order"));
        }
        let metadata = framed.strip_prefix(&MARKER).unwrap_or(framed).get(4..).unwrap_or_default();
        let mut spare = Vec::new();
        let mut batch = (reader.open(read_message(metadata, &mut spare)?, body_len, memory)?)
            .ok_or_else(|| damaged("the footer points to a message that is not a batch"))?;
        reader.push(&mut batch, &mut body, memory)?;
    }
    Ok(last_end)
}
