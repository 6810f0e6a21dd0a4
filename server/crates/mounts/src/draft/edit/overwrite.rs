//! Works out how an array is replaced by a new one, in the same version of Zarr.

use arrayd_memory::Memory;
use arrayd_tensor::{Cancel, Result};
use serde_json::Value;

use super::edits::Edits;
use super::existing::{Existing, check_version};
use super::journal::{Edit, Kind, NewFiles};
use crate::Mounts;
use crate::draft::NewArray;
use crate::zarr::{Keys, Metadata, parse_json};

/// Adds the edit that puts `array` in the place of the `existing` one, and gives its number and the new metadata.
/// `position` is the array's place in the record.
pub fn overwrite(
    edits: &mut Edits,
    mounts: &Mounts,
    (position, array): (usize, &NewArray),
    mut existing: Existing,
    memory: &Memory,
    cancel: &Cancel,
) -> Result<(usize, Metadata)> {
    let is_v2 = existing.is_v2()?;
    existing.check_removable(&edits.storage, memory, cancel)?;
    check_version(mounts, &array.name, array.if_version, 0..usize::MAX, memory, cancel)?;
    let in_group = edits.groups.has_member(&existing.key, is_v2);
    let (metadata, replacing) = if is_v2 {
        let ([zarray, zattrs], metadata) = array.documents_v2(in_group)?;
        existing.zarray.set(&zarray, edits.id)?;
        existing.zattrs.set(&zattrs, edits.id)?;
        let count = metadata.files().count();
        (metadata, 0..count)
    } else {
        let keys =
            if edits.storage.is_remote() { other_keys(&existing, array, memory)? } else { Keys::USUAL };
        let (text, metadata) = array.document(in_group, keys)?;
        existing.v3.set(&String::from_utf8_lossy(&text), edits.id)?;
        (metadata, 0..0)
    };
    let (key, files) = (existing.key.clone(), NewFiles::new(&metadata.files(), replacing));
    Ok((
        edits.add(Edit { position, key, kind: Kind::Overwrite, documents: existing.into_changed(), files }),
        metadata,
    ))
}

/// A spelling of keys in which the new chunks can lie beside the old ones: `c.0.1` beside `c/0/1`, and the other way round.
fn other_keys(existing: &Existing, array: &NewArray, memory: &Memory) -> Result<Keys> {
    let text = existing.v3.before.as_deref().unwrap_or_default();
    let _parsed = memory.charge(32 * text.len())?;
    let old: Value = parse_json(text.as_bytes(), "zarr.json")?;
    let encoding = &old["chunk_key_encoding"];
    let has_axes = old["shape"].as_array().is_some_and(|shape| !shape.is_empty());
    Ok(if encoding["name"] == "v2" || encoding == "v2" {
        Keys::USUAL
    } else if array.grid.shape.is_empty() {
        Keys { prefixed: false, separator: Some('.') }
    } else if has_axes && encoding["configuration"]["separator"] == "." {
        Keys::USUAL
    } else {
        Keys { prefixed: true, separator: Some('.') }
    })
}
