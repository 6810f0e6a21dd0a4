//! Opens the files that a pattern matches, and joins their arrays.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrayd_source::{Decoding, Dimension, Join};
use arrayd_tensor::{Error, Result, Tuple, bail, error};
use parking_lot::Mutex;

use super::fit::{self, Labelled};
use super::pattern::{self, Matches, has_ending};
use super::{Joined, version_of};
use crate::coordinates::{self, Coordinate};
use crate::finder::{Finder, Found, Place, is_hidden};
use crate::mounted::Reader;
use crate::name::{self, about};
use crate::storage::Occupant;
use crate::{Mounted, parallel};

/// The most members that are named as lacking from the first file.
const MOST_OTHERS: usize = 1000;

/// The files that a pattern matches.
pub struct Collection<'a> {
    pattern: &'a str,
    matches: Matches<'a>,
    join: &'a Join,
    finder: Finder<'a>,
    /// Whether some array has been seen to have the dimension.
    is_dimension_known: AtomicBool,
}

impl<'a> Collection<'a> {
    pub fn new(pattern: &'a str, join: &'a Join, finder: Finder<'a>) -> Result<Self> {
        let matches = pattern::expand(pattern, &finder).map_err(about(pattern))?;
        Ok(Self { pattern, matches, join, finder, is_dimension_known: false.into() })
    }

    /// What the pattern stands for in the first of its files, and the full name of that.
    pub fn first(&self) -> Result<(String, Found)> {
        for (name, place) in &self.matches.found {
            if let Some(found) = self.find(name, place, "")? {
                return Ok((name::below(name, self.matches.rest), found));
            }
        }
        Err(self.no_match())
    }

    /// Parses the `members` of the group that the pattern stands for, so that each file is opened once for all of them.
    /// Gives the other members that any file has, each with the name of one such file.
    pub fn survey(&self, members: &HashSet<&str>) -> Result<Vec<(String, String)>> {
        let others = Mutex::new(BTreeMap::new());
        let parse = |(name, place): &(String, Place)| {
            let Some(Found::Group(group)) = self.find(name, place, "")? else { return Ok(()) };
            for child in
                self.finder.children(&group, "", "")?.children.iter().filter(|child| !is_hidden(child))
            {
                if !members.contains(&*child.name) {
                    let mut others = others.lock();
                    if others.len() < MOST_OTHERS {
                        others.entry(child.name.clone()).or_insert_with(|| self.name_in(name, ""));
                    }
                } else if let Place::Member(file, path) = &child.place {
                    // A member that fails will do so again when it is joined.
                    drop(file.member(path));
                }
            }
            Ok(())
        };
        parallel::map(&self.matches.found, self.finder.storage.is_remote(), parse)?;
        Ok(others.into_inner().into_iter().collect())
    }

    /// The joined array that the pattern stands for, or its `member` if it stands for a group.
    pub fn join(&self, member: &str, decoding: Decoding) -> Result<Mounted> {
        let name = name::below(self.pattern, member);
        let open = |(file, place): &(String, Place)| match self.find(file, place, member)? {
            Some(Found::Array(array, place)) => self.label(*array, &place, decoding).map(Some),
            Some(_) => bail!(InvalidArgument, "{:?} is not an array", self.name_in(file, member)),
            None => Ok(None),
        };
        let parts = parallel::map(&self.matches.found, self.finder.storage.is_remote(), open)
            .map_err(about(&name))?;
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        if parts.is_empty() {
            return Err(self.no_match());
        }
        let is_shared = parts[0].own.is_some();
        let version = version_of(parts.iter().map(|part| &part.array));
        let mut fitted = fit::together(parts, self.join, decoding).map_err(about(&name))?;
        // An array that lacks the dimension is the same in all files.
        if is_shared {
            let mut shared = fitted.arrays.swap_remove(0);
            shared.header.name = name;
            return Ok(shared);
        }
        let (packing, conventions) =
            (fitted.arrays[0].header.packing.clone(), fitted.arrays[0].conventions.clone());
        let joined = Joined::new(fitted.arrays, fitted.axis, fitted.details, version, self.finder.memory)?;
        let mut array = Mounted::new(&name, Reader::Joined(joined.into()), conventions);
        array.header.packing = packing;
        Ok(array)
    }

    /// The coordinates of the joined array whose first part is `array`, at `place`, by names that can be loaded.
    pub fn coords(&self, array: &Mounted, place: &Place) -> Result<Vec<(String, String)>> {
        let named = |Coordinate { name, array, .. }: Coordinate| (name, self.generalise(&array.header.name));
        Ok(coordinates::of(array, place, &self.finder)?.into_iter().map(named).collect())
    }

    /// The pattern for what has the full name `name` in one of the files.
    pub fn generalise(&self, name: &str) -> String {
        let fixed = self.pattern[..self.pattern.len() - self.matches.rest.len()].trim_end_matches('/');
        let depth = fixed.split('/').count();
        let mut segments = name.splitn(depth + 1, '/');
        match (segments.nth(depth - 1), segments.next()) {
            (_, Some(inside)) => name::below(fixed, inside),
            _ => name.into(),
        }
    }

    fn name_in(&self, file: &str, member: &str) -> String {
        name::below(&name::below(file, self.matches.rest), member)
    }

    /// What the pattern, or its `member`, stands for in one match. `None` if that is a folder without such a file.
    fn find(&self, file: &str, place: &Place, member: &str) -> Result<Option<Found>> {
        let (finder, name) = (&self.finder, self.name_in(file, member));
        let lacking = || error!(NotFound, "there is no such array, though the pattern matches {file:?}");
        let found = match finder.descend(file, place, &name::below(self.matches.rest, member)) {
            Ok(Found::Group(group)) if finder.kind(&group)?.is_none() => {
                if self.lacks_file(place)? {
                    Ok(None)
                } else {
                    Err(lacking())
                }
            }
            Ok(Found::Nothing) => Err(error!(Unavailable, "it was removed while it was being read")),
            found => found.map(Some),
        };
        found.map_err(|error| error.about(format_args!("{name:?}")))
    }

    /// Whether the pattern goes on to name a file or a store, which the folder at `place` does not have.
    fn lacks_file(&self, place: &Place) -> Result<bool> {
        let rest = self.matches.rest;
        let file = name::ancestors(rest).chain([rest]).find(|start| has_ending(name::parent(start).1));
        let (Place::Folder(storage, key), Some(file)) = (place, file) else { return Ok(false) };
        Ok(storage.occupant(&name::below(key, file), self.finder.cancel)? == Occupant::Nothing)
    }

    fn no_match(&self) -> Error {
        let is_glob = self.pattern.contains(['?', '[', '{']) || self.pattern.contains("**");
        let hint = if is_glob { "; only * is a pattern, and only within one segment" } else { "" };
        let none = error!(NotFound, "no file matches {:?}{hint}", self.pattern);
        self.finder.storage.check_root().err().unwrap_or(none)
    }

    /// Refuses a dimension that `array` lacks, unless its group has it, or has a scalar coordinate of that name.
    fn check_dimension(&self, dim: &str, array: &Mounted, place: &Place) -> Result<()> {
        let (finder, name) = (&self.finder, &array.header.name);
        if self.is_dimension_known.load(Relaxed)
            || coordinates::nearest(dim, array, place, finder, |_| true)?.is_some()
        {
            return Ok(());
        }
        let parent = name::parent(name).0;
        if let Some(Found::Group(group)) =
            place.relative(1, "").map(|group| finder.open(parent, &group)).transpose()?
        {
            for child in finder.children(&group, "", "")?.children {
                if let Ok(Found::Array(other, _)) =
                    finder.open(&name::join(parent, &child.name), &child.place)
                    && other.dims().iter().flatten().any(|own| own == dim)
                {
                    self.is_dimension_known.store(true, Relaxed);
                    return Ok(());
                }
            }
        }
        let dims: Vec<_> = array.dims().iter().flatten().collect();
        bail!(
            InvalidArgument,
            "{name:?} has no dimension {dim:?}, but {dims:?}; give an axis's number, or stack=True for a new axis"
        )
    }

    /// Decodes one part, and finds what tells whether it fits the others.
    fn label(&self, mut array: Mounted, place: &Place, decoding: Decoding) -> Result<Labelled> {
        let Finder { memory, cancel, .. } = self.finder;
        array.decode(decoding, place, &self.finder)?;
        let (name, shape) = (&array.header.name, &array.header.grid.shape);
        let (axis, along) = match self.join {
            Join::Stack => (None, None),
            Join::Concat(Dimension::Axis(number)) => {
                let axis = if *number < 0 { number + shape.len() as i64 } else { *number };
                let Some(axis) = usize::try_from(axis).ok().filter(|&axis| axis < shape.len()) else {
                    bail!(InvalidArgument, "{name:?} of shape {} has no axis {number}", Tuple(shape));
                };
                (Some(axis), coordinates::of_axis(&array, axis, place, &self.finder)?)
            }
            Join::Concat(Dimension::Named(dim)) => {
                match array.dims().iter().position(|own| own.as_ref() == Some(dim)) {
                    Some(axis) => (Some(axis), coordinates::of_axis(&array, axis, place, &self.finder)?),
                    None => {
                        // A scalar coordinate becomes a new axis of the arrays that name it, as in xarray.
                        let is_named =
                            name::parent(name).1 == dim || array.conventions.coordinates.contains(dim);
                        let is_scalar = |other: &Mounted| is_named && other.header.grid.shape.is_empty();
                        let scalar = coordinates::nearest(dim, &array, place, &self.finder, is_scalar)?;
                        if scalar.is_none() {
                            self.check_dimension(dim, &array, place)?;
                        }
                        (None, scalar)
                    }
                }
            }
        };
        let is_shared = axis.is_none() && along.is_none() && *self.join != Join::Stack;
        let along = along.map(|Coordinate { mut array, place, .. }| {
            // CF's times are ordered by their numbers, since those of some files may not fit `datetime64`.
            let decoding = if array.conventions.ticks.is_some() { Decoding::All } else { Decoding::Packing };
            array.decode(decoding, &place, &self.finder)?;
            // Read now, while the files are opened side by side.
            array.ends(memory, cancel).map(|ends| (*array, ends))
        });
        let mut others = Vec::new();
        for other in (0..array.dims().len()).filter(|&other| Some(other) != axis) {
            let coordinate = coordinates::of_axis(&array, other, place, &self.finder)?;
            let coordinate = coordinate.filter(|found| *self.join != Join::Stack || !found.array.is_time());
            others.push(coordinate.map(|found| fit::identity(&found.array, memory, cancel)).transpose()?);
        }
        let own = is_shared.then(|| fit::identity(&array, memory, cancel)).transpose()?;
        Ok(Labelled { array, axis, along: along.transpose()?, others, own })
    }
}
