//! Follows paths and soft links to objects. No path leaves the file.

use std::sync::Arc;

use arrayd_tensor::{Result, bail};

use super::Hdf5;
use super::file::if_readable;
use super::links::{Links, Target};
use super::object::Object;

/// The most soft links that one path may pass through, as in the HDF5 library.
const MOST_SOFT_LINKS: usize = 16;

/// An object, and the way to it.
pub struct Place {
    pub object: Object,
    /// The addresses of the groups that were passed, from the root on.
    pub groups: Vec<u64>,
}

/// A path that is being followed.
struct Walk {
    at: u64,
    groups: Vec<u64>,
    soft_links: usize,
}

impl Hdf5 {
    /// The object at `path`, if there is one.
    pub(super) fn locate(&self, path: &str) -> Result<Option<Place>> {
        let mut walk = Walk { at: self.file.root, groups: Vec::new(), soft_links: 0 };
        if !self.follow(&mut walk, path)? {
            return Ok(None);
        }
        Ok(Some(Place { object: Object::read(&self.file, walk.at)?, groups: walk.groups }))
    }

    /// Returns whether every name in `path` exists.
    fn follow(&self, walk: &mut Walk, path: &str) -> Result<bool> {
        for name in path.split('/').filter(|name| !matches!(*name, "" | ".")) {
            let listed = self.listed.lock().get(&walk.at).map(|links| links.target(name));
            let target = match listed {
                Some(target) => target,
                None => {
                    Links::read(&self.file, &Object::read(&self.file, walk.at)?, Some(name))?.target(name)
                }
            };
            let Some(target) = target else { return Ok(false) };
            self.step(walk, name, &target)?;
        }
        Ok(true)
    }

    fn step(&self, walk: &mut Walk, name: &str, target: &Target) -> Result<()> {
        self.file.input.cancel.check()?;
        walk.groups.push(walk.at);
        match target {
            Target::Hard(address) => walk.at = *address,
            Target::Soft(_) if walk.soft_links == MOST_SOFT_LINKS => {
                bail!(
                    InvalidArgument,
                    "'{name}' is in a loop of soft links, or a chain of more than {MOST_SOFT_LINKS}"
                )
            }
            Target::Soft(path) => {
                walk.soft_links += 1;
                if path.starts_with('/') {
                    walk.at = self.file.root;
                }
                if !self.follow(walk, path)? {
                    bail!(
                        InvalidArgument,
                        "'{name}' is a soft link to '{path}', which the file does not have"
                    );
                }
            }
            Target::External => {
                bail!(
                    InvalidArgument,
                    "'{name}' is an external link, and links to other files are not followed"
                )
            }
        }
        Ok(())
    }

    /// All the links of the group at `address`, which are kept for the lookups that follow a listing.
    pub(super) fn links(&self, address: u64) -> Result<Arc<Links>> {
        if let Some(links) = self.listed.lock().get(&address) {
            return Ok(links.clone());
        }
        let links = Arc::new(Links::read(&self.file, &Object::read(&self.file, address)?, None)?);
        self.listed.lock().insert(address, links.clone());
        Ok(links)
    }

    /// The names in a group that `shown` gives for its links. `shown` gets no object for a link that cannot be followed.
    /// Named datatypes and the groups that lead to this one are left out.
    pub(super) fn members(
        &self,
        group: &Place,
        shown: impl Fn(&str, Option<&Object>) -> Result<Option<String>>,
    ) -> Result<Vec<String>> {
        let address = group.object.address;
        let mut members = Vec::new();
        for link in &self.links(address)?.list {
            let mut walk = Walk { at: address, groups: Vec::new(), soft_links: 0 };
            let object = self
                .step(&mut walk, &link.name, &link.target)
                .and_then(|()| Object::read(&self.file, walk.at));
            let object = if_readable(object)?;
            let is_left_out = |object: &Object| {
                object.is_named_datatype()
                    || object.address == address
                    || group.groups.contains(&object.address)
            };
            if !object.as_ref().is_some_and(is_left_out) {
                members.extend(shown(&link.name, object.as_ref())?);
            }
        }
        Ok(members)
    }

    /// The name of the object at `address` in the nearest of the groups around `place` that has it.
    pub(super) fn name_near(&self, place: &Place, address: u64) -> Result<Option<String>> {
        for &group in place.groups.iter().rev() {
            if let Some(name) = self.links(group)?.name_of(address) {
                return Ok(Some(name.to_owned()));
            }
        }
        Ok(None)
    }
}
