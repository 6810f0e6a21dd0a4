//! The metadata of the groups that are made for new arrays.

use arrayd_memory::Memory;
use arrayd_tensor::{ByteCount, Cancel, Result, bail, error};
use bytes::Bytes;
use serde_json::{Map, Value};

use crate::storage::Storage;
use crate::zarr::{MAX_METADATA, group_attrs};

/// Other writers format their metadata differently, so clean-up knows by these bytes that arrayd made a group: they are
/// all of one without attributes, and the start of one with some.
pub const PLAIN: &[u8] = br#"{"zarr_format": 3, "node_type": "group", "attributes": {}}"#;
const BEFORE_ATTRS: &str = "{\"zarr_format\": 3, \"node_type\": \"group\",\n\t\"attributes\": ";

/// Whether arrayd wrote this `zarr.json` of a group.
pub fn is_own(document: &[u8]) -> bool {
    document == PLAIN || document.starts_with(BEFORE_ATTRS.as_bytes())
}

/// The attributes that a save gives the group of its array.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupAttrs(Value);

impl GroupAttrs {
    pub fn parse(text: &str) -> Result<Self> {
        if text.len() + PLAIN.len() > MAX_METADATA / 2 {
            bail!(TooLarge, "group_attrs is past the limit of {}", ByteCount(MAX_METADATA / 2));
        }
        let attrs: Map<_, _> = serde_json::from_str(text).map_err(|cause| {
            error!(InvalidArgument, "group_attrs must be a JSON object, or the text of one: {cause}")
        })?;
        Ok(Self(attrs.into()))
    }

    pub fn document(&self) -> Bytes {
        format!("{BEFORE_ATTRS}{}}}\n", self.0).into()
    }

    /// Refuses them unless the existing group at `key` has just these.
    pub fn check(&self, storage: &Storage, key: &str, memory: &Memory, cancel: &Cancel) -> Result<()> {
        if serde_json::from_str::<Value>(&group_attrs(storage, key, memory, cancel)?.0).ok().as_ref()
            != Some(&self.0)
        {
            bail!(
                Conflict,
                "its group exists with other attributes than group_attrs, which a save does not replace"
            );
        }
        Ok(())
    }
}
