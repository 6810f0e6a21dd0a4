//! Describes stored arrays with their coordinates, and the groups that labelled ones form.

use std::collections::HashSet;

use arrayd_mounts::{Described, GroupDescription, MOST_MEMBERS, MOST_TEXT};
use arrayd_tensor::{ByteCount, Code, Result, bail};

use crate::caller::outside;
use crate::entry::Entry;
use crate::labels::coordinate_names;
use crate::table::Table;
use crate::{Caller, Metadata};

impl Table {
    /// The array called `name`, or else the group of those below it, if any array directly below it has labels.
    /// With `only_as_group`, the caller may not know of an array of that name.
    pub fn describe(&self, name: &str, only_as_group: bool, caller: &Caller) -> Result<Described<Metadata>> {
        if only_as_group {
            return self.group(name, caller)?.map(Described::Group).ok_or_else(|| outside(name));
        }
        match self.find(name, None, caller) {
            Ok(entry) => Ok(Described::Array(self.with_coords(name, entry, caller))),
            Err(error) if error.code() == Code::NotFound => {
                self.group(name, caller)?.map(Described::Group).ok_or(error)
            }
            Err(error) => Err(error),
        }
    }

    fn with_coords(&self, name: &str, entry: &Entry, caller: &Caller) -> Metadata {
        let mut array = entry.metadata(name);
        let Some(details) = &mut array.details else { return array };
        let folder = &name[..name.rfind('/').map_or(0, |slash| slash + 1)];
        let own: Vec<_> =
            details.dims.iter().flatten().flatten().cloned().zip(array.shape.iter().copied()).collect();
        let mut seen = HashSet::new();
        let dims = own.iter().map(|(dim, _)| (dim.clone(), true));
        for (wanted, is_dim) in
            dims.chain(coordinate_names(&details.attrs).into_iter().map(|name| (name, false)))
        {
            let full = format!("{folder}{wanted}");
            let Ok(other) = self.find(&full, None, caller) else { continue };
            let other_dims =
                other.labels.as_ref().and_then(|labels| labels.dims.as_deref()).unwrap_or_default();
            let shape = other.shape();
            let is_inside = other_dims.len() == shape.len()
                && other_dims.iter().zip(shape).all(|(dim, &len)| own.contains(&(dim.clone(), len)));
            if is_inside && (!is_dim || other_dims == [wanted.as_str()]) && seen.insert(wanted.clone()) {
                details.coords.push((wanted, full));
            }
        }
        array
    }

    fn next_visible(&self, prefix: &str, after: &str, caller: &Caller) -> Option<String> {
        self.visible_under(prefix, after, caller).next().map(|(name, _)| name.clone())
    }

    fn group(&self, name: &str, caller: &Caller) -> Result<Option<GroupDescription<Metadata>>> {
        let prefix = format!("{name}/");
        let (mut members, mut groups, mut after) = (Vec::new(), Vec::new(), String::new());
        while members.len() + groups.len() <= MOST_MEMBERS
            && let Some(full) = self.next_visible(&prefix, &after, caller)
        {
            after = match full[prefix.len()..].split_once('/') {
                Some((group, _)) => {
                    groups.push(format!("{prefix}{group}"));
                    format!("{prefix}{group}/{}", char::MAX).max(full)
                }
                None => {
                    members.extend(self.entry(&full).map(|entry| (full.clone(), entry)));
                    full
                }
            };
        }
        let labelled =
            || members.iter().filter_map(|(_, entry)| Some((entry.version, entry.labels.as_deref()?)));
        if labelled().next().is_none() {
            return Ok(None);
        } else if members.len() + groups.len() > MOST_MEMBERS
            || labelled().map(|(_, labels)| labels.text_len()).sum::<usize>() > MOST_TEXT
        {
            let text = ByteCount(MOST_TEXT);
            bail!(
                TooLarge,
                "group {name:?} has over {MOST_MEMBERS} members or {text} of attributes; list it instead"
            );
        }
        let newest =
            labelled().filter_map(|(version, labels)| Some((version, labels.group_attrs.as_ref()?))).max();
        let attrs = newest.map_or_else(|| "{}".into(), |(_, attrs)| attrs.clone());
        let arrays: Vec<_> =
            members.iter().map(|(name, entry)| self.with_coords(name, entry, caller)).collect();

        let named =
            coordinate_names(&attrs).into_iter().map(|member| (member.clone(), format!("{prefix}{member}")));
        let named = named.filter(|(_, full)| self.find(full, None, caller).is_ok());
        let of_arrays =
            arrays.iter().flat_map(|array| &array.details).flat_map(|details| details.coords.clone());
        let mut seen = HashSet::new();
        let coords = of_arrays.chain(named).filter(|(name, _)| seen.insert(name.clone())).collect();
        groups.dedup();
        Ok(Some(GroupDescription {
            name: name.into(),
            attrs,
            attr_dtypes: Vec::new(),
            arrays,
            coords,
            groups,
            unreadable: Vec::new(),
        }))
    }
}
