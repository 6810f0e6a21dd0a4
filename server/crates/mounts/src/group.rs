//! Describes what a name stands for, with its coordinates: an array, or a group with its members.

use std::collections::HashSet;

use arrayd_source::{Decoding, Join, Opening};
use arrayd_tensor::{ByteCount, Code, Error, Result, bail, error};

use crate::coordinates::{self, is_lasting};
use crate::description::{Described, Description, GroupDescription, Unreadable};
use crate::finder::{Child, Finder, Found, Group, MayRead, Place, is_hidden};
use crate::joined::Collection;
use crate::name::{self, about};
use crate::zarr::{self, Dating};
use crate::{Mounted, parallel};

/// The most members of a group that is described.
pub const MOST_MEMBERS: usize = 10_000;
/// The most text of their names and attributes.
pub const MOST_TEXT: usize = 16 << 20;

/// What a member of a group has proved to be.
enum Member {
    Array(Box<Mounted>, Vec<(String, String)>),
    Group,
    Unreadable(Error),
    Gone,
}

pub fn describe(
    name: &str,
    Opening { join, decoding }: &Opening,
    may_read: MayRead,
    finder: &Finder,
) -> Result<Described> {
    let collection =
        join.as_ref().map(|join| Collection::new(name, join, Finder { may_read, ..*finder })).transpose()?;
    let (first, found) = match &collection {
        Some(collection) => collection.first()?,
        None => (name.to_owned(), finder.find(name).map_err(about(name))?),
    };
    let describer = Describer { collection, join: join.as_ref(), decoding: *decoding, finder };
    match found {
        Found::Array(array, place) => {
            let (array, coords) = describer.array(*array, &place, "")?;
            Ok(Described::Array(with_coords(array.describe(finder.cancel)?, coords)))
        }
        Found::Group(group) => {
            describer.group(name, &first, &group).map(Described::Group).map_err(about(name))
        }
        Found::Nothing => finder.missing(name).map_err(about(name)),
    }
}

/// Decodes an array for a description. One that cannot be decoded is described with its stored dtype.
pub fn decode_if_possible(
    array: &mut Mounted,
    decoding: Decoding,
    place: &Place,
    finder: &Finder,
) -> Result<()> {
    array
        .decode(decoding, place, finder)
        .or_else(|error| if error.code() == Code::InvalidArgument { Ok(()) } else { Err(error) })
}

fn with_coords(mut array: Description, coords: Vec<(String, String)>) -> Description {
    array.details.iter_mut().for_each(|details| details.coords.clone_from(&coords));
    array
}

struct Describer<'a> {
    /// The files that are joined, if the name is a pattern.
    collection: Option<Collection<'a>>,
    join: Option<&'a Join>,
    decoding: Decoding,
    finder: &'a Finder<'a>,
}

impl Describer<'_> {
    /// The array to describe and its coordinates. With a pattern, `array` is its `member` in the first file.
    fn array(
        &self,
        mut array: Mounted,
        place: &Place,
        member: &str,
    ) -> Result<(Mounted, Vec<(String, String)>)> {
        if let Some(collection) = &self.collection {
            return Ok((collection.join(member, self.decoding)?, collection.coords(&array, place)?));
        }
        decode_if_possible(&mut array, self.decoding, place, self.finder)?;
        let coords = coordinates::of(&array, place, self.finder)?.into_iter();
        Ok((array, coords.map(|found| (found.name, found.array.header.name)).collect()))
    }

    /// Describes the group called `name`, which in the first file is called `first`.
    fn group(&self, name: &str, first: &str, group: &Group) -> Result<GroupDescription> {
        let Finder { memory, cancel, .. } = *self.finder;
        if self.finder.kind(group)?.is_none() {
            return self.finder.missing(name);
        }
        let mut found = self.finder.children(group, "", "")?;
        found.children.retain(|child| !is_hidden(child) && name::is_valid(&name::join(first, &child.name)));
        if found.children.len() > MOST_MEMBERS {
            bail!(TooLarge, "it is a group of more than {MOST_MEMBERS} members; list it instead");
        }
        let (attrs, named) = match group {
            Group::InFile { metadata, .. } => (metadata.attrs.clone(), metadata.coordinates.clone()),
            Group::Folder { storage, key, .. } => {
                found.children.sort_unstable_by(|a, b| a.name.cmp(&b.name));
                zarr::group_attrs(storage, key, memory, cancel)?
            }
        };
        let is_remote = self.finder.storage.is_remote();
        let open = |child: &Child| self.member(first, child);
        let mut lacking = Vec::new();
        let members = match &self.collection {
            Some(collection) => {
                lacking = collection.survey(&found.children.iter().map(|child| &*child.name).collect())?;
                found.children.iter().map(open).collect::<Result<_>>()?
            }
            None => parallel::map(&found.children, is_remote, open)?,
        };
        let arrays: Vec<_> = members
            .iter()
            .filter_map(|member| if let Member::Array(array, _) = member { Some(array) } else { None })
            .collect();
        if arrays.iter().filter_map(|array| array.details()).map(|details| details.text_len()).sum::<usize>()
            > MOST_TEXT
        {
            bail!(
                TooLarge,
                "it is a group with more than {} of attributes; list it instead",
                ByteCount(MOST_TEXT)
            );
        }
        let mut versions =
            parallel::map(&arrays, is_remote, |array| array.version(Dating::Exact, cancel))?.into_iter();

        let (arrays, coords, groups, unreadable) = Default::default();
        let mut described = GroupDescription {
            name: name.into(),
            attrs,
            attr_dtypes: match group {
                Group::InFile { metadata, .. } => metadata.attr_dtypes.clone(),
                Group::Folder { .. } => Vec::new(),
            },
            arrays,
            coords,
            groups,
            unreadable,
        };
        for (Child { name: member, .. }, opened) in found.children.iter().zip(members) {
            let name = name::join(name, member);
            match opened {
                Member::Array(array, coords) => {
                    described.coords.extend(coords.iter().cloned());
                    described.coords.extend(named.contains(member).then(|| (member.clone(), name)));
                    described
                        .arrays
                        .push(with_coords(array.description(versions.next().unwrap_or(1)), coords));
                }
                Member::Group => described.groups.push(name),
                Member::Unreadable(cause) => described.unreadable.push(Unreadable { name, cause }),
                Member::Gone => {}
            }
        }
        described.unreadable.extend(lacking.into_iter().map(|(member, file)| Unreadable {
            name: name::join(name, &member),
            cause: error!(NotFound, "{file:?} has it, but {first:?} does not"),
        }));
        let mut seen = HashSet::new();
        described.coords.retain(|(name, _)| seen.insert(name.clone()));
        Ok(described)
    }

    fn member(&self, group: &str, Child { name, place, .. }: &Child) -> Result<Member> {
        let mut is_essential = false;
        let opened = self.finder.open(&name::join(group, name), place).and_then(|found| match found {
            Found::Array(array, place) => {
                // Files whose dimensions do not fit together are no data set.
                is_essential =
                    matches!(self.join, Some(Join::Concat(_))) && coordinates::is_dimension(&array, name);
                self.array(*array, &place, name).map(|(array, coords)| Member::Array(array.into(), coords))
            }
            Found::Group(_) => Ok(Member::Group),
            Found::Nothing => Ok(Member::Gone),
        });
        opened.or_else(|error| {
            if is_lasting(error.code()) && !is_essential { Ok(Member::Unreadable(error)) } else { Err(error) }
        })
    }
}
