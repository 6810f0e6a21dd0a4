//! Reads the IPC file format, which Feather is too.
//!
//! The footer is the only guide. What lies before it should be a stream, but writers variously pad
//! its start, leave out the framing of its schema, or do not mark its end.

use arrayd_tensor::{Allocator, Result, Tensor, bail};

use super::batch::BatchReader;
use super::message::{MARKER, read_footer, read_message};
use super::table::Table;
use super::{damaged, unsigned};

pub const FILE_MAGIC: &[u8] = b"ARROW1";

pub fn read_file(file: &[u8], memory: &Allocator) -> Result<Tensor> {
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
    let mut table = Table::new(schema, Some(messages.len()), memory)?;
    table.held = file.len();

    let mut last_end = None;
    for block in footer.recordBatches().unwrap_or_default() {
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
        let batch = (read_message(metadata, &mut spare)?.header_as_record_batch())
            .ok_or_else(|| damaged("the footer points to a message that is not a record batch"))?;
        BatchReader::new(batch, body_len, &table, memory)?.push(&mut body, &mut table, memory)?;
    }
    // Of two files joined together, the second's footer would otherwise describe the first's batches.
    let rest = last_end.map_or(&[][..], |end| &messages[end..]);
    if rest.strip_prefix(&MARKER).unwrap_or(rest).iter().any(|&byte| byte != 0) {
        return Err(damaged("there is more before the footer than the batches that it lists"));
    }
    table.finish(true)
}
