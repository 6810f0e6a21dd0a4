//! Finds the files whose names match a pattern.

use arrayd_memory::Charge;
use arrayd_tensor::{Result, bail};

use super::order::{Fraction, by_value};
use crate::finder::{Child, Finder, Found, Place};
use crate::{name, parallel};

/// The most files that are joined.
const MOST_MATCHES: usize = 100_000;

/// What the segments of a pattern match, up to its last `*`.
pub struct Matches<'a> {
    /// The full name and the place of each, in the order of their names.
    pub found: Vec<(String, Place)>,
    /// The segments after those, which lead from each to its array.
    pub rest: &'a str,
    _charge: Charge,
}

/// A `*` stands for any text within a segment, but for a dot at its start.
pub fn expand<'a>(pattern: &'a str, finder: &Finder) -> Result<Matches<'a>> {
    let (mount, mut rest) = name::split(pattern);
    let mut found = vec![(mount.to_owned(), Place::Folder(finder.storage.clone(), String::new()))];
    let mut _charge = finder.memory.charge(0)?;
    while let Some(star) = rest.find('*') {
        let path = name::parent(&rest[..star]).0;
        let segment;
        (segment, rest) = name::split(rest[path.len()..].trim_start_matches('/'));
        let inside = |(name, place): &(String, Place)| {
            let found = matching(finder, (name, place), path, segment, rest);
            found.map_err(|error| error.about(format_args!("{name:?}")))
        };
        let mut next = Vec::new();
        for some in found.chunks(parallel::REMOTE) {
            next.extend(parallel::map(some, finder.storage.is_remote(), inside)?.into_iter().flatten());
            if next.len() > MOST_MATCHES {
                bail!(TooLarge, "the pattern matches more than the limit of {MOST_MATCHES} files");
            }
        }
        _charge.resize(
            next.iter()
                .map(|(name, _): &(String, Place)| size_of::<(String, Place)>() + 2 * name.len())
                .sum(),
        )?;
        found = next;
    }
    found.sort_unstable_by(|a, b| by_value(&a.0, &b.0, Fraction::Decimals));
    Ok(Matches { found, rest, _charge })
}

/// What `segment` matches in the group at `path` below `place`. The segments of `rest` follow it.
fn matching(
    finder: &Finder,
    (name, place): (&str, &Place),
    path: &str,
    segment: &str,
    rest: &str,
) -> Result<Vec<(String, Place)>> {
    let (mut children, parent) = (Vec::new(), name::below(name, path));
    if let Found::Group(group) = finder.descend(name, place, path)? {
        children = finder.children(&group, segment.split('*').next().unwrap_or_default(), "")?.children;
    }
    children.retain(|child| matches(segment, &child.name));
    if children.is_empty() && matches!(place, Place::File(..)) {
        bail!(NotFound, "the pattern matches it, but nothing in it");
    }
    // In `*/t.nc` the star stands for folders, and not for a README beside them. A broken link may have been a folder.
    if rest.split('/').any(has_ending)
        && children.iter().any(|child| matches!(child.place, Place::Folder(..)))
    {
        children.retain(|child| child.is_link || !matches!(child.place, Place::File(..)));
    }
    let named = |Child { name: child, place, .. }| match name::below(&parent, &child) {
        name if name::is_valid(&name) => Ok((name, place)),
        name => bail!(InvalidArgument, "{:?} matches, but {}", name::printable(&name), name::INVALID),
    };
    children.into_iter().take(MOST_MATCHES + 1).map(named).collect()
}

/// Whether a segment is named like a file or a Zarr store.
pub fn has_ending(segment: &str) -> bool {
    segment.rsplit_once('.').is_some_and(|(_, ending)| ending.starts_with(char::is_alphabetic))
}

fn matches(segment: &str, name: &str) -> bool {
    let mut pieces = segment.split('*');
    let (first, last) = (pieces.next().unwrap_or_default(), pieces.next_back().unwrap_or_default());
    let middle = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    let found =
        middle.and_then(|middle| pieces.try_fold(middle, |rest, piece| Some(rest.split_once(piece)?.1)));
    found.is_some() && !(first.is_empty() && name.starts_with('.'))
}
