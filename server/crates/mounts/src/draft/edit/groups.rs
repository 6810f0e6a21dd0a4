//! The groups above the arrays that a request edits, whose consolidated metadata must change with those.

use std::collections::{BTreeMap, HashMap};

use arrayd_memory::Memory;
use arrayd_tensor::{Cancel, Result};

use super::document::Document;
use crate::draft::record::RequestId;
use crate::name;
use crate::storage::Storage;
use crate::zarr::{Members, Outline};

/// Folders by their keys, with the metadata that they have as groups.
#[derive(Default)]
pub struct Groups(BTreeMap<String, Group>);

#[derive(Clone)]
struct Group {
    zattrs: Document,
    zmetadata: Document,
    zgroup: Document,
    v3: Document,
    is_v3: bool,
    is_v3_consolidated: bool,
    is_removed: bool,
}

impl Groups {
    /// Reads the folders above `key`.
    pub fn read_above(
        &mut self,
        storage: &Storage,
        key: &str,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<()> {
        let mut above = name::ancestors(key).filter(|_| !key.is_empty());
        above.try_for_each(|folder| self.read(storage, folder, memory, cancel).map(drop))
    }

    fn read(&mut self, storage: &Storage, key: &str, memory: &Memory, cancel: &Cancel) -> Result<&mut Group> {
        if !self.0.contains_key(key) {
            let [zattrs, zmetadata, zgroup, v3] = Document::read(
                storage,
                key,
                [".zattrs", ".zmetadata", ".zgroup", "zarr.json"],
                memory,
                cancel,
            )?;
            let outline =
                v3.before.as_ref().map(|text| Outline::parse(text.as_bytes(), memory)).transpose()?;
            let outline = outline.filter(Outline::is_group);
            let (is_v3, is_v3_consolidated) =
                (outline.is_some(), outline.is_some_and(|v3| v3.is_consolidated()));
            let group = Group { zattrs, zmetadata, zgroup, v3, is_v3, is_v3_consolidated, is_removed: false };
            self.0.insert(key.into(), group);
        }
        Ok(self.0.get_mut(key).expect("it has just been entered"))
    }

    /// The key of the outermost group above `key` that has consolidated metadata.
    pub fn consolidated_above<'a>(&self, key: &'a str) -> Option<&'a str> {
        let is_consolidated = |group: &Group| group.is_v3_consolidated || group.zmetadata.before.is_some();
        name::ancestors(key).find(|&folder| self.0.get(folder).is_some_and(is_consolidated))
    }

    /// Whether the array at `key` is a member of a group in its own version of Zarr.
    pub fn has_member(&self, key: &str, is_v2: bool) -> bool {
        let group = self.0.get(name::parent(key).0).filter(|_| !key.is_empty());
        group.is_some_and(|group| if is_v2 { group.zgroup.before.is_some() } else { group.is_v3 })
    }

    /// Has the group at `key` removed.
    pub fn remove(&mut self, storage: &Storage, key: &str, memory: &Memory, cancel: &Cancel) -> Result<()> {
        self.read_above(storage, key, memory, cancel)?;
        let group = self.read(storage, key, memory, cancel)?;
        group.is_removed = true;
        for document in [&mut group.zattrs, &mut group.zmetadata, &mut group.zgroup, &mut group.v3] {
            document.after = None;
        }
        Ok(())
    }

    /// The documents of groups that change if those of `arrays` do, from the deepest group up.
    pub fn changed(&self, arrays: &[&Document], id: RequestId) -> Result<Vec<Document>> {
        let mut changed = Vec::new();
        for (key, mut group) in self.0.iter().rev().map(|(key, group)| (key, group.clone())) {
            let below = || {
                let start = name::join(key, "");
                let documents = arrays.iter().copied().chain(&changed);
                documents.filter_map(move |document| Some((document.key.strip_prefix(&start)?, document)))
            };
            if group.is_v3_consolidated && !group.is_removed {
                let entries =
                    below().filter_map(|(path, document)| Some((path.strip_suffix("/zarr.json")?, document)));
                // The entry of a group does not repeat that group's own consolidated metadata.
                let is_entry = |(_, document): &(_, &Document)| {
                    document.after.is_none() || !self.0.contains_key(name::parent(&document.key).0)
                };
                update(
                    &mut group.v3,
                    &["consolidated_metadata", "metadata"],
                    entries.filter(is_entry).collect(),
                    id,
                )?;
            }
            if !group.is_removed {
                update(&mut group.zmetadata, &["metadata"], below().collect(), id)?;
            }
            let documents = [group.zattrs, group.zmetadata, group.zgroup, group.v3];
            changed.extend(documents.into_iter().filter(Document::is_changed));
        }
        Ok(changed)
    }
}

/// Changes the `entries` of the object at `path` in a document of consolidated metadata. An array that has no entry gets
/// none.
fn update(
    document: &mut Document,
    path: &[&str],
    mut entries: HashMap<&str, &Document>,
    id: RequestId,
) -> Result<()> {
    let Some(text) = &document.before else { return Ok(()) };
    let mut is_changed = false;
    let text = Members::change(text, path, |members| {
        let mut arrays = Vec::new();
        members.0.retain_mut(|(entry, text)| {
            let Some(Document { after, .. }) = entries.remove(entry.as_str()) else { return true };
            arrays.extend(entry.strip_suffix(".zarray").map(String::from));
            is_changed = true;
            after.as_ref().map(|after| *text = after.trim_end().to_owned().into()).is_some()
        });
        for entry in arrays.iter().map(|array| format!("{array}.zattrs")) {
            if let Some(Document { after: Some(after), .. }) = entries.remove(entry.as_str()) {
                members.0.push((entry, after.trim_end().to_owned().into()));
            }
        }
    });
    let text =
        text.map_err(|error| error.about(format_args!("the consolidated metadata in {:?}", document.key)))?;
    if is_changed { document.set(&text, id) } else { Ok(()) }
}
