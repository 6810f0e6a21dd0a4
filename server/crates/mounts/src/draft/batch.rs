//! The new arrays of one request, from the writing of its records to its commit. The steps are listed in [the
//! parent module](super).

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use arrayd_memory::{Charge, Memory};
use arrayd_source::{Io, IoThreads};
use arrayd_tensor::{Cancel, Code, Result, Tensor, bail, error};
use bytes::Bytes;

use super::concurrent::ConcurrentSaves;
use super::dimensions::{Dimensions, Lengths, lengths};
use super::group::GroupAttrs;
use super::record::{Outcome, Plan, PlannedArray, RequestId};
use super::recovery::{Names, Part, Writer, staging_area};
use super::staging::Staging;
use super::target::{Target, taken};
use super::{NewArray, chunks};
use crate::name::{self, about};
use crate::storage::Storage;
use crate::zarr::{Metadata, Node, Zarr};
use crate::{Description, Mounted};

/// How long dropping a batch waits for its clean-up. After that the clean-up goes on in the background.
const CLOSING: Duration = Duration::from_secs(2);

/// What a draft takes in memory, besides its metadata and the copies of its name.
const DRAFT_BYTES: usize = 2048;

/// The arrays that a request is writing. Dropping it blocks for the clean-up, which removes them all unless
/// the request has committed.
pub struct Batch {
    writer: Arc<Writer>,
    id: RequestId,
    parts: Vec<Part>,
    /// The drafts, by each array's position in the call of [`begin`](Self::begin).
    drafts: BTreeMap<usize, Draft>,
    groups: Vec<Group>,
    /// The outcome that this request has tried to write to its first record. The write may have failed.
    decided: Option<Outcome>,
    is_finished: bool,
    /// For the drafts, and for parsing the metadata of one of them at a time.
    charge: Charge,
    memory: Memory,
    io: Io,
}

struct Draft {
    name: String,
    part: usize,
    target: Target,
    staging: Box<dyn Staging>,
    document: Bytes,
    metadata: Metadata,
}

/// A group that gets new arrays.
struct Group {
    storage: Storage,
    key: String,
    /// The dimensions of the arrays that are in the group already.
    dimensions: Dimensions,
    /// The name of each new array, and the lengths that it gives its dimensions.
    new: Vec<(String, Lengths)>,
}

impl std::fmt::Debug for Batch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Batch({})", Names(&self.parts))
    }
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
        let (mut names, mut by_mount) = (HashSet::new(), BTreeMap::<_, Vec<_>>::new());
        for (index, array) in arrays.iter().enumerate() {
            check_name(writer, &array.name).map_err(about(&array.name))?;
            if !names.insert(&array.name) {
                bail!(Conflict, "an array in a mount is never replaced, and {:?} is saved twice", array.name);
            }
            let parsing = charge.resize(charge.bytes().max(array.parsing_bytes()));
            parsing.map_err(|error| about(&array.name)(error.about("parsing its attrs")))?;
            by_mount.entry(name::split(&array.name).0).or_default().push((index, array));
        }
        let mut batch = Self {
            writer: writer.clone(),
            id: RequestId::random(),
            parts: Vec::new(),
            drafts: BTreeMap::new(),
            groups: Vec::new(),
            decided: None,
            is_finished: false,
            charge,
            memory: memory.clone(),
            io: io.clone(),
        };
        writer.enter(batch.id);
        let mounts: Vec<_> = by_mount.keys().map(|&mount| mount.to_owned()).collect();
        for (part, (&mount, arrays)) in by_mount.iter().enumerate() {
            let arrays = arrays.iter().map(|(_, array)| batch.plan(array)).collect::<Result<_>>()?;
            let plan = Plan { mounts: mounts.clone(), part, arrays };
            let record = writer.mounts[mount].records.create(batch.id, &plan, cancel);
            let record = record.map_err(|error| error.about(format_args!("saving to mount {mount:?}")))?;
            batch.parts.push(Part { mount: mount.into(), record, plan });
        }
        by_mount.values().enumerate().try_for_each(|(part, arrays)| batch.prepare(part, arrays, cancel))?;
        for Draft { name, target, staging, document, .. } in batch.drafts.values_mut() {
            staging.begin(target, document, cancel).map_err(about(name))?;
        }
        Ok(batch)
    }

    fn plan(&mut self, array: &NewArray) -> Result<PlannedArray> {
        let (key, dims) = (name::split(&array.name).1, array.dims_in_group());
        let text = array.name.len() + dims.iter().map(String::len).sum::<usize>();
        self.charge.resize(self.charge.bytes() + DRAFT_BYTES + 8 * text)?;
        Ok(PlannedArray {
            key: key.into(),
            lengths: lengths(key, &array.grid.shape, dims.into_iter().map(Some)),
        })
    }

    /// Checks the arrays of one mount against what is there, and against the other requests.
    fn prepare(&mut self, part: usize, arrays: &[(usize, &NewArray)], cancel: &Cancel) -> Result<()> {
        let Part { mount, plan, .. } = &self.parts[part];
        let storage = &self.writer.mounts[mount].records.storage;
        let concurrent = ConcurrentSaves::find(&self.writer, mount, self.id, cancel)?;
        let mut labelled = BTreeMap::new();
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
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (position, (&(index, array), PlannedArray { key, lengths })) in
            arrays.iter().zip(&plan.arrays).enumerate()
        {
            let name = array.name.clone();
            let mut target = inspect(storage, key, &concurrent, cancel).map_err(about(&name))?;
            if let Some((&group, attrs)) = labelled.get_key_value(name::parent(key).0) {
                if !target.in_group {
                    return Err(about(&name)(error!(
                        InvalidArgument,
                        "it has group_attrs, but would be in no group"
                    )));
                } else if !target.groups.iter().any(|new| new == group) {
                    attrs.check(storage, group, &self.memory, cancel).map_err(about(&name))?;
                }
                target.labelled_group = Some((group.into(), attrs.clone()));
            }
            let (document, metadata) = array.document(target.in_group).map_err(about(&name))?;
            self.charge.resize(self.charge.bytes() + document.len())?;
            if target.in_group {
                groups.entry(name::parent(key).0).or_default().push((name.clone(), lengths.clone()));
            }
            let staging = staging_area(storage, self.id, position, key);
            self.drafts.insert(index, Draft { name, part, target, staging, document, metadata });
        }
        for (key, new) in groups {
            let mut wanted = Dimensions::default();
            for (name, lengths) in &new {
                wanted.add(name, lengths);
                if let Some(clash) = wanted.clash(lengths) {
                    return Err(about(name)(error!(InvalidArgument, "{clash}, which this request saves")));
                }
            }
            let mut group =
                Group { storage: storage.clone(), key: key.into(), dimensions: Dimensions::default(), new };
            group.check(&self.memory, cancel)?;
            if concurrent.resolve_length_conflicts(key, &wanted, &group.dimensions, cancel)? {
                group.check(&self.memory, cancel)?;
            }
            self.groups.push(group);
        }
        Ok(())
    }

    /// The request's id, which is unique across servers.
    pub fn id(&self) -> RequestId {
        self.id
    }

    /// The length of all the arrays' metadata.
    pub fn metadata_bytes(&self) -> usize {
        self.drafts.values().map(|draft| draft.document.len()).sum()
    }

    /// The threads on which the chunks of array number `array` are to be written.
    pub fn threads(&self, array: usize) -> Result<&IoThreads> {
        self.io.threads(matches!(self.drafts[&array].target.storage, Storage::Bucket(_)))
    }

    /// Writes the elements [`inside`](arrayd_source::Grid::inside) the chunk at `index` of array number `array`.
    pub fn write(
        &self,
        array: usize,
        index: &[usize],
        chunk: &Tensor,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<()> {
        let Draft { name, part, staging, metadata: Metadata { grid, keys, .. }, .. } = &self.drafts[&array];
        cancel.check()?;
        let encoded = chunks::encode(grid, index, chunk, memory)?;
        self.parts[*part]
            .record
            .check()
            .and_then(|()| staging.put(&keys.of(index), encoded, cancel))
            .map_err(about(name))
    }

    /// Makes the arrays visible, unless a name or a dimension has been taken meanwhile, and describes them.
    pub fn publish<T: From<Description>>(&mut self, cancel: &Cancel) -> Result<Vec<T>> {
        self.groups.iter_mut().try_for_each(|group| group.check(&self.memory, cancel))?;
        for Draft { name, part, target, staging, document, .. } in self.drafts.values() {
            cancel.check()?;
            self.parts[*part].record.check()?;
            staging.publish(target, document.clone(), cancel).map_err(about(name))?;
            // Another request may have made the group first.
            if let Some((group, attrs)) = &target.labelled_group {
                attrs.check(&target.storage, group, &Memory::unlimited(), cancel).map_err(about(name))?;
            }
        }
        // The batch's charge covers the parsing.
        let describe = |Draft { name, target, .. }: &Draft| match Zarr::open(
            &target.storage,
            name::split(name).1,
            &Memory::unlimited(),
            cancel,
        )
        .map_err(about(name))?
        {
            Node::Array(zarr) => Ok(Mounted::zarr(name, zarr).into_saved().describe(cancel)?.into()),
            _ => Err(about(name)(error!(Unavailable, "it was removed as soon as it was written"))),
        };
        self.drafts.values().map(describe).collect()
    }

    /// Records that the published arrays are to stay after a crash. Dropping the batch still removes them,
    /// unless it ends with [`finish`](Self::finish).
    pub fn commit(&mut self, cancel: &Cancel) -> Result<()> {
        self.decide(Outcome::Committed, cancel)
    }

    /// Records that the [`CommitLog`](super::CommitLog) decides whether the published arrays stay. The log
    /// must already know of the request.
    pub fn follow_commit_log(&mut self, cancel: &Cancel) -> Result<()> {
        self.decide(Outcome::InCatalogue, cancel)
    }

    fn decide(&mut self, outcome: Outcome, cancel: &Cancel) -> Result<()> {
        self.parts.iter().try_for_each(|part| part.record.check())?;
        self.decided = Some(outcome);
        self.parts.first().map_or(Ok(()), |first| first.record.decide(outcome, cancel))
    }

    /// Ends a request that has committed, and leaves its arrays in place.
    pub fn finish(mut self) {
        self.is_finished = true;
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        let (outcome, revokes) = match self.decided {
            Some(Outcome::Committed) if !self.is_finished => (Outcome::Aborted, true),
            decided => (decided.unwrap_or(Outcome::Aborted), false),
        };
        let (writer, id, parts) = (self.writer.clone(), self.id, std::mem::take(&mut self.parts));
        let (names, (closing, closed)) = (Names(&parts).to_string(), mpsc::channel::<()>());
        writer.begin_closing(id);
        let thread = std::thread::Builder::new().spawn(move || {
            writer.close_own(id, parts, outcome, revokes);
            drop(closing);
        });
        if thread.is_err() {
            self.writer.leave(id, false, outcome == Outcome::Aborted);
        } else if closed.recv_timeout(CLOSING) == Err(mpsc::RecvTimeoutError::Timeout) && !self.is_finished {
            tracing::warn!("removing the draft of {names} is slow, and goes on after its request has failed");
        }
    }
}

impl Group {
    /// Refuses new arrays that disagree with those in the group now.
    fn check(&mut self, memory: &Memory, cancel: &Cancel) -> Result<()> {
        self.dimensions.read(&self.storage, &self.key, memory, cancel)?;
        self.new.iter().try_for_each(|(name, lengths)| match self.dimensions.clash(lengths) {
            Some(clash) => Err(about(name)(error!(Conflict, "{clash}, so xarray could not open the group"))),
            None => Ok(()),
        })
    }
}

fn check_name(writer: &Writer, name: &str) -> Result<()> {
    let (mount, key) = name::split(name);
    if !name::is_valid(name) {
        bail!(InvalidArgument, "this is not a valid name under a mount");
    } else if !writer.mounts.contains_key(mount) {
        bail!(PermissionDenied, "its mount is read-only (--mount, not --mount-rw)");
    }
    if key.is_empty() { Err(taken()) } else { Ok(()) }
}

/// Checks the target of a new array, after removing any drafts that ended requests have left there.
fn inspect(
    storage: &Storage,
    key: &str,
    concurrent: &ConcurrentSaves<'_>,
    cancel: &Cancel,
) -> Result<Target> {
    concurrent.clear(key, cancel)?;
    match Target::inspect(storage, key, cancel) {
        Err(error) if error.code() == Code::Conflict && concurrent.clear_unrecorded(key, cancel)? => {
            Target::inspect(storage, key, cancel)
        }
        target => target,
    }
}
