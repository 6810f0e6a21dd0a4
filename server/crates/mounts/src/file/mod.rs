//! Opens the files that hold arrays, and parses no more of them than is not cached.

mod array;
mod attributes;
mod blocks;
mod cache;

use std::ops::Range;
use std::sync::Arc;

use arrayd_files::{Container, Format, Input, Node};
use arrayd_formats::zip::Directory;
use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Code, Error, Result, error};
use parking_lot::Mutex;
use serde_json::Value;

use self::array::ArrayMetadata;
pub use self::array::{FileArray, Samples};
use self::blocks::Blocks;
pub use self::cache::MetadataCache;
use crate::cf::coordinate_names;
use crate::description::AttrDtypes;
use crate::storage::{Archive, Contents, Got, Pinned, Span, Storage, VersionToken};

/// The key in the cache of what a zip archive holds. No member has this path.
const CONTENTS: &str = "/";

/// What is known of a file, or of a path inside it.
#[derive(Clone, Debug)]
pub enum Parsed {
    File(Arc<Pinned>, Format),
    /// What a zip archive holds, if that is Zarr.
    Zip(Option<Arc<Contents>>),
    Array(Arc<ArrayMetadata>),
    Group(Arc<GroupMetadata>),
    /// The file as it is will always give this error.
    Refused(Error),
}

/// A group in a file.
#[derive(Debug)]
pub struct GroupMetadata {
    /// What it is, as in "it is a NetCDF-4 file".
    pub kind: String,
    pub members: Vec<String>,
    /// The text of a JSON object.
    pub attrs: String,
    pub attr_dtypes: AttrDtypes,
    /// The names in its attribute `coordinates`.
    pub coordinates: Vec<String>,
}

impl Parsed {
    fn size_in_memory(&self) -> usize {
        match self {
            Self::File(..) => size_of::<Pinned>() + 256,
            Self::Zip(contents) => contents.as_deref().map_or(0, Contents::size_in_memory),
            Self::Array(array) => array.size_in_memory(),
            Self::Group(group) => {
                let names = group
                    .members
                    .iter()
                    .chain(&group.coordinates)
                    .chain(group.attr_dtypes.iter().map(|(name, _)| name));
                group.attrs.len() + names.map(|name| size_of::<String>() + name.len()).sum::<usize>()
            }
            Self::Refused(error) => 256 + error.message().len(),
        }
    }
}

/// What is at a path in a file.
pub enum Member {
    Array(FileArray),
    Group(Arc<GroupMetadata>),
}

/// One version of a file, as one request sees it.
pub struct OpenFile {
    /// Its full name, under which it is cached.
    name: Arc<str>,
    pub pinned: Arc<Pinned>,
    pub format: Format,
    pub input: Input,
    /// Its parser, once something that is not cached has needed that.
    container: Mutex<Option<Arc<dyn Container>>>,
    cache: Arc<MetadataCache>,
}

/// Where a file is.
#[derive(Clone, Copy)]
pub struct Location<'a> {
    /// Its full name.
    pub name: &'a str,
    pub storage: &'a Storage,
    pub key: &'a str,
    /// Its version token, if a listing has just given that.
    pub token: Option<&'a VersionToken>,
}

impl OpenFile {
    /// `None` if there is nothing there, or a folder.
    pub fn open(
        Location { name, storage, key, token }: Location,
        cache: &Arc<MetadataCache>,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Option<Self>> {
        let name: Arc<str> = name.into();
        let open = |pinned: Arc<Pinned>, format, head: Option<BufferMut>| {
            let file = Arc::new(Blocks::new(Pinned::clone(&pinned), head));
            let input = Input { file, memory: memory.clone(), cancel: cancel.clone() };
            Self { name: name.clone(), pinned, format, input, container: None.into(), cache: cache.clone() }
        };
        let cached = match cache.get(&(name.clone(), None)) {
            Some((fingerprint, Parsed::File(pinned, format))) => {
                if token.is_some_and(|token| token.fingerprint() == fingerprint) {
                    return Ok(Some(open(pinned, format, None)));
                }
                Some((pinned, format))
            }
            _ => None,
        };
        let first = Span::First(Blocks::len(storage.is_remote()) as usize);
        let got = storage.get(key, first, cached.as_ref().map(|(pinned, _)| &pinned.token), memory, cancel);
        let head = match got {
            Ok(Got::Object(head)) => head,
            Ok(Got::Unchanged(_)) => return Ok(cached.map(|(pinned, format)| open(pinned, format, None))),
            Ok(Got::Absent) => return Ok(None),
            Err(error) if error.code() == Code::NotFound => return Ok(None),
            Err(error) => return Err(error),
        };
        let pinned = Arc::new(Pinned::new(storage, key, &head));
        let input = Input { file: pinned.clone(), memory: memory.clone(), cancel: cancel.clone() };
        let format = Format::of_file(&head.bytes, &input)?.ok_or_else(|| unknown(&head.bytes))?;
        let file = open(pinned.clone(), format, Some(head.bytes));
        file.remember(None, Parsed::File(pinned, format));
        Ok(Some(file))
    }

    /// The Zarr store that it holds, if it is a zip archive of one.
    pub fn archive(&self) -> Result<Option<Archive>> {
        if self.format != Format::Zip {
            return Ok(None);
        }
        let Input { file, memory, .. } = &self.input;
        let contents = match self.recall(CONTENTS) {
            Some(Parsed::Zip(contents)) => contents,
            _ => {
                let read = |range: Range<u64>| self.input.read(range.start, range.end - range.start);
                let (directory, mut charge) = Directory::read(file.size(), read, memory)?;
                let contents = Contents::new(directory, &mut charge)?.map(Arc::new);
                self.remember(Some(CONTENTS.into()), Parsed::Zip(contents.clone()));
                contents
            }
        };
        contents.map(|contents| Archive::new(self.pinned.clone(), contents, memory)).transpose()
    }

    /// What is at `path`.
    pub fn member(&self, path: &str) -> Result<Member> {
        let parsed = match self.recall(path) {
            Some(parsed) => parsed,
            None => {
                let parsed = self.parse(path).or_else(|error| match error.code() {
                    Code::NotFound | Code::InvalidArgument | Code::UnsupportedDtype => {
                        Ok(Parsed::Refused(error))
                    }
                    _ => Err(error),
                })?;
                self.remember(Some(path.into()), parsed.clone());
                parsed
            }
        };
        match parsed {
            Parsed::Array(metadata) => {
                let _charge = self.input.memory.charge(metadata.size_in_memory())?;
                Ok(Member::Array(FileArray { file: self.pinned.clone(), metadata, _charge }))
            }
            Parsed::Group(group) => Ok(Member::Group(group)),
            Parsed::Refused(error) => Err(error),
            Parsed::File(..) | Parsed::Zip(_) => {
                Err(error!(Internal, "a file is cached as one of its members"))
            }
        }
    }

    fn parse(&self, path: &str) -> Result<Parsed> {
        let container = match &mut *self.container.lock() {
            Some(container) => Arc::clone(container),
            unopened => Arc::clone(unopened.insert(self.format.open(self.input.clone())?.into())),
        };
        Ok(match container.node(path)? {
            Node::Array(array) => {
                Parsed::Array(ArrayMetadata::parse(&*container, path, array, &self.input)?.into())
            }
            Node::Group(group) => {
                let _charge = self.input.memory.charge(attributes::size_in_memory(&group.attrs))?;
                let (attrs, format) = (attributes::shown(&group.attrs), container.format());
                let article = if format.starts_with(['n', 'H']) { "an" } else { "a" };
                let inside = if path.is_empty() { "" } else { "a group in " };
                Parsed::Group(Arc::new(GroupMetadata {
                    kind: format!("{inside}{article} {format} file"),
                    attr_dtypes: attributes::dtypes(&group.attrs),
                    members: group.members,
                    coordinates: if container.follows_cf() { coordinate_names(&attrs) } else { Vec::new() },
                    attrs: Value::Object(attrs).to_string(),
                }))
            }
        })
    }

    fn recall(&self, path: &str) -> Option<Parsed> {
        let (fingerprint, parsed) = self.cache.get(&(self.name.clone(), Some(path.into())))?;
        (fingerprint == self.pinned.token.fingerprint()).then_some(parsed)
    }

    fn remember(&self, path: Option<String>, parsed: Parsed) {
        if let Some(token) = self.pinned.reliable_token() {
            self.cache.insert((self.name.clone(), path), token.fingerprint(), parsed, &self.input.memory);
        }
    }
}

/// The error for a file that starts with `head`, and has none of the formats.
fn unknown(head: &[u8]) -> Error {
    const READ: &str = "mounts read Zarr, NetCDF, HDF5, TIFF, npy, npz and safetensors";
    match Format::other(head) {
        _ if head.is_empty() => error!(InvalidArgument, "the file is empty"),
        Some(what) => error!(InvalidArgument, "it is {what} ({READ})"),
        None => error!(InvalidArgument, "the file's first bytes are of no known format; {READ}"),
    }
}
