//! Opens the files that a pattern matches, and joins their arrays.

use arrayd_source::{Decoding, Dimension, Join};
use arrayd_tensor::{Code, Error, Result, Tuple, bail, error};

use super::fit::{self, Labelled};
use super::pattern::{self, Matches};
use super::{Joined, version_of};
use crate::coordinates::{self, Coordinate};
use crate::finder::{Finder, Found, Group, Place};
use crate::mounted::Reader;
use crate::name::{self, about};
use crate::{Mounted, parallel};

/// The files that a pattern matches.
pub struct Collection<'a> {
    pattern: &'a str,
    matches: Matches<'a>,
    join: &'a Join,
    finder: Finder<'a>,
}

impl<'a> Collection<'a> {
    pub fn new(pattern: &'a str, join: &'a Join, finder: Finder<'a>) -> Result<Self> {
        let matches = pattern::expand(pattern, &finder).map_err(about(pattern))?;
        Ok(Self { pattern, matches, join, finder })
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

    /// Parses these `members` of the group that the pattern stands for, so that each file is opened once for all of them.
    pub fn prefetch(&self, members: &[&str]) -> Result<()> {
        let parse = |(name, place): &(String, Place)| {
            if let Some(Found::Group(Group::InFile { file, path, .. })) = self.find(name, place, "")? {
                // A member that fails will do so again when it is joined.
                members.iter().for_each(|member| drop(file.member(&name::below(&path, member))));
            }
            Ok(())
        };
        parallel::map(&self.matches.found, self.finder.storage.is_remote(), parse).map(drop)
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
        let version = version_of(parts.iter().map(|part| &part.array));
        let mut fitted = fit::together(parts, self.join, decoding).map_err(about(&name))?;
        // An array that lacks the dimension is the same in all files.
        if fitted.axis.is_none() && *self.join != Join::Stack {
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
        let named = |Coordinate { name, array, .. }: Coordinate| match self.join {
            Join::Concat(_) => Some((name, self.generalise(&array.header.name))),
            // Each stacked file has its own times, and the other coordinates are the same in all.
            Join::Stack => (!array.is_time()).then_some((name, array.header.name)),
        };
        Ok(coordinates::of(array, place, &self.finder)?.into_iter().filter_map(named).collect())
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

    /// What the pattern, or its `member`, stands for in one match. `None` if that is a plain folder without such a file.
    fn find(&self, file: &str, place: &Place, member: &str) -> Result<Option<Found>> {
        let (finder, name) = (&self.finder, self.name_in(file, member));
        let lacking = || error!(NotFound, "there is no such array, though the pattern matches {file:?}");
        let found = match finder.descend(file, place, &name::below(self.matches.rest, member)) {
            Ok(Found::Group(group)) if finder.kind(&group)?.is_none() => match finder.open(file, place)? {
                Found::Group(group) if finder.kind(&group)?.is_some() => Err(lacking()),
                _ => Ok(None),
            },
            Ok(Found::Nothing) => Err(error!(Unavailable, "it was removed while it was being read")),
            found => found.map(Some),
        };
        found.map_err(|error| error.about(format_args!("{name:?}")))
    }

    fn no_match(&self) -> Error {
        match self.finder.missing::<()>() {
            Err(error) if error.code() != Code::NotFound => error,
            _ => error!(NotFound, "no file matches {:?}", self.pattern),
        }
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
                        let is_dimension = |other: &Mounted| coordinates::is_dimension(other, dim);
                        if coordinates::nearest(dim, &array, place, &self.finder, is_dimension)?.is_none() {
                            let dims: Vec<_> = array.dims().iter().flatten().collect();
                            bail!(
                                InvalidArgument,
                                "{name:?} has no dimension {dim:?}, but {dims:?}; give an axis's number, or stack=True for a new axis"
                            );
                        }
                        (None, None)
                    }
                }
            }
        };
        let along = along.map(|Coordinate { mut array, place, .. }| {
            array.decode(Decoding::All, &place, &self.finder)?;
            // Read now, while the files are opened side by side.
            array.ends(memory, cancel).map(|ends| (*array, ends))
        });
        let mut others = Vec::new();
        for other in (0..array.dims().len()).filter(|&other| Some(other) != axis) {
            let coordinate = coordinates::of_axis(&array, other, place, &self.finder)?;
            let coordinate = coordinate.filter(|found| *self.join != Join::Stack || !found.array.is_time());
            others.push(coordinate.map(|found| fit::identity(&found.array, memory, cancel)).transpose()?);
        }
        let is_shared = axis.is_none() && *self.join != Join::Stack;
        let own = is_shared.then(|| fit::identity(&array, memory, cancel)).transpose()?;
        Ok(Labelled { array, axis, along: along.transpose()?, others, own })
    }
}
