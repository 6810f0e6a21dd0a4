//! Decides whether an array may be made under a name, and which groups it needs above it.

use std::sync::Arc;

use arrayd_memory::Memory;
use arrayd_tensor::{Cancel, Error, Result, bail, error};
use bytes::Bytes;

use super::group::{self, GroupAttrs};
use crate::name;
use crate::storage::{Occupant, Storage};
use crate::zarr::{MAX_METADATA, METADATA_FILES, Outline};

/// The place where a new array is to be created.
#[derive(Clone, Debug)]
pub struct Target {
    pub storage: Storage,
    /// The key of the deepest existing folder above the new array.
    pub base: String,
    /// The keys of the folders that are to become groups, from the top down.
    pub groups: Vec<String>,
    /// Whether the new array will be a member of a group.
    pub in_group: bool,
    /// The key of that group and its attributes, if the request gives it any.
    pub labelled_group: Option<(String, Arc<GroupAttrs>)>,
}

pub fn taken() -> Error {
    error!(
        Conflict,
        "the name is taken; only a Zarr array under --mount-edit is replaced, with overwrite=True"
    )
}

impl Target {
    /// The metadata of the one of its new groups that has this `key`.
    pub fn group_document(&self, key: &str) -> Bytes {
        let labelled = self.labelled_group.as_ref().filter(|(labelled, _)| labelled == key);
        labelled.map_or(Bytes::from_static(group::PLAIN), |(_, attrs)| attrs.document())
    }

    pub fn inspect(storage: &Storage, key: &str, cancel: &Cancel) -> Result<Self> {
        storage.check_root()?;
        if matches!(storage.occupant(key, cancel)?, Occupant::File | Occupant::Folder) {
            return Err(taken());
        }
        let mut target = Self {
            storage: storage.clone(),
            base: String::new(),
            groups: Vec::new(),
            in_group: false,
            labelled_group: None,
        };
        let mut exists = true;
        for folder in name::ancestors(key) {
            let occupant = match folder {
                "" => Occupant::Folder,
                _ if exists => storage.occupant(folder, cancel)?,
                _ => Occupant::Nothing,
            };
            exists = occupant != Occupant::Nothing;
            if exists {
                target.base = folder.into();
            }
            if occupant == Occupant::File {
                bail!(Conflict, "{folder:?} in its mount is a file");
            } else if occupant == Occupant::Folder && is_group(storage, folder, cancel)? {
                target.in_group = true;
            } else if target.in_group || !exists || folder.ends_with(".zarr") {
                target.in_group = true;
                target.groups.push(folder.into());
            }
        }
        if let Some(segment) = key.split('/').find(|segment| METADATA_FILES.contains(segment)) {
            bail!(InvalidArgument, "Zarr keeps the name {segment:?} for its metadata");
        }
        if key.ends_with(".npy") || key.ends_with(".npz") {
            bail!(InvalidArgument, "only Zarr is written to a mount, not npy or npz");
        }
        Ok(target)
    }
}

/// Whether `folder` is a Zarr v3 group. Fails if a new array below it would damage another array, or would be
/// hidden from readers.
fn is_group(storage: &Storage, folder: &str, cancel: &Cancel) -> Result<bool> {
    let memory = Memory::unlimited();
    let keys = ["zarr.json", ".zarray", ".zgroup", name::DRAFT].map(|file| name::join(folder, file));
    let [v3, v2_array, v2_group, claim] = storage.read_each(&keys, MAX_METADATA, &memory, cancel)?;
    let outline = v3.map(|v3| Outline::parse(&v3.bytes, &memory)).transpose()?;
    let place =
        if folder.is_empty() { "the root of its mount".into() } else { format!("{folder:?} in its mount") };
    if v2_array.is_some() || claim.is_some() || outline.as_ref().is_some_and(|outline| !outline.is_group()) {
        bail!(Conflict, "it would lie inside another array, at {place}");
    }
    match outline {
        Some(outline) if outline.is_consolidated() => {
            bail!(
                InvalidArgument,
                "{place} is a group with consolidated metadata, which would hide a new array; save it in another group"
            )
        }
        None if v2_group.is_some() => bail!(
            InvalidArgument,
            "{place} is a Zarr v2 group, and only v3 is written; save it in another group"
        ),
        outline => Ok(outline.is_some()),
    }
}

/// Refuses a folder that was to become a group, if it has become something else.
pub fn check_group(storage: &Storage, folder: &str, cancel: &Cancel) -> Result<()> {
    is_group(storage, folder, cancel).map(drop)
}
