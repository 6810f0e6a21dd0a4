//! Works out the entries that a request's writes make, and checks them. It does no I/O.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrayd_source::Mode;
use arrayd_tensor::{Buffer, DType, Result, Shape, bail};

use crate::disk::{ArrayFile, LoggedChange, RecordDraft, stored_span};
use crate::entry::Entry;
use crate::manifest::Manifest;
use crate::segment::Segment;
use crate::table::{Claim, Table};
use crate::{Caller, Labels, Metadata, temporary};

/// A write to the table whose value is ready.
pub(super) struct Placed {
    pub name: String,
    pub dtype: DType,
    pub shape: Shape,
    pub elements: Elements,
    pub mode: Mode,
    pub labels: Option<Arc<Labels>>,
    pub ttl: Option<Duration>,
    pub if_version: Option<u64>,
}

pub(super) enum Elements {
    /// They stay there, or go to the log.
    InMemory(Buffer),
    /// Consecutive runs of rows, which are synced.
    InFiles(Vec<Arc<ArrayFile>>),
}

/// What a request's writes come to.
pub(super) struct Resolved {
    pub entries: BTreeMap<String, Entry>,
    pub saved: Vec<Metadata>,
    /// Whether it changes the disk in a way that the log cannot record.
    pub needs_catalogue: bool,
}

impl Placed {
    /// Whether its elements may be for the log.
    pub fn may_be_logged(&self) -> bool {
        !self.mode.is_whole() && self.ttl.is_none() && matches!(self.elements, Elements::InMemory(_))
    }
}

/// Makes the `writes` of `caller` one after another on the latest entries, without changing those. Each `if_version`
/// is checked against the entries as they are. Values for durable arrays go into `record`, and so do the changes that
/// it can commit.
pub(super) fn resolve(
    table: &mut Table,
    writes: &[Placed],
    caller: &Caller,
    has_disk: bool,
    mut record: Option<&mut RecordDraft>,
) -> Result<Resolved> {
    let mut resolved = Resolved { entries: BTreeMap::new(), saved: Vec::new(), needs_catalogue: false };
    for write in writes {
        let Placed { name, dtype, shape, elements, mode, labels, ttl, if_version } = write;
        table.check_write(name, *if_version, caller)?;
        let version = table.versions.next()?;
        let old = resolved.entries.remove(name).or_else(|| table.latest(name).cloned());
        let was_durable = old.as_ref().is_some_and(|old| old.manifest.is_durable);
        let base = old.filter(|_| !mode.is_whole());
        let is_durable = base.as_ref().map_or(has_disk && ttl.is_none(), |_| was_durable);
        check_lifetime(name, base.as_ref(), *ttl)?;

        let mut offset = None;
        let mut segments = match (elements, is_durable, &mut record) {
            (Elements::InMemory(buffer), false, _) => vec![Segment::Memory(buffer.clone())],
            (Elements::InMemory(buffer), true, _) if buffer.is_empty() => Vec::new(),
            (Elements::InMemory(buffer), true, Some(record)) => {
                let (extent, place) = record.add(buffer)?;
                offset = Some(place);
                vec![Segment::Logged(extent.into())]
            }
            (Elements::InFiles(files), true, _) => files.iter().cloned().map(Segment::File).collect(),
            _ => bail!(
                Conflict,
                "array {name:?} was given a ttl, or lost it, while its value was being written"
            ),
        };

        let labels = match (labels, base.as_ref().and_then(|base| base.labels.as_ref())) {
            (Some(given), Some(old)) => Some(Arc::new(given.or(old)?)),
            (given, old) => given.as_ref().or(old).cloned(),
        };
        match (base.as_ref().filter(|base| base.labels == labels), &mut record) {
            (Some(base), Some(record)) if is_durable && write.may_be_logged() => {
                let at = if let Mode::At(region) = mode {
                    Some(region.spans.iter().map(stored_span).collect())
                } else {
                    None
                };
                let (name, shape) = (name.clone(), shape.to_vec());
                record.changes.push(LoggedChange { name, base: base.version, version, shape, at, offset });
            }
            _ => resolved.needs_catalogue |= is_durable || was_durable,
        }

        let ttl = ttl.or(base.as_ref().and_then(|base| base.ttl));
        let manifest = match (base.map(|base| base.manifest), mode) {
            (Some(mut manifest), Mode::At(region)) => {
                manifest.write(name, *dtype, region, segments.pop(), version)?;
                manifest
            }
            (Some(mut manifest), _) => {
                manifest.append(name, *dtype, shape, segments)?;
                manifest
            }
            (None, Mode::At(_)) => bail!(NotFound, "there is no array named {name:?}"),
            (None, _) => {
                let mut manifest = Manifest::new(*dtype, shape.clone(), is_durable, version);
                segments.into_iter().for_each(|segment| manifest.push_run(segment));
                manifest
            }
        };
        caller.check_store(name, ttl)?;
        let owner = ttl.and(temporary::folder_of(name)).map(|_| caller.id());
        let entry = Entry { manifest, labels, version, ttl, expires: None, owner };
        resolved.saved.push(entry.metadata(name));
        resolved.entries.insert(name.clone(), entry);
    }
    table.check_room(resolved.entries.iter().map(|(name, entry)| Claim::of(name, entry)), caller)?;
    Ok(resolved)
}

/// Refuses a `ttl` for an append or a region write to `base` if that is durable, and so would have to move to memory.
pub(super) fn check_lifetime(name: &str, base: Option<&Entry>, ttl: Option<Duration>) -> Result<()> {
    if ttl.is_some() && base.is_some_and(|base| base.manifest.is_durable) {
        bail!(
            InvalidArgument,
            "array {name:?} is durable, and only a save of the whole array can give it a ttl"
        );
    }
    Ok(())
}
