//! The table of mounts, and what a name under one of them stands for.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrayd_memory::Memory;
use arrayd_tensor::{Cancel, Code, Error, Result, bail, error};

use crate::name::{self, about};
use crate::npy::{Archive, Npy};
use crate::storage::{Bucket, Folder, Network, Storage};
use crate::zarr::{Node, ReadHistory, Zarr};
use crate::{Description, Mounted, listing};

/// How many of its arrays the error for a whole group or npz file names.
const EXAMPLES: usize = 5;

/// A folder or a place on S3, and the name under which its arrays appear.
#[derive(Clone, Debug)]
pub struct Mount {
    /// The first segment of its arrays' names.
    pub name: String,
    /// A folder, or `s3://bucket/prefix`.
    pub location: String,
    /// Whether arrays may be created there.
    pub writable: bool,
}

impl Mount {
    /// Reads `NAME=LOCATION`.
    pub fn parse(text: &str, writable: bool) -> Result<Self> {
        let Some((name, location)) = text.split_once('=').filter(|(_, location)| !location.is_empty()) else {
            bail!(InvalidArgument, "a mount is NAME=FOLDER or NAME=s3://BUCKET/PREFIX");
        };
        check_mount_name(name)?;
        Ok(Self { name: name.into(), location: location.into(), writable })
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
pub struct Mounts(BTreeMap<String, Place>);

#[derive(Debug)]
struct Place {
    storage: Storage,
    history: Arc<ReadHistory>,
    writable: bool,
}

impl Mounts {
    /// Checks the mounts, without using the network. Without keys in the environment, requests to S3
    /// are unsigned, unless `instance_credentials` lets it ask the machine or the container for some.
    pub fn new(mounts: &[Mount], instance_credentials: bool) -> Result<Self> {
        let (mut places, mut network) = (BTreeMap::new(), None);
        for Mount { name, location, writable } in mounts {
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
            let place = Place { storage, history: Arc::default(), writable: *writable };
            if places.insert(name.clone(), place).is_some() {
                bail!(InvalidArgument, "two mounts are named {name:?}");
            }
        }
        Ok(Self(places))
    }

    /// The names of the mounts, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Whether the first segment of `name` is a mount's name.
    pub fn covers(&self, name: &str) -> bool {
        self.0.contains_key(name::split(name).0)
    }

    /// Whether `name` is under a mount in which arrays may be created.
    pub fn is_writable(&self, name: &str) -> bool {
        self.0.get(name::split(name).0).is_some_and(|place| place.writable)
    }

    /// Reads an array's metadata afresh.
    pub fn open(&self, name: &str, memory: &Memory, cancel: &Cancel) -> Result<Mounted> {
        self.find(name, memory, cancel).map_err(about(name))
    }

    /// Opens an array whose chunks must be those that it had at `version`.
    pub fn open_at(&self, name: &str, version: u64, memory: &Memory, cancel: &Cancel) -> Result<Mounted> {
        let mut array = self.open(name, memory, cancel)?;
        array.pin(version, &self.place(name)?.history, cancel)?;
        Ok(array)
    }

    /// Up to `size` arrays of `mount` whose names start with `prefix` and sort after `after`, in order.
    pub fn list(
        &self,
        mount: &str,
        prefix: &str,
        after: &str,
        size: usize,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Vec<Description>> {
        listing::list(mount, &self.place(mount)?.storage, prefix, after, size, memory, cancel)
    }

    /// Fails unless the mount's storage answers. It asks as little of it as it can.
    pub fn probe(&self, mount: &str, cancel: &Cancel) -> Result<()> {
        let storage = &self.place(mount)?.storage;
        storage.check_root().and_then(|()| storage.occupant("", cancel)).map(drop)
    }

    /// The mounts in which arrays may be created.
    pub(crate) fn writable(&self) -> impl Iterator<Item = (&str, &Storage)> {
        self.0.iter().filter(|(_, place)| place.writable).map(|(name, place)| (name.as_str(), &place.storage))
    }

    fn place(&self, name: &str) -> Result<&Place> {
        if !name::is_valid(name) {
            bail!(InvalidArgument, "this is not a valid name under a mount");
        }
        self.0.get(name::split(name).0).ok_or_else(|| error!(NotFound, "there is no such mount"))
    }

    fn find(&self, name: &str, memory: &Memory, cancel: &Cancel) -> Result<Mounted> {
        let (storage, key) = (&self.place(name)?.storage, name::split(name).1);
        // A folder may be named like a file.
        if key.ends_with(".npy")
            && let Some(npy) = unless_folder(Npy::open(storage, key, memory, cancel))?
        {
            return Ok(Mounted::npy(name, npy));
        }
        for file in name::ancestors(key).chain([key]).filter(|file| file.ends_with(".npz")) {
            let Some(archive) = unless_folder(Archive::open(storage, file, memory, cancel))? else {
                continue;
            };
            return match key[file.len()..].strip_prefix('/') {
                Some(member) => Ok(Mounted::npy(name, archive.member(member, memory, cancel)?)),
                None => {
                    Err(not_an_array("an npz file", archive.names().map(|member| name::join(name, member))))
                }
            };
        }
        match Zarr::open(storage, name, memory, cancel)? {
            Node::Array(zarr, header) => return Ok(Mounted::zarr(zarr, *header)),
            Node::Other if !storage.has(&name::join(key, ".zgroup"), cancel)? => {
                storage.check_root()?;
                bail!(NotFound, "there is no such array")
            }
            Node::Group | Node::Other => {}
        }
        let arrays = self.list(name::split(name).0, &format!("{name}/"), "", EXAMPLES + 1, memory, cancel)?;
        Err(not_an_array("a Zarr group", arrays.into_iter().map(|array| array.name)))
    }
}

fn unless_folder<T>(opened: Result<Option<T>>) -> Result<Option<T>> {
    opened.or_else(|error| if error.code() == Code::NotFound { Ok(None) } else { Err(error) })
}

fn not_an_array(what: &str, mut names: impl Iterator<Item = String>) -> Error {
    let some: Vec<_> = names.by_ref().take(EXAMPLES).map(|name| format!("{name:?}")).collect();
    let some = if some.is_empty() { "none that can be read".into() } else { some.join(", ") };
    let more = if names.next().is_some() { " and more" } else { "" };
    error!(InvalidArgument, "it is {what}, not an array; of arrays it holds {some}{more}")
}
