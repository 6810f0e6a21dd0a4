//! Begins a batch: checks its arrays against what the mounts hold, and against the other requests.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use arrayd_memory::{Charge, Memory};
use arrayd_source::{Io, Mode};
use arrayd_tensor::{Cancel, Code, Error, Result, bail, error};

use super::{Batch, Destination, Draft, Growth};
use crate::draft::NewArray;
use crate::draft::concurrent::ConcurrentSaves;
use crate::draft::dimensions::{GroupCheck, Lengths, lengths};
use crate::draft::edit::{Append, Edits, Existing, Groups, overwrite};
use crate::draft::group::GroupAttrs;
use crate::draft::pieces::Pieces;
use crate::draft::record::{Action, Plan, PlannedArray};
use crate::draft::recovery::{Writer, staging_area};
use crate::draft::target::{Target, taken};
use crate::draft::transaction::Transaction;
use crate::name::{self, about};
use crate::storage::Storage;
use crate::zarr::Keys;

/// What a draft takes in memory, besides its metadata and the copies of its name.
const DRAFT_BYTES: usize = 2048;

/// The arrays of one mount, each with its position in the call of [`Batch::begin`].
type Arrays<'a> = Vec<(usize, &'a NewArray)>;

/// The attributes that a request gives its groups, by their keys.
type Labelled<'a> = BTreeMap<&'a str, Arc<GroupAttrs>>;

/// What a draft means for the dimensions of its group.
struct Member {
    is_v2: bool,
    lengths: Lengths,
    /// Those of the array that it edits.
    old: Option<Lengths>,
}

impl Batch {
    /// Starts a draft for each of `arrays`, of which there is at least one. If any is refused, all are.
    pub fn begin(
        writer: &Arc<Writer>,
        arrays: &[NewArray],
        io: &Io,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Self> {
        let mut charge = memory.charge(0)?;
        let (mut names, mut by_mount) = (HashSet::new(), BTreeMap::<_, Arrays>::new());
        for (index, array) in arrays.iter().enumerate() {
            check_name(writer, array)?;
            if !names.insert(&array.name) {
                bail!(
                    Conflict,
                    "a request saves to each name in a mount once, and {:?} is saved twice",
                    array.name
                );
            }
            let parsing = charge.resize(charge.bytes().max(array.parsing_bytes()));
            parsing.map_err(|error| about(&array.name)(error.about("parsing its attrs")))?;
            by_mount.entry(name::split(&array.name).0).or_default().push((index, array));
        }
        let mounts: Vec<_> = by_mount.keys().map(|&mount| mount.to_owned()).collect();
        let mut plans = Vec::new();
        for (part, (&mount, arrays)) in by_mount.iter().enumerate() {
            let groups = consolidated_groups(&writer.mounts[mount].records.storage, arrays, memory, cancel)?;
            let arrays = arrays.iter().map(|(_, array)| plan(array, &mut charge)).collect::<Result<_>>()?;
            plans.push(Plan { mounts: mounts.clone(), part, arrays, groups });
        }
        let (transaction, others) = Transaction::begin(writer, &plans, cancel)?;
        let (drafts, edits, groups) = Default::default();
        let (memory, io) = (memory.clone(), io.clone());
        let mut batch = Self { transaction, drafts, edits, groups, metadata_bytes: 0, charge, memory, io };
        for (part, (arrays, others)) in by_mount.values().zip(&others).enumerate() {
            batch.prepare(part, arrays, others, cancel)?;
        }
        for Draft { name, destination, .. } in batch.drafts.values_mut() {
            if let Destination::New { target, staging, document } = destination {
                staging.begin(target, document, cancel).map_err(about(name))?;
            }
        }
        batch.edits.iter_mut().try_for_each(|edits| edits.write_journal(cancel))?;
        Ok(batch)
    }

    /// Makes the drafts of one mount.
    fn prepare(
        &mut self,
        part: usize,
        arrays: &Arrays,
        others: &ConcurrentSaves,
        cancel: &Cancel,
    ) -> Result<()> {
        let storage = self.storage(part).clone();
        self.edits.push(Edits::new(&storage, self.id()));
        let labelled = self.group_attrs(arrays)?;
        let mut groups = BTreeMap::new();
        for (position, &(index, array)) in arrays.iter().enumerate() {
            let drafted = match self.find_edited(part, array, cancel) {
                Ok(Some(existing)) => self.edit(part, (position, array), existing, &labelled, cancel),
                Ok(None) => self.create(part, (position, array), others, &labelled, cancel),
                Err(error) => Err(error),
            };
            let (draft, member) = drafted.map_err(|error| about_once(&array.name, error))?;
            self.drafts.insert(index, draft);
            if let Some(Member { is_v2, lengths, old }) = member {
                let key = name::parent(name::split(&array.name).1).0;
                let is_changing = others.are_editing(key);
                let group = groups.entry((key, is_v2));
                let group = group.or_insert_with(|| GroupCheck::new(&storage, key, is_v2, is_changing));
                group.add(&array.name, lengths, old, array.mode != Mode::Replace || array.may_grow);
            }
        }
        for ((key, _), mut group) in groups {
            let wanted = group.check_all(&self.memory, cancel)?;
            if others.resolve_length_conflicts(key, &wanted, &group.dimensions, cancel)? {
                group.check(&self.memory, cancel)?;
            }
            self.groups.push(group);
        }
        Ok(())
    }

    fn group_attrs<'a>(&mut self, arrays: &Arrays<'a>) -> Result<Labelled<'a>> {
        let mut labelled = Labelled::new();
        for (_, NewArray { name, group_attrs, .. }) in arrays {
            let Some(text) = group_attrs else { continue };
            let (key, attrs) =
                (name::parent(name::split(name).1).0, GroupAttrs::parse(text).map_err(about(name))?);
            if !labelled.contains_key(key) {
                self.charge.resize(self.charge.bytes() + 32 * text.len())?;
            }
            if **labelled.entry(key).or_insert_with(|| Arc::new(attrs.clone())) != attrs {
                return Err(about(name)(error!(
                    InvalidArgument,
                    "another save of this request has other group_attrs"
                )));
            }
        }
        Ok(labelled)
    }

    /// Locks the array that a save is to append to or overwrite, if there is one.
    fn find_edited(&mut self, part: usize, array: &NewArray, cancel: &Cancel) -> Result<Option<Existing>> {
        if array.mode == Mode::Replace {
            return Ok(None);
        }
        let (mount, key) = name::split(&array.name);
        let records = &self.transaction.writer.mounts[mount].records;
        let (existing, lock) = self.edits[part].find(key, false, records, &self.memory, cancel)?.unzip();
        self.transaction.locks.extend(lock.flatten());
        Ok(existing)
    }

    fn create(
        &mut self,
        part: usize,
        (position, array): (usize, &NewArray),
        others: &ConcurrentSaves,
        labelled: &Labelled,
        cancel: &Cancel,
    ) -> Result<(Draft, Option<Member>)> {
        let (storage, key) = (self.storage(part).clone(), name::split(&array.name).1);
        if key.is_empty() {
            return Err(taken());
        } else if let Some(version @ 1..) = array.if_version {
            bail!(Conflict, "expected version {version}, but there is no such array");
        } else if array.mode == Mode::Append && array.grid.shape.is_empty() {
            bail!(InvalidArgument, "a value without axes has no rows to append");
        }
        let mut target = inspect(&storage, key, others, cancel)?;
        if let Some((&group, attrs)) = labelled.get_key_value(name::parent(key).0) {
            if !target.in_group {
                bail!(InvalidArgument, "it has group_attrs, but would be in no group");
            } else if !target.groups.iter().any(|new| new == group) {
                attrs.check(&storage, group, &self.memory, cancel)?;
            }
            target.labelled_group = Some((group.into(), attrs.clone()));
        }
        let (document, metadata) = array.document(target.in_group, Keys::USUAL)?;
        self.charge.resize(self.charge.bytes() + document.len())?;
        self.metadata_bytes += document.len();
        let member =
            target.in_group.then(|| Member { is_v2: false, lengths: lengths_in_group(array), old: None });
        let staging = staging_area(&storage, self.id(), position, key);
        let (pieces, destination) =
            (Pieces::of_new(&array.grid), Destination::New { target, staging, document });
        Ok((
            Draft {
                name: array.name.clone(),
                part,
                metadata,
                pieces,
                destination,
                growth: growth(array, &dims_in_group(array)),
            },
            member,
        ))
    }

    fn edit(
        &mut self,
        part: usize,
        save @ (_, array): (usize, &NewArray),
        existing: Existing,
        labelled: &Labelled,
        cancel: &Cancel,
    ) -> Result<(Draft, Option<Member>)> {
        let (storage, key) = (self.storage(part).clone(), name::split(&array.name).1);
        let (edits, mounts, memory) = (&mut self.edits[part], &self.transaction.writer.table, &self.memory);
        edits.groups.read_above(&storage, key, memory, cancel)?;
        let (is_v2, old) = (existing.is_v2()?, existing.lengths());
        let in_group = edits.groups.has_member(key, is_v2);
        match labelled.get_key_value(name::parent(key).0) {
            Some(_) if !in_group => bail!(InvalidArgument, "it has group_attrs, but is in no group"),
            Some((group, attrs)) => attrs.check(&storage, group, memory, cancel)?,
            None => {}
        }
        let text_len = existing.text_len() + array.attrs.as_ref().map_or(0, |text| text.len());
        self.charge.resize(self.charge.bytes() + 32 * text_len)?;
        self.metadata_bytes += text_len;
        let (metadata, pieces, destination, dims) = if array.mode == Mode::Append {
            let Append { edit, metadata, pieces, first_file, encoder, version, dims } =
                Append::plan(edits, mounts, save, existing, memory, cancel)?;
            (metadata, pieces, Destination::Append { edit, first_file, encoder, version }, dims)
        } else {
            let (edit, metadata) = overwrite(edits, mounts, save, existing, memory, cancel)?;
            (metadata, Pieces::of_new(&array.grid), Destination::Overwrite { edit }, dims_in_group(array))
        };
        let (growth, lengths) = (growth(array, &dims), known_lengths(array, &metadata.grid.shape, dims));
        let member = (in_group && (!lengths.is_empty() || array.may_grow)).then_some(Member {
            is_v2,
            lengths,
            old: Some(old),
        });
        Ok((Draft { name: array.name.clone(), part, metadata, pieces, destination, growth }, member))
    }
}

/// Adds the name of an array to an error that does not have it yet.
fn about_once(name: &str, error: Error) -> Error {
    if error.message().contains(&format!("array {name:?}")) { error } else { about(name)(error) }
}

fn check_name(writer: &Writer, NewArray { name, mode, .. }: &NewArray) -> Result<()> {
    if !name::is_valid(name) {
        return Err(about(name)(error!(InvalidArgument, "this is not a valid name under a mount")));
    }
    writer.table.check_mode(name, mode)
}

fn dims_in_group(array: &NewArray) -> Vec<Option<String>> {
    array.dims_in_group().into_iter().map(Some).collect()
}

fn growth(array: &NewArray, dims: &[Option<String>]) -> Option<Growth> {
    (array.may_grow && !array.grid.shape.is_empty()).then(|| Growth { dim: dims.first().cloned().flatten() })
}

/// The lengths that `array` gives its `dims` at this `shape`, without that of an axis that may grow.
fn known_lengths(array: &NewArray, shape: &[usize], mut dims: Vec<Option<String>>) -> Lengths {
    dims.iter_mut().take(array.may_grow.into()).for_each(|dim| *dim = None);
    lengths(name::split(&array.name).1, shape, dims)
}

fn lengths_in_group(array: &NewArray) -> Lengths {
    known_lengths(array, &array.grid.shape, dims_in_group(array))
}

fn plan(array: &NewArray, charge: &mut Charge) -> Result<PlannedArray> {
    let (key, lengths) = (name::split(&array.name).1.to_owned(), lengths_in_group(array));
    let text = array.name.len() + lengths.iter().map(|(dim, _)| dim.len()).sum::<usize>();
    charge.resize(charge.bytes() + DRAFT_BYTES + 8 * text)?;
    Ok(match array.mode {
        Mode::Replace => PlannedArray { action: Action::Create(key), lengths },
        _ => PlannedArray { action: Action::Edit(key), lengths: Vec::new() },
    })
}

/// The keys of the groups whose consolidated metadata may change with `arrays`.
fn consolidated_groups(
    storage: &Storage,
    arrays: &Arrays,
    memory: &Memory,
    cancel: &Cancel,
) -> Result<Vec<String>> {
    let (mut groups, mut keys) = (Groups::default(), BTreeSet::new());
    for (_, NewArray { name, .. }) in arrays.iter().filter(|(_, array)| array.mode != Mode::Replace) {
        let key = name::split(name).1;
        groups.read_above(storage, key, memory, cancel).map_err(about(name))?;
        keys.extend(groups.consolidated_above(key));
    }
    Ok(keys.into_iter().map(String::from).collect())
}

/// Checks the target of a new array, after removing any drafts that ended requests have left there.
fn inspect(storage: &Storage, key: &str, others: &ConcurrentSaves, cancel: &Cancel) -> Result<Target> {
    others.clear(key, cancel)?;
    match Target::inspect(storage, key, cancel) {
        Err(error) if error.code() == Code::Conflict && others.clear_unrecorded(key, cancel)? => {
            Target::inspect(storage, key, cancel)
        }
        target => target,
    }
}
