//! Applies at the start what the log has and the catalogue lacks.
//!
//! A record is synced before the next is written, so a crash can tear only the last. Damage before that is an error,
//! since skipping it would lose acknowledged changes in silence.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use arrayd_source::Hyperslab;
use arrayd_tensor::{Error, Result, byte_size, error};

use super::DiskContext;
use super::directory::log_path;
use super::log::{Extent, PAGE, read_verified};
use super::log_record::{self, LoggedChange};
use super::rows::{Record, span};
use crate::segment::Segment;

/// The last record's extents are verified this many bytes at a time.
const VERIFIED_AT_ONCE: usize = 1 << 20;

/// What the records of `log` from `start` on make of those of `arrays` that they change.
pub(super) fn replay(
    context: &Arc<DiskContext>,
    log: u64,
    start: u64,
    arrays: &BTreeMap<String, Record>,
) -> Result<HashMap<String, Record>> {
    let path = log_path(log);
    let unreadable = |cause: io::Error| match cause.kind() {
        ErrorKind::NotFound => error!(
            Unavailable,
            "{path} is missing; restore it, or make an empty file of that name to start without what it held"
        ),
        _ => error!(Unavailable, "{path} cannot be read: {cause}"),
    };
    let file = File::open(context.directory.join(&path)).map_err(unreadable)?;
    // After a crash of the process alone, the last record may be whole and yet not on the disk.
    let len = file.sync_data().and_then(|()| file.metadata()).map_err(unreadable)?.len();
    let record_at = |offset| log_record::read(&file, len, log, offset).map_err(unreadable);

    let (mut records, mut end) = (Vec::new(), start);
    while let Some((changes, next)) = record_at(end)? {
        records.push((end, changes));
        end = next;
    }
    for offset in (end..len).step_by(PAGE as usize) {
        if record_at(offset)?.is_some() {
            return Err(unusable(&path, end, "is damaged"));
        }
    }
    let is_torn = |change: &LoggedChange| {
        let bytes =
            arrays.get(&change.name).and_then(|array| byte_size(array.manifest.dtype, &change.shape).ok());
        change.offset.zip(bytes).map_or(Ok(false), |(offset, bytes)| is_corrupt(&file, log, offset, bytes))
    };
    if let Some((_, changes)) = records.last()
        && changes.iter().map(is_torn).collect::<io::Result<Vec<_>>>().map_err(unreadable)?.contains(&true)
    {
        records.pop();
    }

    let mut changed = HashMap::new();
    for (offset, changes) in records {
        for change in changes {
            let array = changed.remove(&change.name).or_else(|| arrays.get(&change.name).cloned());
            let mut array = array.filter(|array| array.version == change.base).ok_or_else(|| {
                unusable(&path, offset, "does not follow the catalogue, which may be older,")
            })?;
            apply(context, log, &change, &mut array)?;
            changed.insert(change.name, array);
        }
    }
    Ok(changed)
}

fn apply(context: &Arc<DiskContext>, log: u64, change: &LoggedChange, array: &mut Record) -> Result<()> {
    let LoggedChange { name, version, shape, at, offset, .. } = change;
    let dtype = array.manifest.dtype;
    let len = byte_size(dtype, shape)?;
    let extent = offset.map(|offset| Extent::new(context, log, offset, len)).transpose()?;
    let segment = extent.map(|extent| Segment::Logged(extent.into()));
    array.version = *version;
    match at {
        None => array.manifest.append(name, dtype, shape, Vec::from_iter(segment)),
        Some(at) => {
            let region =
                Hyperslab { array: array.manifest.shape.clone(), spans: at.iter().map(span).collect() };
            array.manifest.write(name, dtype, &region, segment, *version)
        }
    }
}

fn is_corrupt(file: &File, log: u64, offset: u64, len: usize) -> io::Result<bool> {
    let mut part = vec![0; len.min(VERIFIED_AT_ONCE)];
    let read = |start: usize| {
        read_verified(file, log, offset, len, start, &mut part[..VERIFIED_AT_ONCE.min(len - start)])
    };
    match (0..len).step_by(VERIFIED_AT_ONCE).try_for_each(read) {
        Err(cause) if cause.kind() == ErrorKind::InvalidData => Ok(true),
        verified => verified.map(|()| false),
    }
}

fn unusable(path: &str, offset: u64, fault: &str) -> Error {
    error!(
        Unavailable,
        "{path} {fault} at byte {offset}; restore the directory, or keep a copy of that file and truncate it there to \
         start without the later appends and region writes"
    )
}
