//! The table of mounts, and what a name under one of them stands for.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrayd_memory::Memory;
use arrayd_source::{Mode, Opening};
use arrayd_tensor::{Cancel, DType, Error, Result, Shape, bail, error};

use crate::draft::Existing;
use crate::file::MetadataCache;
use crate::finder::{Finder, Found, Group, MayRead};
use crate::joined::Collection;
use crate::name::{self, about};
use crate::storage::{Bucket, Folder, Network, Storage};
use crate::zarr::{Changes, ReadHistory};
use crate::{Described, Listed, Mounted, group, listing};

/// How many of its arrays the error for a whole group or file names.
const EXAMPLES: usize = 5;

/// A folder or a place on S3, and the name under which its arrays appear.
#[derive(Clone, Debug)]
pub struct Mount {
    /// The first segment of its arrays' names.
    pub name: String,
    /// A folder, or `s3://bucket/prefix`.
    pub location: String,
    /// What requests may do there.
    pub access: Access,
}

/// What requests may do in a mount.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    /// They only read.
    Read,
    /// They may create Zarr arrays too.
    Create,
    /// They may also append to Zarr arrays, overwrite them and delete them.
    Edit,
}

impl std::fmt::Display for Access {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Read => "read-only",
            Self::Create => "writable",
            Self::Edit => "editable",
        })
    }
}

impl Mount {
    /// Reads `NAME=LOCATION`.
    pub fn parse(text: &str, access: Access) -> Result<Self> {
        let Some((name, location)) = text.split_once('=').filter(|(_, location)| !location.is_empty()) else {
            bail!(InvalidArgument, "a mount is NAME=FOLDER or NAME=s3://BUCKET/PREFIX");
        };
        check_mount_name(name)?;
        Ok(Self { name: name.into(), location: location.into(), access })
    }
}

fn check_mount_name(name: &str) -> Result<()> {
    if !name::is_valid(name) || name.contains('/') {
        bail!(InvalidArgument, "a mount's name is one segment of an array's name, which {name:?} is not");
    }
    Ok(())
}

/// All of a server's mounts.
#[derive(Debug, Default)]
pub struct Mounts {
    places: BTreeMap<String, Place>,
    cache: Arc<MetadataCache>,
}

#[derive(Debug)]
struct Place {
    storage: Storage,
    history: Arc<ReadHistory>,
    changes: Arc<Changes>,
    access: Access,
}

impl Mounts {
    /// Checks the mounts, without using the network. Without keys in the environment, requests to S3
    /// are unsigned, unless `instance_credentials` lets it ask the machine or the container for some.
    pub fn new(mounts: &[Mount], instance_credentials: bool) -> Result<Self> {
        let (mut places, mut network) = (BTreeMap::new(), None);
        for Mount { name, location, access } in mounts {
            check_mount_name(name)?;
            let storage = match location.split_once("://") {
                None => Folder::new(location).map(|folder| Storage::Folder(folder.into())),
                Some(("s3", place)) => {
                    let network = match &network {
                        Some(network) => Arc::clone(network),
                        None => Arc::clone(network.insert(Arc::new(Network::start()?))),
                    };
                    Bucket::new(place, instance_credentials, network)
                        .map(|bucket| Storage::Bucket(bucket.into()))
                }
                Some((scheme, _)) => Err(error!(
                    InvalidArgument,
                    "{scheme}:// is unknown; a location is a folder or s3://BUCKET/PREFIX"
                )),
            };
            let storage = storage.map_err(|error| error.about(format_args!("mount {name:?}")))?;
            let place = Place { storage, history: Arc::default(), changes: Arc::default(), access: *access };
            if places.insert(name.clone(), place).is_some() {
                bail!(InvalidArgument, "two mounts are named {name:?}");
            }
        }
        Ok(Self { places, cache: Arc::default() })
    }

    /// The names of the mounts, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.places.keys().map(String::as_str)
    }

    /// Whether the first segment of `name` is a mount's name.
    pub fn covers(&self, name: &str) -> bool {
        self.places.contains_key(name::split(name).0)
    }

    /// Whether `name` is under a mount in which arrays may be created.
    pub fn is_writable(&self, name: &str) -> bool {
        self.places.get(name::split(name).0).is_some_and(|place| place.access >= Access::Create)
    }

    /// Refuses a save in this `mode` unless the mount of `name` allows it.
    pub fn check_mode(&self, name: &str, mode: &Mode) -> Result<()> {
        match mode {
            Mode::Replace if self.is_writable(name) => Ok(()),
            Mode::Replace => {
                bail!(PermissionDenied, "array {name:?} is in a read-only mount (--mount, not --mount-rw)")
            }
            Mode::Overwrite | Mode::Append => self.check_editable(name),
            Mode::At(_) => {
                let advice = "under --mount-edit, a Zarr array can be appended to or overwritten";
                let refusal =
                    format!("a region of {name:?} cannot be written, since it is in a mount; {advice}");
                self.check_editable(name).map_err(|_| error!(PermissionDenied, "{refusal}"))?;
                bail!(InvalidArgument, "{refusal}")
            }
        }
    }

    /// Fails unless the mount of `name` lets arrays be appended to, overwritten and deleted.
    pub fn check_editable(&self, name: &str) -> Result<()> {
        if self.places.get(name::split(name).0).is_none_or(|place| place.access < Access::Edit) {
            bail!(
                PermissionDenied,
                "{name:?} cannot be appended to, overwritten or deleted: its mount is no --mount-edit"
            );
        }
        Ok(())
    }

    /// The dtype of the values and the shape of the Zarr array that an append to `name` would change, if there is one.
    pub fn target(&self, name: &str, memory: &Memory, cancel: &Cancel) -> Result<Option<(DType, Shape)>> {
        self.check_editable(name)?;
        let storage = &self.place(name).map_err(about(name))?.storage;
        if Existing::find(storage, name::split(name).1, memory, cancel).map_err(about(name))?.is_none() {
            return Ok(None);
        }
        let header = self.open(name, &Opening::default(), None, memory, cancel)?.header;
        Ok(Some((header.dtype(), header.grid.shape)))
    }

    /// Opens an array as it is now. With a `version`, its chunks must be those that it had then.
    pub fn open(
        &self,
        name: &str,
        opening: &Opening,
        version: Option<u64>,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Mounted> {
        self.open_for(&|_| true, name, opening, version, memory, cancel)
    }

    /// The same for a caller with limited rights. A join is ordered and checked by its parts' coordinates, so it is
    /// refused if one of those could be an array that the caller may not read.
    pub fn open_for(
        &self,
        may_read: MayRead,
        name: &str,
        Opening { join, decoding }: &Opening,
        version: Option<u64>,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Mounted> {
        let finder = self.finder(name, memory, cancel).map_err(about(name))?;
        let mut array = match join {
            Some(join) => Collection::new(name, join, Finder { may_read, ..finder })?.join("", *decoding)?,
            None => match finder.find(name).map_err(about(name))? {
                Found::Array(mut array, place) => {
                    array.decode(*decoding, &place, &finder).map(|()| *array)?
                }
                Found::Group(group) => refuse_group(name, &group, &finder).map_err(about(name))?,
                Found::Nothing => finder.missing(name).map_err(about(name))?,
            },
        };
        if let Some(version) = version {
            array.pin(version, &self.place(name)?.history, cancel)?;
        }
        Ok(array)
    }

    /// What `name` stands for, an array or a group. `may_read` limits a join as in [`open_for`](Self::open_for).
    pub fn describe(
        &self,
        may_read: MayRead,
        name: &str,
        opening: &Opening,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Described> {
        group::describe(name, opening, may_read, &self.finder(name, memory, cancel).map_err(about(name))?)
    }

    /// Up to `size` arrays of `mount` whose names start with `prefix` and sort after `after`, in order, and
    /// among them what cannot be read.
    pub fn list(
        &self,
        mount: &str,
        prefix: &str,
        after: &str,
        size: usize,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Vec<Listed>> {
        listing::list(mount, prefix, after, size, &self.finder(mount, memory, cancel)?)
    }

    /// Fails unless the mount's storage answers. It asks as little of it as it can.
    pub fn probe(&self, mount: &str, cancel: &Cancel) -> Result<()> {
        let storage = &self.place(mount)?.storage;
        storage.check_root().and_then(|()| storage.occupant("", cancel)).map(drop)
    }

    /// The mounts in which arrays may be created.
    pub(crate) fn writable(&self) -> impl Iterator<Item = (&str, &Storage)> {
        self.places
            .iter()
            .filter(|(_, place)| place.access >= Access::Create)
            .map(|(name, place)| (name.as_str(), &place.storage))
    }

    fn place(&self, name: &str) -> Result<&Place> {
        if !name::is_valid(name) {
            bail!(InvalidArgument, "this is not a valid name under a mount");
        }
        self.places.get(name::split(name).0).ok_or_else(|| error!(NotFound, "there is no such mount"))
    }

    pub(crate) fn changes(&self, mount: &str) -> Result<&Arc<Changes>> {
        Ok(&self.place(mount)?.changes)
    }

    pub(crate) fn finder<'a>(
        &'a self,
        name: &str,
        memory: &'a Memory,
        cancel: &'a Cancel,
    ) -> Result<Finder<'a>> {
        let Place { storage, changes, .. } = self.place(name)?;
        Ok(Finder { storage, cache: &self.cache, changes, memory, cancel, may_read: &|_| true })
    }
}

/// The error for loading `group`, which names some of its arrays.
fn refuse_group<T>(name: &str, group: &Group, finder: &Finder) -> Result<T> {
    let Some(kind) = finder.kind(group)? else { return finder.missing(name) };
    let listed = listing::list(name::split(name).0, &format!("{name}/"), "", EXAMPLES + 1, finder)?;
    Err(not_an_array(&kind, listed.into_iter().filter_map(Result::ok).map(|array| array.name)))
}

fn not_an_array(what: &str, mut names: impl Iterator<Item = String>) -> Error {
    let some: Vec<_> = names.by_ref().take(EXAMPLES).map(|name| format!("{name:?}")).collect();
    let some = if some.is_empty() { "none that can be read".into() } else { some.join(", ") };
    let more = if names.next().is_some() { " and more" } else { "" };
    error!(InvalidArgument, "it is {what}, not an array; of arrays it holds {some}{more}")
}
