//! Finds the files whose names match a pattern.

use std::cmp::Ordering;

use arrayd_memory::Charge;
use arrayd_tensor::{Result, bail};

use crate::coordinates::is_lasting;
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
            let group = match finder.descend(name, place, path) {
                Ok(Found::Group(group)) => group,
                Err(error) if !is_lasting(error.code()) || found.len() == 1 => return Err(error),
                _ => return Ok(Vec::new()),
            };
            let children =
                finder.children(&group, segment.split('*').next().unwrap_or_default(), "")?.children;
            let matching = children.into_iter().filter(|child| matches(segment, &child.name));
            let named = matching.map(|Child { name: child, place, .. }| {
                (name::below(&name::below(name, path), &child), place)
            });
            Ok(named.filter(|(name, _)| name::is_valid(name)).take(MOST_MATCHES + 1).collect())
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
    found.sort_unstable_by(|a, b| by_value(&a.0, &b.0));
    Ok(Matches { found, rest, _charge })
}

fn matches(segment: &str, name: &str) -> bool {
    let mut pieces = segment.split('*');
    let (first, last) = (pieces.next().unwrap_or_default(), pieces.next_back().unwrap_or_default());
    let middle = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    let found =
        middle.and_then(|middle| pieces.try_fold(middle, |rest, piece| Some(rest.split_once(piece)?.1)));
    found.is_some() && !(first.is_empty() && name.starts_with('.'))
}

/// Compares names with the numbers in them by value, so that `frame_9` comes before `frame_10`.
fn by_value(a: &str, b: &str) -> Ordering {
    fn runs(name: &str) -> impl Iterator<Item = (u8, usize, &[u8])> {
        name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()).map(|run| {
            let digits = &run[run.iter().take_while(|&&byte| byte == b'0').count()..];
            if run[0].is_ascii_digit() { (b'0', digits.len(), digits) } else { (run[0], 0, run) }
        })
    }
    runs(a).cmp(runs(b)).then_with(|| a.cmp(b))
}
