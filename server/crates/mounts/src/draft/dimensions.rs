//! Keeps the dimensions of a group consistent, since xarray opens no group in which they are not.

use std::collections::{HashMap, HashSet};

use arrayd_memory::Memory;
use arrayd_tensor::{Cancel, Code, Error, Result, error};
use serde::Deserialize;

use crate::name::{self, about};
use crate::storage::{Object, Span, Storage};
use crate::zarr::{MAX_METADATA, parse_json};

/// How many arrays' metadata are fetched at once.
const AT_ONCE: usize = 16;

const IN_MEMBER: &str = "in the group's array";

/// Whether `error` tells of an array that lies beside a saved one, which its caller may have no right to know of.
pub fn names_other_member(error: &Error) -> bool {
    error.code() == Code::Conflict && error.message().contains(IN_MEMBER)
}

/// The length that an array gives each of its dimensions' names. A 0-d array has one entry, its own name with
/// `None`, since xarray refuses a 0-d array that is named like a dimension.
pub type Lengths = Vec<(String, Option<usize>)>;

/// The [`Lengths`] of the array at `key`.
pub fn lengths(key: &str, shape: &[usize], dims: impl IntoIterator<Item = Option<String>>) -> Lengths {
    if shape.is_empty() {
        return vec![(name::parent(key).1.to_owned(), None)];
    }
    dims.into_iter().zip(shape).filter_map(|(dim, &len)| Some((dim?, Some(len)))).collect()
}

/// The lengths that some arrays of one group give its dimensions.
#[derive(Default)]
pub struct Dimensions {
    /// For each dimension's name, the lengths that it has been given, each with the key of an array that
    /// gives it.
    known: HashMap<String, Vec<(Option<usize>, String)>>,
    /// The arrays that have been read from storage.
    read: HashSet<String>,
}

/// All that is needed of an array's metadata. Arrays that arrayd cannot read, of strings say, count too.
#[derive(Deserialize)]
pub struct Axes {
    #[serde(default)]
    shape: Option<Vec<usize>>,
}

/// The names of an array's axes, in its `zarr.json` or its `.zattrs`.
#[derive(Default, Deserialize)]
struct Names {
    #[serde(default, alias = "_ARRAY_DIMENSIONS")]
    dimension_names: Option<Vec<Option<String>>>,
}

impl Axes {
    /// The lengths of the array at `key`, by the documents that have its shape and its names. `None` if it is no array.
    pub fn lengths(key: &str, shape: &[u8], names: &[u8]) -> Option<Lengths> {
        let shape = parse_json::<Self>(shape, "metadata").ok()?.shape?;
        let names = parse_json::<Names>(names, "metadata").unwrap_or_default();
        Some(lengths(key, &shape, names.dimension_names.unwrap_or_default()))
    }
}

/// A group whose arrays a request creates or edits.
pub struct GroupCheck {
    storage: Storage,
    key: String,
    is_v2: bool,
    /// Whether this request or another may edit the group's arrays.
    is_changing: bool,
    /// The dimensions of the arrays that the request leaves as they are.
    pub dimensions: Dimensions,
    /// The name of each of the request's arrays, and the lengths that it is to give its dimensions.
    new: Vec<(String, Lengths)>,
    /// The lengths that the edited ones have now.
    old: Vec<(String, Option<usize>)>,
}

impl GroupCheck {
    pub fn new(storage: &Storage, key: &str, is_v2: bool, is_changing: bool) -> Self {
        let (dimensions, new, old) = Default::default();
        Self { storage: storage.clone(), key: key.into(), is_v2, is_changing, dimensions, new, old }
    }

    /// Adds one of the request's arrays. `old` are its lengths now, if it exists. `is_changing` says that the
    /// request's record does not have all of its `lengths`.
    pub fn add(&mut self, name: &str, lengths: Lengths, old: Option<Lengths>, is_changing: bool) {
        self.dimensions.read.extend(old.is_some().then(|| name::split(name).1.to_owned()));
        self.old.extend(old.into_iter().flatten());
        self.new.push((name.into(), lengths));
        self.is_changing |= is_changing;
    }

    /// Gives a dimension of the array called `name`, if that is one of its own, the length that it was added without.
    pub fn set_length(&mut self, name: &str, dim: &str, len: usize) {
        let own = self.new.iter_mut().filter(|(own, _)| own == name);
        own.for_each(|(_, lengths)| lengths.push((dim.into(), Some(len))));
    }

    /// Refuses arrays that disagree with each other or with the group, and gives their dimensions.
    pub fn check_all(&mut self, memory: &Memory, cancel: &Cancel) -> Result<Dimensions> {
        if !self.old.is_empty() {
            self.dimensions.read(&self.storage, &self.key, self.is_v2, memory, cancel)?;
            // A dimension on which the group disagrees already may be mended one array at a time.
            let disputed = self.old.iter().filter(|&length| self.dimensions.clash([length]).is_some());
            let disputed: HashSet<_> = disputed.map(|(dim, _)| dim).collect();
            self.new.iter_mut().for_each(|(_, lengths)| lengths.retain(|(dim, _)| !disputed.contains(dim)));
        }
        let mut wanted = Dimensions::default();
        for (name, lengths) in &self.new {
            wanted.add(name, lengths);
            if let Some(clash) = wanted.clash(lengths) {
                return Err(about(name)(error!(InvalidArgument, "{clash}, which this request saves")));
            }
        }
        self.check(memory, cancel).map(|()| wanted)
    }

    /// Refuses arrays that disagree with those that the group has gained since the last check.
    pub fn check(&mut self, memory: &Memory, cancel: &Cancel) -> Result<()> {
        self.dimensions.read(&self.storage, &self.key, self.is_v2, memory, cancel)?;
        self.agree_with(&self.dimensions)
    }

    /// Reads the whole group again if it may have been edited. Of two requests that do so after they have published, at
    /// least one sees the arrays of the other.
    pub fn check_published(&self, memory: &Memory, cancel: &Cancel) -> Result<()> {
        let mut others = Dimensions::default();
        if self.is_changing {
            others.read.extend(self.new.iter().map(|(name, _)| name::split(name).1.to_owned()));
            others.read(&self.storage, &self.key, self.is_v2, memory, cancel)?;
        }
        self.agree_with(&others)
    }

    fn agree_with(&self, others: &Dimensions) -> Result<()> {
        let advice =
            if self.old.is_empty() { "" } else { "; change all the arrays of that dimension in one request" };
        self.new.iter().try_for_each(|(name, lengths)| match others.clash(lengths) {
            Some(clash) => {
                Err(about(name)(error!(Conflict, "{clash}, so xarray could not open the group{advice}")))
            }
            None => Ok(()),
        })
    }
}

impl Dimensions {
    pub fn add(&mut self, key: &str, lengths: &Lengths) {
        for (dim, len) in lengths {
            let known = self.known.entry(dim.clone()).or_default();
            if known.iter().all(|(other, _)| other != len) {
                known.push((*len, key.into()));
            }
        }
    }

    pub fn has(&self, dim: &str) -> bool {
        self.known.contains_key(dim)
    }

    /// How `lengths` disagree with these, if they do, in words.
    pub fn clash<'a>(
        &self,
        lengths: impl IntoIterator<Item = &'a (String, Option<usize>)>,
    ) -> Option<String> {
        let describe = |len: Option<usize>| {
            len.map_or("a 0-d array".into(), |len| format!("a dimension of length {len}"))
        };
        lengths.into_iter().find_map(|(dim, len)| {
            let (other, key) = self.known.get(dim)?.iter().find(|(other, _)| other != len)?;
            let (own, other, array) = (describe(*len), describe(*other), name::parent(key).1);
            Some(format!("{dim:?} would be {own}, but is {other} {IN_MEMBER} {array:?}"))
        })
    }

    /// Adds the arrays of the group at `key` that have not been read yet.
    fn read(
        &mut self,
        storage: &Storage,
        key: &str,
        is_v2: bool,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<()> {
        let found = storage.entries(key, "", "", memory, cancel)?;
        let folders = found.entries.iter().filter(|entry| entry.is_folder && name::is_valid(&entry.name));
        let arrays: Vec<_> = folders
            .map(|entry| name::join(key, &entry.name))
            .filter(|array| !self.read.contains(array))
            .collect();
        for arrays in arrays.chunks(AT_ONCE) {
            cancel.check()?;
            let texts = fetch(storage, arrays, if is_v2 { ".zarray" } else { "zarr.json" }, memory, cancel)?;
            let attrs = if is_v2 { fetch(storage, arrays, ".zattrs", memory, cancel)? } else { Vec::new() };
            for (at, (array, text)) in arrays.iter().zip(texts).enumerate() {
                let Some(text) = text else { continue };
                let names = attrs.get(at).and_then(Option::as_ref).unwrap_or(&text);
                let _parsed = memory.charge(8 * text.bytes.len().max(names.bytes.len()))?;
                self.read.insert(array.clone());
                Axes::lengths(array, &text.bytes, &names.bytes).inspect(|lengths| self.add(array, lengths));
            }
        }
        Ok(())
    }
}

/// Reads this `file` of each array. One that is absent or can never be read gives `None`.
fn fetch(
    storage: &Storage,
    arrays: &[String],
    file: &str,
    memory: &Memory,
    cancel: &Cancel,
) -> Result<Vec<Option<Object>>> {
    let keys: Vec<_> = arrays.iter().map(|array| name::join(array, file)).collect();
    if let Ok(keys) = <&[String; AT_ONCE]>::try_from(&keys[..])
        && let Ok(all) = storage.read_each(keys, MAX_METADATA, memory, cancel)
    {
        return Ok(all.into());
    }
    let read = |key: &String| {
        storage.read(key, Span::AtMost(MAX_METADATA), memory, cancel).or_else(|error| match error.code() {
            Code::InvalidArgument | Code::NotFound => Ok(None),
            Code::PermissionDenied if matches!(storage, Storage::Folder(_)) => Ok(None),
            _ => Err(error),
        })
    };
    keys.iter().map(read).collect()
}
