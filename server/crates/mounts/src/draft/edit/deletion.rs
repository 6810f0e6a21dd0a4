//! Deletes Zarr arrays, by name or by prefix: all that a request names, or none.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrayd_memory::Memory;
use arrayd_tensor::{Cancel, Result, bail};

use super::document::Document;
use super::edits::Edits;
use super::existing::{Existing, check_link, check_version, check_way, no_zarr_array};
use super::groups::Groups;
use super::journal::{Edit, Kind, NewFiles};
use crate::coordinates::is_lasting;
use crate::draft::record::{Action, Outcome, Plan, PlannedArray};
use crate::draft::recovery::Writer;
use crate::draft::transaction::Transaction;
use crate::finder::{Finder, Found, Place};
use crate::name::{self, about};
use crate::parallel;
use crate::storage::Occupant;
use crate::zarr::{METADATA_FILES, Outline};

/// What a request deletes in a mount.
pub enum Deletion<'a> {
    /// One array, which must have `if_version` if that is given.
    Array {
        /// Its full name.
        name: &'a str,
        /// The version.
        if_version: Option<u64>,
    },
    /// The arrays whose names start with `prefix`, and the groups that lie wholly under it.
    Prefix {
        /// It has a slash after the name of the mount.
        prefix: &'a str,
        /// Whether the caller may change the array with a name, or all whose names start with it. Others are left.
        may_delete: &'a dyn Fn(&str) -> bool,
    },
}

/// The keys of what is to go.
#[derive(Default, PartialEq)]
struct Doomed {
    arrays: BTreeSet<String>,
    groups: BTreeSet<String>,
}

/// Makes a deletion, and gives the names of its arrays. It blocks.
pub fn delete(
    writer: &Arc<Writer>,
    deletion: &Deletion<'_>,
    memory: &Memory,
    cancel: &Cancel,
) -> Result<Vec<String>> {
    let (Deletion::Array { name: text, .. } | Deletion::Prefix { prefix: text, .. }) = *deletion;
    let mount = name::split(text).0;
    writer.table.check_editable(text)?;
    writer.catch_up(text, cancel)?;
    let finder = writer.table.finder(mount, memory, cancel)?;
    let find = || match *deletion {
        Deletion::Array { name, .. } if !name::is_valid(name) => {
            bail!(InvalidArgument, "{name:?} is not a valid name under a mount")
        }
        Deletion::Array { name, .. } => {
            Ok(Doomed { arrays: [name::split(name).1.into()].into(), ..Doomed::default() })
        }
        Deletion::Prefix { prefix, may_delete } => search(prefix, may_delete, &finder)
            .map_err(|error| error.about(format_args!("deleting {prefix:?}"))),
    };
    loop {
        let doomed = find()?;
        if doomed == Doomed::default() {
            return Ok(Vec::new());
        }
        let plans = [plan(mount, &doomed, &finder)?];
        let (transaction, _) = Transaction::begin(writer, &plans, cancel)?;
        // Other requests may have added or removed arrays while this one waited for them.
        if find()? == doomed {
            let if_version =
                if let Deletion::Array { if_version, .. } = *deletion { if_version } else { None };
            remove(transaction, &doomed, if_version, &finder)?;
            return Ok(doomed.arrays.iter().map(|key| name::below(mount, key)).collect());
        }
    }
}

fn plan(mount: &str, doomed: &Doomed, &Finder { storage, memory, cancel, .. }: &Finder) -> Result<Plan> {
    let (mut groups, mut locked) = (Groups::default(), doomed.groups.clone());
    for key in doomed.arrays.iter().chain(&doomed.groups) {
        groups.read_above(storage, key, memory, cancel)?;
        locked.extend(groups.consolidated_above(key).map(String::from));
    }
    let arrays = doomed
        .arrays
        .iter()
        .map(|key| PlannedArray { action: Action::Edit(key.clone()), lengths: Vec::new() });
    Ok(Plan {
        mounts: vec![mount.into()],
        part: 0,
        arrays: arrays.collect(),
        groups: locked.into_iter().collect(),
    })
}

fn remove(
    mut transaction: Transaction,
    doomed: &Doomed,
    if_version: Option<u64>,
    finder: &Finder,
) -> Result<()> {
    let (Finder { storage, memory, cancel, .. }, part) = (*finder, &transaction.parts[0]);
    let (table, records) = (&transaction.writer.table, &transaction.writer.mounts[&part.mount].records);
    let mut edits = Edits::new(storage, transaction.id);
    let open = |key: &String, name: &str| {
        let Some((existing, _)) = edits.find(key, true, records, memory, cancel)? else {
            if storage.occupant(key, cancel)? == Occupant::Folder {
                return Err(no_zarr_array("it is a folder"));
            }
            bail!(NotFound, "there is no such array")
        };
        existing.check_removable(storage, memory, cancel)?;
        check_version(table, name, if_version, 0..usize::MAX, memory, cancel).map(|()| existing)
    };
    let found = parallel::map(&Vec::from_iter(&doomed.arrays), storage.is_remote(), |key| {
        let name = name::below(&part.mount, key);
        open(key, &name).map_err(about(&name))
    })?;
    for (position, mut existing) in found.into_iter().enumerate() {
        let Existing { key, zattrs, zarray, v3 } = &mut existing;
        (zattrs.after, zarray.after, v3.after) = (None, None, None);
        edits.groups.read_above(storage, key, memory, cancel)?;
        let (key, documents) = (key.clone(), existing.into_changed());
        edits.add(Edit { position, key, kind: Kind::Delete, documents, files: NewFiles::default() });
    }
    doomed.groups.iter().try_for_each(|key| edits.groups.remove(storage, key, memory, cancel))?;
    edits.write_journal(cancel)?;
    edits.check_unchanged(cancel)?;
    edits.publish(finder.changes, &*part.record, cancel)?;
    transaction.decide(Outcome::Committed, cancel)?;
    transaction.finish();
    Ok(())
}

/// What a folder is to Zarr.
enum Node {
    Array,
    Group,
    Other,
}

fn node(key: &str, &Finder { storage, memory, cancel, .. }: &Finder) -> Result<Node> {
    let [v3, zarray, zgroup] =
        Document::read(storage, key, ["zarr.json", ".zarray", ".zgroup"], memory, cancel)?;
    Ok(match (v3.before, zarray.before, zgroup.before) {
        (Some(text), ..) if Outline::parse(text.as_bytes(), memory)?.is_group() => Node::Group,
        (Some(_), ..) | (_, Some(_), _) => Node::Array,
        (.., Some(_)) => Node::Group,
        (None, None, None) => Node::Other,
    })
}

/// Finds the Zarr arrays and groups under `prefix`. A file of arrays there is refused, since it would be left.
fn search(prefix: &str, may_delete: &dyn Fn(&str) -> bool, finder: &Finder) -> Result<Doomed> {
    let (Finder { storage, memory, cancel, .. }, (mount, rest)) = (*finder, name::split(prefix));
    let ((top, start), mut doomed) = (name::parent(rest), Doomed::default());
    if rest.starts_with('/') || !name::is_valid(&name::below(mount, top)) {
        bail!(InvalidArgument, "no name under a mount starts like this");
    }
    check_way(storage, top, cancel)?;
    match node(top, finder)? {
        Node::Array => return Ok(doomed),
        Node::Group if start.is_empty() && !top.is_empty() && may_delete(prefix) => {
            _ = doomed.groups.insert(top.into())
        }
        _ => {}
    }
    let (mut folders, mut charge) = (vec![(top.to_owned(), start)], memory.charge(0)?);
    while let Some((folder, start)) = folders.pop() {
        let mut entries = storage.entries(&folder, start, "", memory, cancel)?.entries;
        let full = |entry: &str| name::below(mount, &name::join(&folder, entry));
        entries.retain(|entry| name::is_valid(&full(&entry.name)) && !METADATA_FILES.contains(&&*entry.name));
        let (inner, files): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| entry.is_folder);
        for file in files.iter().filter(|file| !file.name.starts_with('.') && may_delete(&full(&file.name))) {
            let (name, key) = (full(&file.name), name::join(&folder, &file.name));
            match finder.open(&name, &Place::File(storage.clone(), key, file.token.clone())) {
                Ok(Found::Array(..) | Found::Group(_)) => {
                    return Err(no_zarr_array(format_args!("{name:?} is a file of another format")));
                }
                Err(error) if !is_lasting(error.code()) => return Err(error),
                Ok(Found::Nothing) | Err(_) => {}
            }
        }
        let mut keys = Vec::new();
        for entry in inner {
            let key = name::join(&folder, &entry.name);
            charge.resize(charge.bytes() + 1024 + 8 * key.len())?;
            if !entry.is_link {
                keys.push(key);
            } else if may_delete(&full(&entry.name)) {
                check_link(storage, &key)?;
            }
        }
        for (node, key) in
            parallel::map(&keys, storage.is_remote(), |key| node(key, finder))?.into_iter().zip(keys)
        {
            let name = name::join(mount, &key);
            match node {
                Node::Array => doomed.arrays.extend(may_delete(&name).then_some(key)),
                Node::Group | Node::Other => {
                    let is_doomed = matches!(node, Node::Group) && may_delete(&format!("{name}/"));
                    doomed.groups.extend(is_doomed.then(|| key.clone()));
                    folders.push((key, ""));
                }
            }
        }
    }
    Ok(doomed)
}
