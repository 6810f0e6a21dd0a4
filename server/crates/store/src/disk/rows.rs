//! The catalogue's rows for arrays and their segments.
//!
//! An array that is one file has that in its own row, as every array of format 1 does. Any other has a row for each
//! segment, so that a change writes only the rows that differ.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;

use arrayd_source::Span;
use arrayd_tensor::{Result, byte_size};
use redb::{ReadTransaction, ReadableTable, TableDefinition, WriteTransaction};
use serde::{Deserialize, Serialize};

use super::catalogue::unreadable;
use super::encoding::Footer;
use super::{ArrayFile, DiskContext, Extent};
use crate::Labels;
use crate::manifest::{Manifest, Patch};
use crate::segment::Segment;

/// Each array's [`ArrayRow`] as JSON, by its name.
pub(super) const ARRAYS: TableDefinition<&str, &str> = TableDefinition::new("arrays");

/// Each [`SegmentRow`] as JSON, by the name of its array and its [`Key`].
pub(super) const SEGMENTS: TableDefinition<(&str, bool, u64), &str> = TableDefinition::new("segments");

/// Whether a segment is a patch, and then its version, or else the number of bytes before its run.
type Key = (bool, u64);

#[derive(Deserialize, Serialize)]
struct ArrayRow<'a> {
    version: u64,
    dtype: &'a str,
    shape: Vec<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    file: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    footer: Option<Footer>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    labels: Option<Labels>,
}

#[derive(Deserialize, Serialize)]
struct SegmentRow {
    /// The start, the step and the length of a patch along each axis.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    at: Vec<[usize; 3]>,
    place: Place,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum Place {
    File { id: u64, shape: Vec<usize>, footer: Footer },
    Log { id: u64, offset: u64, len: usize },
}

/// A durable array.
#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub version: u64,
    pub manifest: Manifest,
    pub labels: Option<Arc<Labels>>,
}

impl Record {
    pub(super) fn files(&self) -> impl Iterator<Item = &Arc<ArrayFile>> {
        self.manifest.segments().filter_map(Segment::file)
    }

    fn only_file(&self) -> Option<&Arc<ArrayFile>> {
        self.manifest.only_segment().and_then(Segment::file)
    }

    /// The segments that have rows of their own, with the positions of patches.
    fn segments(&self) -> impl Iterator<Item = (Key, (&Segment, &[Span]))> {
        let Manifest { runs, patches, .. } = &self.manifest;
        let runs = runs.iter().map(|run| ((false, run.start as u64), (&run.segment, &[][..])));
        let patches = patches.iter().map(|patch| ((true, patch.version), (&patch.segment, &patch.spans[..])));
        runs.chain(patches).skip(self.only_file().is_some().into())
    }
}

/// A span as the catalogue and the log store it: its start, its step and its length.
pub(crate) fn stored_span(span: &Span) -> [usize; 3] {
    [span.start, span.step, span.len]
}

pub(super) fn span(&[start, step, len]: &[usize; 3]) -> Span {
    Span { start, step, len }
}

/// Changes the rows of the array `name` from those of `old` to those of `new`. It is harmless to repeat.
pub(super) fn write(
    transaction: &WriteTransaction,
    name: &str,
    old: Option<&Record>,
    new: Option<&Record>,
) -> Result<(), redb::Error> {
    let mut arrays = transaction.open_table(ARRAYS)?;
    match new {
        Some(record @ Record { version, manifest, labels }) => {
            let (file, footer) = record.only_file().map(|file| (file.id, file.footer)).unzip();
            let (dtype, shape, labels) =
                (manifest.dtype.name(), manifest.shape.to_vec(), labels.as_deref().cloned());
            arrays
                .insert(name, &*text(&ArrayRow { version: *version, dtype, shape, file, footer, labels })?)?
        }
        None => arrays.remove(name)?,
    };

    let mut segments = transaction.open_table(SEGMENTS)?;
    let mut stale: HashMap<_, _> = old.into_iter().flat_map(Record::segments).collect();
    for (key, (segment, spans)) in new.into_iter().flat_map(Record::segments) {
        if stale.remove(&key).is_some_and(|(old, _)| old.id() == segment.id()) {
            continue;
        }
        let place = match segment {
            Segment::File(file) => {
                Place::File { id: file.id, shape: file.shape.to_vec(), footer: file.footer }
            }
            Segment::Logged(extent) => Place::Log { id: extent.log, offset: extent.offset, len: extent.len },
            Segment::Memory(_) => {
                return Err(io::Error::other("a durable array has a segment in memory").into());
            }
        };
        let row = SegmentRow { at: spans.iter().map(stored_span).collect(), place };
        segments.insert((name, key.0, key.1), &*text(&row)?)?;
    }
    Ok(stale.into_keys().try_for_each(|key| segments.remove((name, key.0, key.1)).map(drop))?)
}

fn text(row: &impl Serialize) -> io::Result<String> {
    Ok(serde_json::to_string(row)?)
}

pub(super) fn read(
    transaction: &ReadTransaction,
    context: &Arc<DiskContext>,
) -> Result<BTreeMap<String, Record>> {
    let no_room = |error: arrayd_tensor::Error| error.about("the index of its arrays does not fit in memory");
    let segment = |name: &str, dtype, place| match place {
        Place::File { id, shape, footer } => {
            ArrayFile::listed(context, id, name, dtype, shape.into(), footer)
                .map(|file| Segment::File(file.into()))
        }
        Place::Log { id, offset, len } => {
            Extent::new(context, id, offset, len).map(|extent| Segment::Logged(extent.into()))
        }
    };
    let mut arrays = BTreeMap::new();
    for pair in transaction.open_table(ARRAYS).map_err(unreadable)?.iter().map_err(unreadable)? {
        let (name, row) = pair.map_err(unreadable)?;
        let ArrayRow { version, dtype, shape, file, footer, labels } =
            serde_json::from_str(row.value()).map_err(unreadable)?;
        let mut manifest = Manifest::new(dtype.parse()?, shape[..].into(), true, version);
        if let Some((id, footer)) = file.zip(footer) {
            manifest.push_run(
                segment(name.value(), manifest.dtype, Place::File { id, shape, footer }).map_err(no_room)?,
            );
        }
        arrays.insert(name.value().to_owned(), Record { version, manifest, labels: labels.map(Arc::new) });
    }
    for pair in transaction.open_table(SEGMENTS).map_err(unreadable)?.iter().map_err(unreadable)? {
        let (key, row) = pair.map_err(unreadable)?;
        let ((name, is_patch, version), SegmentRow { at, place }) =
            (key.value(), serde_json::from_str(row.value()).map_err(unreadable)?);
        let Record { manifest, .. } =
            arrays.get_mut(name).ok_or_else(|| unreadable("a segment has no array"))?;
        let segment = segment(name, manifest.dtype, place).map_err(no_room)?;
        if is_patch {
            manifest.push_patch(Patch { version, spans: at.iter().map(span).collect(), segment });
        } else {
            manifest.push_run(segment);
        }
    }
    for (name, Record { manifest, .. }) in &arrays {
        if manifest.runs.last().map_or(0, |run| run.bytes().end)
            != byte_size(manifest.dtype, &manifest.shape)?
        {
            return Err(unreadable(format_args!(
                "the segments of array {name:?} do not add up to its shape"
            )));
        }
    }
    Ok(arrays)
}
