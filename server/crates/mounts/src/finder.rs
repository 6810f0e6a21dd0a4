//! Finds what a name under a mount stands for: a Zarr array, a member of a file, or a group of those.

use std::sync::Arc;

use arrayd_memory::{Charge, Memory};
use arrayd_tensor::{Cancel, Result, bail};

use crate::file::{GroupMetadata, Location, Member, MetadataCache, OpenFile};
use crate::storage::{Entry, Storage, VersionToken};
use crate::zarr::{self, Changes, Node, Zarr};
use crate::{Mounted, name};

/// Where something is, or may be.
#[derive(Clone)]
pub enum Place {
    /// A folder, perhaps in a zip archive, which may be a Zarr array or group.
    Folder(Storage, String),
    /// A file that has not been opened, and its version token if a listing gave that.
    File(Storage, String, Option<VersionToken>),
    /// A path inside a file.
    Member(Arc<OpenFile>, String),
}

impl Place {
    /// The place at `path` below the group that is `up` levels above this one, unless that would leave the file or
    /// the mount.
    pub fn relative(&self, up: usize, path: &str) -> Option<Self> {
        let moved = |key: &str| Some(name::below(name::above(key, up)?, path));
        match self {
            Self::Folder(storage, key) => Some(Self::Folder(storage.clone(), moved(key)?)),
            Self::Member(file, inside) => Some(Self::Member(file.clone(), moved(inside)?)),
            Self::File(..) => None,
        }
    }
}

/// What is at a place.
pub enum Found {
    Array(Box<Mounted>, Place),
    Group(Group),
    Nothing,
}

/// Something that may hold arrays.
#[derive(Clone)]
pub enum Group {
    /// A folder that is no Zarr array, if it exists at all.
    Folder {
        storage: Storage,
        key: String,
        is_zarr_v3: bool,
    },
    InFile {
        file: Arc<OpenFile>,
        path: String,
        metadata: Arc<GroupMetadata>,
    },
}

/// What is directly inside a group.
pub struct Children {
    /// The device and inode of a local folder.
    pub identity: Option<(u64, u64)>,
    pub children: Vec<Child>,
    _charge: Charge,
}

pub struct Child {
    /// The last segment of its name.
    pub name: String,
    pub place: Place,
    pub is_link: bool,
}

/// Whether a caller may read a name.
pub type MayRead<'a> = &'a (dyn Fn(&str) -> bool + Sync);

/// One request's way into a mount.
#[derive(Clone, Copy)]
pub struct Finder<'a> {
    pub storage: &'a Storage,
    pub cache: &'a Arc<MetadataCache>,
    pub changes: &'a Arc<Changes>,
    pub memory: &'a Memory,
    pub cancel: &'a Cancel,
    /// Which arrays may be opened as coordinates.
    pub may_read: MayRead<'a>,
}

impl Finder<'_> {
    /// What the full `name` stands for.
    pub fn find(&self, name: &str) -> Result<Found> {
        let (mount, key) = name::split(name);
        self.descend(mount, &Place::Folder(self.storage.clone(), String::new()), key)
    }

    /// What is at `path` below `place`, whose full name is `name`.
    pub fn descend(&self, name: &str, place: &Place, path: &str) -> Result<Found> {
        let full = name::below(name, path);
        let (storage, base) = match place {
            Place::Folder(storage @ Storage::Zip(archive), key) => {
                let key = if key.is_empty() { archive.key_of(path).into() } else { name::below(key, path) };
                return self.open(&full, &Place::Folder(storage.clone(), key));
            }
            Place::Folder(storage, key) => (storage, key),
            Place::Member(file, inside) => {
                return self.open(&full, &Place::Member(file.clone(), name::below(inside, path)));
            }
            Place::File(storage, key, token) => {
                let location = Location { name, storage, key, token: token.as_ref() };
                let Some(file) = OpenFile::open(location, self.cache, self.memory, self.cancel)? else {
                    return Ok(Found::Nothing);
                };
                let root = match file.archive()? {
                    Some(archive) => Place::Folder(Storage::Zip(archive.into()), String::new()),
                    None => Place::Member(file.into(), String::new()),
                };
                return self.descend(name, &root, path);
            }
        };
        // Any of the path's starts may be a file. On S3 each try is a round trip, so the likely ones come first.
        let starts = name::ancestors(path).chain([path]).filter(|start| !start.is_empty());
        let (likely, others): (Vec<_>, Vec<_>) = starts.partition(|start| is_named_like_a_file(start));
        let in_file = |starts: Vec<&str>| {
            for start in starts {
                let file = Place::File(storage.clone(), name::below(base, start), None);
                match self.descend(
                    &name::below(name, start),
                    &file,
                    path[start.len()..].trim_start_matches('/'),
                )? {
                    Found::Nothing => {}
                    found => return Ok(Some(found)),
                }
            }
            Ok(None)
        };
        if let Some(found) = in_file(likely)? {
            return Ok(found);
        }
        match self.open(&full, &Place::Folder(storage.clone(), name::below(base, path)))? {
            Found::Group(folder @ Group::Folder { is_zarr_v3: false, .. }) => {
                Ok(in_file(others)?.unwrap_or(Found::Group(folder)))
            }
            found => Ok(found),
        }
    }

    /// What is at `place`, whose full name is `name`.
    pub fn open(&self, name: &str, place: &Place) -> Result<Found> {
        self.cancel.check()?;
        Ok(match place {
            Place::File(..) => self.descend(name, place, "")?,
            Place::Folder(storage, key) => match self.open_zarr(storage, key)? {
                Node::Array(mut zarr) => {
                    if !matches!(storage, Storage::Zip(_)) {
                        zarr.follow(self.changes, key);
                    }
                    Found::Array(Mounted::zarr(name, zarr).into(), place.clone())
                }
                node => {
                    let is_zarr_v3 = matches!(node, Node::Group);
                    Found::Group(Group::Folder { storage: storage.clone(), key: key.clone(), is_zarr_v3 })
                }
            },
            Place::Member(file, path) => match file.member(path)? {
                Member::Array(array) => Found::Array(Mounted::file(name, array).into(), place.clone()),
                Member::Group(metadata) => {
                    Found::Group(Group::InFile { file: file.clone(), path: path.clone(), metadata })
                }
            },
        })
    }

    /// An array may lack some or all of its metadata while this server overwrites it, so that is waited for.
    fn open_zarr(&self, storage: &Storage, key: &str) -> Result<Node> {
        self.changes.wait_for_replacement(key, self.cancel)?;
        loop {
            let node = Zarr::open(storage, key, self.memory, self.cancel)?;
            if !self.changes.wait_for_replacement(key, self.cancel)? {
                return Ok(node);
            }
        }
    }

    /// The children of `group` whose names start with `prefix`, in no order. Those that sort before `from` may be left out.
    pub fn children(&self, group: &Group, prefix: &str, from: &str) -> Result<Children> {
        let bytes = |path: &str, name: &str| size_of::<Child>() + path.len() + 2 * name.len();
        match group {
            Group::Folder { storage, key, .. } => {
                let found = storage.entries(key, prefix, from, self.memory, self.cancel)?;
                let _charge =
                    self.memory.charge(found.entries.iter().map(|entry| bytes(key, &entry.name)).sum())?;
                let child = |Entry { name, is_folder, is_link, token }: Entry| {
                    let (storage, key) = (storage.clone(), name::below(key, &name));
                    let place = if is_folder {
                        Place::Folder(storage, key)
                    } else {
                        Place::File(storage, key, token)
                    };
                    Child { name, place, is_link }
                };
                let entries = found.entries.into_iter();
                let arrays =
                    entries.filter(|entry| entry.is_folder || !zarr::METADATA_FILES.contains(&&*entry.name));
                Ok(Children { identity: found.identity, children: arrays.map(child).collect(), _charge })
            }
            Group::InFile { file, path, metadata } => {
                let members = || metadata.members.iter().filter(|name| name.starts_with(prefix));
                let _charge = self.memory.charge(members().map(|name| bytes(path, name)).sum())?;
                let child = |name: &String| {
                    let place = Place::Member(file.clone(), name::below(path, name));
                    Child { name: name.clone(), place, is_link: false }
                };
                Ok(Children { identity: None, children: members().map(child).collect(), _charge })
            }
        }
    }

    /// What `group` is, as in "it is a Zarr group". `None` if it is a folder that does not exist, or is no Zarr group.
    pub fn kind(&self, group: &Group) -> Result<Option<String>> {
        Ok(match group {
            Group::InFile { metadata, .. } => Some(metadata.kind.clone()),
            Group::Folder { storage: Storage::Zip(_), key, .. } if key.is_empty() => {
                Some("a zipped Zarr store".into())
            }
            Group::Folder { storage, key, is_zarr_v3 } => (*is_zarr_v3
                || storage.has(&name::below(key, ".zgroup"), self.cancel)?)
            .then(|| "a Zarr group".into()),
        })
    }

    /// The error for a name that stands for nothing.
    pub fn missing<T>(&self, name: &str) -> Result<T> {
        self.storage.check_root()?;
        let hint = if name.contains('*') { "; a * is a pattern only beside concat or stack" } else { "" };
        bail!(NotFound, "there is no such array{hint}")
    }
}

fn is_named_like_a_file(path: &str) -> bool {
    let ending = name::parent(path).1.rsplit_once('.').map(|(_, ending)| ending);
    ending.is_some_and(|ending| ending != "zarr" && ending.starts_with(char::is_alphabetic))
}

/// Whether it is a file such as `.DS_Store`, which only a name of its own reaches.
pub fn is_hidden(child: &Child) -> bool {
    matches!(child.place, Place::File(..)) && child.name.starts_with('.')
}
