//! Reads and encodes the chunks of a Zarr array.

mod changes;
mod codecs;
mod encoding;
mod etag_map;
mod files;
mod history;
pub mod json;
mod members;
mod metadata;
mod numcodecs;
mod sharding;
mod shards;
mod snapshot;
mod version;
mod whole_shard;

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use arrayd_memory::{Charge, Memory};
use arrayd_source::Grid;
use arrayd_tensor::{Cancel, Code, Layout, Result, Shape, Strides, Tensor};
use serde_json::{Map, Value};

use self::changes::Growth;
pub use self::changes::{Changes, Publishing};
pub use self::files::{Files, Keys};
pub use self::history::ReadHistory;
pub use self::json::{Outline, parse as parse_json};
pub use self::members::{Members, with_shape};
pub use self::metadata::Metadata;
use self::sharding::Sharding;
use self::shards::{Shards, Stored};
use self::snapshot::Snapshot;
pub use self::version::Dating;
use crate::cf::{Conventions, coordinate_names};
use crate::chunk::Fetched;
use crate::description::Details;
use crate::name;
use crate::storage::{self, Archive, Got, Pinned, ReadAhead, Span, Storage, VersionToken, changed};

/// The most bytes in a file of metadata.
pub const MAX_METADATA: usize = 16 << 20;

/// The names of the files that hold metadata.
pub const METADATA_FILES: [&str; 5] = ["zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata"];

/// The most that a byte of JSON takes once it is parsed, short of contrived nesting.
const PARSED: usize = 32;

/// About the bytes of an opened array, besides its names and attributes.
const HANDLE: usize = 1024;

/// How often a chunk is read again, if appends keep replacing its file.
const REREADS: usize = 16;

/// What a folder is to Zarr. A v2 group is `Other`, which spares a request.
pub enum Node {
    Array(Box<Zarr>),
    Group,
    Other,
}

#[derive(Debug)]
pub struct Zarr {
    pub metadata: Metadata,
    pub details: Details,
    pub conventions: Conventions,
    documents: Vec<Pinned>,
    snapshot: Snapshot,
    /// An instant by this machine's clock, no earlier than that at which it was opened.
    opened_here: Instant,
    shards: Shards,
    _charge: Charge,
}

impl Zarr {
    pub fn open(storage: &Storage, folder: &str, memory: &Memory, cancel: &Cancel) -> Result<Node> {
        let keys = ["zarr.json", ".zarray", ".zattrs"].map(|file| name::join(folder, file));
        let [v3, v2, attrs] = storage.read_each(&keys, MAX_METADATA, memory, cancel)?;
        let objects = match (&v3, &v2) {
            (Some(v3), _) if Outline::parse(&v3.bytes, memory)?.is_group() => return Ok(Node::Group),
            (Some(_), _) => [v3, None, None],
            (None, Some(_)) => [None, v2, attrs],
            (None, None) => return Ok(Node::Other),
        };
        let mut _charge = memory
            .charge(PARSED * objects.iter().flatten().map(|object| object.bytes.len()).sum::<usize>())?;
        let (mut metadata, details, conventions) =
            match objects.each_ref().map(|object| object.as_ref().map(|object| &object.bytes[..])) {
                [Some(v3), ..] => Metadata::parse_v3(v3)?,
                [_, v2, attrs] => Metadata::parse_v2(v2.unwrap_or_default(), attrs)?,
            };
        _charge.resize(details.text_len() + 2 * conventions.text_len() + HANDLE)?;

        let pinned = keys
            .iter()
            .zip(&objects)
            .filter_map(|(key, object)| Some(Pinned::new(storage, key, object.as_ref()?)));
        let documents: Vec<_> = pinned.collect();
        let opened = objects.iter().flatten().map(|object| object.read_at).min().unwrap_or_default();
        if let Storage::Zip(archive) = storage
            && metadata.sharding.is_some()
            && archive.has_deflated_chunks(folder)
        {
            metadata.merge_shards();
        }
        let are_neighbours = metadata.sharding.is_some() || matches!(storage, Storage::Zip(_));
        let merged = if are_neighbours && storage.is_remote() { metadata.most_stored() } else { 0 };
        let ahead = ReadAhead::new(merged, memory);
        let snapshot = Snapshot::new(storage, folder, metadata.files(), opened, ahead, memory)?;
        let (shards, opened_here) = (Shards::default(), Instant::now());
        Ok(Node::Array(
            Self { metadata, details, conventions, documents, snapshot, opened_here, shards, _charge }.into(),
        ))
    }

    /// Lets it be read on while this server appends to it. `key` is its folder in the mount that has these `changes`.
    pub fn follow(&mut self, changes: &Arc<Changes>, key: &str) {
        let (version, first_open_file) = (self.metadata_version(), self.metadata.first_open_file());
        self.snapshot.growth =
            Some(Growth { changes: changes.clone(), key: key.into(), version, first_open_file });
    }

    /// Fails if a file with one of these `numbers` is newer than the dated version that it is pinned to.
    pub fn check_pinned(&self, numbers: Range<usize>, cancel: &Cancel) -> Result<()> {
        self.snapshot.check_dated(numbers, cancel)
    }

    pub fn storage(&self) -> &Storage {
        &self.snapshot.storage
    }

    /// A number that changes whenever the array's metadata files do.
    pub fn metadata_version(&self) -> u64 {
        storage::version(self.documents.iter().map(|document| &document.token))
    }

    pub fn grid(&self) -> &Grid {
        &self.metadata.grid
    }

    /// The index of the file that holds the chunk at `index`.
    fn file_index(&self, index: &[usize]) -> Shape {
        let Some(sharding) = &self.metadata.sharding else { return index.into() };
        index.iter().zip(&sharding.chunks).map(|(at, count)| at / count).collect()
    }

    /// The key of the file that holds a chunk, in the array's folder.
    pub fn key_of(&self, index: &[usize]) -> String {
        self.metadata.keys.of(&self.file_index(index))
    }

    pub fn expect(&self, chunks: usize, cancel: &Cancel) -> Result<()> {
        self.snapshot.expect(chunks, cancel)
    }

    /// Says that it is one of this many `arrays` that are read as one.
    pub fn share_memory(&mut self, arrays: usize, memory: &Memory) {
        self.snapshot.ahead.share(arrays, memory);
    }

    pub fn read_bytes(&self) -> usize {
        let Metadata { grid, codecs, sharding, .. } = &self.metadata;
        let unzipping = match self.storage() {
            Storage::Zip(_) => Archive::read_bytes(codecs.chain.most_encoded(grid.chunk_bytes())),
            _ => 0,
        };
        let decoding = codecs.chain.decode_bytes(grid.chunk_bytes());
        decoding.saturating_add(sharding.as_ref().map_or(0, Sharding::open_bytes)).saturating_add(unzipping)
    }

    pub fn retained_bytes(&self, chunks: usize) -> usize {
        let files = chunks.min(self.snapshot.files.count());
        let indexes =
            self.metadata.sharding.as_ref().map_or(0, |sharding| Shards::retained_bytes(sharding, files));
        indexes.saturating_add(self.snapshot.retained_bytes(chunks))
    }

    pub fn chunk(
        &self,
        index: &[usize],
        known: Option<&VersionToken>,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Fetched> {
        let file = self.snapshot.files.number(&self.file_index(index));
        for _ in 0..REREADS {
            match self.read_chunk(index, known, memory, cancel) {
                Err(error)
                    if error.code() == Code::Unavailable
                        && self.snapshot.has_gained_rows(file, cancel)? =>
                {
                    self.shards.forget(file);
                }
                fetched => return fetched,
            }
        }
        self.read_chunk(index, known, memory, cancel)
    }

    fn read_chunk(
        &self,
        index: &[usize],
        known: Option<&VersionToken>,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Fetched> {
        let Metadata { grid, codecs, sharding, fill, .. } = &self.metadata;
        let (file, inside) = (self.snapshot.files.number(&self.file_index(index)), grid.inside(index));
        let most = codecs.chain.most_encoded(grid.chunk_bytes());
        let stored = match sharding {
            Some(sharding) => {
                let shard = self.shards.open(&self.snapshot, file, sharding, known, memory, cancel)?;
                shard.chunk(known, |file, table| {
                    let range = sharding.locate(table, index, file.token.size(), most)?;
                    range.map(|range| self.snapshot.ahead.read(file, range, memory, cancel)).transpose()
                })?
            }
            None => match self.snapshot.get(file, Span::AtMost(most), known, memory, cancel)?.1 {
                Got::Absent => Stored::Missing,
                Got::Unchanged(_) => Stored::Unchanged,
                Got::Object(object) => {
                    Stored::Encoded(object.bytes, object.is_reliable.then_some(object.token))
                }
            },
        };
        Ok(match stored {
            Stored::Missing => {
                let layout =
                    Layout { strides: Strides::from_elem(0, inside.len()), shape: inside, offset: 0 };
                let element = memory.copy(&fill[..grid.dtype.size()])?;
                Fetched::Fresh(Tensor::strided(grid.dtype, layout, element.freeze())?, None)
            }
            Stored::Unchanged => Fetched::Unchanged,
            Stored::Encoded(bytes, token) => {
                let bytes = codecs.chain.decode(bytes, grid.chunk_bytes(), memory, cancel)?;
                Fetched::Fresh(codecs.arrangement.tensor(grid.dtype, &grid.chunk, inside, bytes)?, token)
            }
        })
    }

    pub fn verify(&self, cancel: &Cancel) -> Result<()> {
        self.snapshot.verify(cancel)?;
        let tokens =
            self.documents.iter().map(|document| document.current_token(cancel)?.ok_or_else(changed));
        let tokens = tokens.collect::<Result<Vec<_>>>()?;
        match &self.snapshot.growth {
            _ if self.documents.iter().map(|document| &document.token).eq(&tokens) => Ok(()),
            Some(growth) if growth.has_grown(Some(storage::version(&tokens)), cancel)? => Ok(()),
            _ => Err(changed()),
        }
    }
}

/// The attributes of the group in `folder` as the text of a JSON object, and the names in its attribute `coordinates`.
pub fn group_attrs(
    storage: &Storage,
    folder: &str,
    memory: &Memory,
    cancel: &Cancel,
) -> Result<(String, Vec<String>)> {
    #[derive(serde::Deserialize)]
    struct Document {
        attributes: Option<Map<String, Value>>,
    }
    let keys = ["zarr.json", ".zattrs"].map(|file| name::join(folder, file));
    let documents = storage.read_each(&keys, MAX_METADATA, memory, cancel)?;
    let _charge =
        memory.charge(PARSED * documents.iter().flatten().map(|object| object.bytes.len()).sum::<usize>())?;
    let attrs = match documents {
        [Some(v3), _] => json::parse::<Document>(&v3.bytes, "zarr.json")?.attributes.unwrap_or_default(),
        [None, Some(v2)] => json::parse(&v2.bytes, ".zattrs")?,
        [None, None] => Map::new(),
    };
    let coordinates = coordinate_names(&attrs);
    Ok((Value::Object(attrs).to_string(), coordinates))
}
