//! Keeps the dimensions of a group consistent, since xarray opens no group in which they are not.

use std::collections::{HashMap, HashSet};

use arrayd_memory::Memory;
use arrayd_tensor::{Cancel, Code, Result};
use serde::Deserialize;

use crate::name;
use crate::storage::{Object, Span, Storage};
use crate::zarr::{MAX_METADATA, parse_json};

/// How many arrays' metadata are fetched at once.
const AT_ONCE: usize = 16;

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
struct Axes {
    #[serde(default)]
    shape: Option<Vec<usize>>,
    #[serde(default)]
    dimension_names: Option<Vec<Option<String>>>,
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
            Some(format!("{dim:?} would be {own}, but is {other} in the group's array {array:?}"))
        })
    }

    /// Adds the arrays of the group at `key` that have not been read yet.
    pub fn read(&mut self, storage: &Storage, key: &str, memory: &Memory, cancel: &Cancel) -> Result<()> {
        let found = storage.entries(key, "", "", memory, cancel)?;
        let folders = found.entries.iter().filter(|entry| entry.is_folder && name::is_valid(&entry.name));
        let arrays: Vec<_> = folders
            .map(|entry| name::join(key, &entry.name))
            .filter(|array| !self.read.contains(array))
            .collect();
        for arrays in arrays.chunks(AT_ONCE) {
            cancel.check()?;
            for (array, text) in arrays.iter().zip(fetch(storage, arrays, memory, cancel)?) {
                let Some(text) = text else { continue };
                let _parsed = memory.charge(8 * text.bytes.len())?;
                self.read.insert(array.clone());
                if let Ok(Axes { shape: Some(shape), dimension_names }) = parse_json(&text.bytes, "zarr.json")
                {
                    self.add(array, &lengths(array, &shape, dimension_names.unwrap_or_default()));
                }
            }
        }
        Ok(())
    }
}

/// Reads the `zarr.json` of each array. A file that is absent or can never be read gives `None`.
fn fetch(
    storage: &Storage,
    arrays: &[String],
    memory: &Memory,
    cancel: &Cancel,
) -> Result<Vec<Option<Object>>> {
    let keys: Vec<_> = arrays.iter().map(|array| name::join(array, "zarr.json")).collect();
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
