//! Finds the Zarr array that an edit is to change, and refuses whatever else has its name.

use std::ops::Range;

use arrayd_memory::Memory;
use arrayd_source::{Decoding, Opening};
use arrayd_tensor::{Cancel, Error, Result, bail, error};

use super::document::Document;
use crate::draft::dimensions::{Axes, Lengths};
use crate::mounted::Reader;
use crate::storage::{Occupant, Storage};
use crate::zarr::{METADATA_FILES, Outline};
use crate::{Mounts, name};

/// The metadata of a Zarr array, which need not be one that arrayd can read.
pub struct Existing {
    pub key: String,
    pub zattrs: Document,
    pub zarray: Document,
    pub v3: Document,
}

/// The error for a change to `what`, which is no Zarr array.
pub fn no_zarr_array(what: impl std::fmt::Display) -> Error {
    error!(PermissionDenied, "only Zarr arrays can be changed or deleted, and {what}")
}

/// Refuses a `key` that is a file, lies in one, or is reached through a symbolic link. A link would hide the array's
/// real groups, whose metadata may have to change with it.
pub fn check_way(storage: &Storage, key: &str, cancel: &Cancel) -> Result<()> {
    for above in name::ancestors(key).chain([key]).filter(|above| !above.is_empty()) {
        check_link(storage, above)?;
        if storage.occupant(above, cancel)? == Occupant::File {
            return Err(no_zarr_array(format_args!("{above:?} in its mount is a file")));
        }
    }
    Ok(())
}

pub fn check_link(storage: &Storage, key: &str) -> Result<()> {
    if matches!(storage, Storage::Folder(root) if root.path(key).is_symlink()) {
        bail!(
            PermissionDenied,
            "{key:?} in its mount is a symbolic link; change the array under its real name"
        );
    }
    Ok(())
}

impl Existing {
    /// The array at `key`. `None` if the name may be free.
    pub fn find(storage: &Storage, key: &str, memory: &Memory, cancel: &Cancel) -> Result<Option<Self>> {
        storage.check_root()?;
        name::ancestors(key).chain([key]).try_for_each(|above| check_link(storage, above))?;
        let [zattrs, zarray, v3, zgroup] =
            Document::read(storage, key, [".zattrs", ".zarray", "zarr.json", ".zgroup"], memory, cancel)?;
        let is_group = match &v3.before {
            Some(text) => Outline::parse(text.as_bytes(), memory)?.is_group(),
            None => zgroup.before.is_some() && zarray.before.is_none(),
        };
        if is_group {
            return Err(no_zarr_array("it is a Zarr group"));
        } else if v3.before.is_none() && zarray.before.is_none() {
            return check_way(storage, key, cancel).map(|()| None);
        }
        Ok(Some(Self { key: key.into(), zattrs, zarray, v3 }))
    }

    /// Whether it is in Zarr v2. An array in both versions is refused, since they share its chunks.
    pub fn is_v2(&self) -> Result<bool> {
        if self.v3.before.is_some() && self.zarray.before.is_some() {
            bail!(
                InvalidArgument,
                "it has both a zarr.json and a .zarray, which would no longer agree; remove one"
            );
        }
        Ok(self.v3.before.is_none())
    }

    /// The length of its metadata.
    pub fn text_len(&self) -> usize {
        [&self.zattrs, &self.zarray, &self.v3]
            .iter()
            .filter_map(|document| document.before.as_ref())
            .map(String::len)
            .sum()
    }

    /// The lengths that it gives its dimensions.
    pub fn lengths(&self) -> Lengths {
        let [array, attrs] = match &self.v3.before {
            Some(_) => [&self.v3, &self.v3],
            None => [&self.zarray, &self.zattrs],
        };
        let [array, attrs] =
            [array, attrs].map(|document| document.before.as_deref().unwrap_or_default().as_bytes());
        Axes::lengths(&self.key, array, attrs).unwrap_or_default()
    }

    /// The documents that have been changed, with the one that makes the folder an array last.
    pub fn into_changed(self) -> Vec<Document> {
        [self.zattrs, self.zarray, self.v3].into_iter().filter(Document::is_changed).collect()
    }

    /// Refuses to remove an array's folder if it is the mount, or if it holds more than the array.
    pub fn check_removable(&self, storage: &Storage, memory: &Memory, cancel: &Cancel) -> Result<()> {
        if self.key.is_empty() {
            bail!(
                PermissionDenied,
                "it is the mount itself, which can be appended to but not replaced or deleted"
            );
        }
        let is_chunk = |name: &str| {
            let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
            name == "c" || name.strip_prefix("c.").unwrap_or(name).split('.').all(is_number)
        };
        // zarr-python leaves a `.partial` file when it is interrupted.
        let is_own = |name: &str| {
            is_chunk(name)
                || METADATA_FILES.contains(&name)
                || name.starts_with('.')
                || name.ends_with(".partial")
        };
        let found = storage.entries(&self.key, "", "", memory, cancel)?;
        match found.entries.iter().find(|entry| !is_own(&entry.name)) {
            Some(entry) => {
                Err(no_zarr_array(format_args!("its folder also holds {:?}", name::printable(&entry.name))))
            }
            None => Ok(()),
        }
    }
}

/// Fails unless the array called `name`, which exists, has the version `wanted`. Of a dated version it looks at the
/// files with these `numbers`.
pub fn check_version(
    mounts: &Mounts,
    name: &str,
    wanted: Option<u64>,
    numbers: Range<usize>,
    memory: &Memory,
    cancel: &Cancel,
) -> Result<()> {
    match wanted {
        None => Ok(()),
        Some(0) => bail!(Conflict, "expected no array, but there is one"),
        Some(_) => {
            let undecoded = Opening { join: None, decoding: Decoding::Nothing };
            match mounts.open(name, &undecoded, wanted, memory, cancel)?.reader {
                Reader::Zarr(zarr) => zarr.check_pinned(numbers, cancel),
                _ => Err(no_zarr_array("its name is that of a file")),
            }
        }
    }
}
