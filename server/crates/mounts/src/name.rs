//! Names, and the keys that they have inside a mount. The key of a mount's root is empty.

use arrayd_tensor::Error;

/// The most bytes in the name of an array.
pub const MAX_NAME: usize = 1024;

/// How the files and folders of an unfinished array begin. No name has such a segment.
pub const DRAFT: &str = ".arrayd-draft";

/// Whether a name is safe as a key in storage, which is stricter than the rule for stored arrays.
pub fn is_valid(name: &str) -> bool {
    name.len() <= MAX_NAME
        && !name.contains(char::is_control)
        && name.split('/').all(|segment| !segment.is_empty())
        // Some stores, SeaweedFS among them, take a backslash for a slash.
        && name.split(['/', '\\']).all(|segment| !matches!(segment, "." | "..") && !segment.starts_with(DRAFT))
}

/// Why a file has no valid name.
pub const INVALID: &str = "its name is too long, is not UTF-8 or has a control character; rename it";

/// The name of a file in a folder. Bytes that are not UTF-8 become a control character, so that it is not valid.
pub fn of_entry(bytes: &[u8]) -> String {
    bytes
        .utf8_chunks()
        .flat_map(|chunk| [chunk.valid(), if chunk.invalid().is_empty() { "" } else { "\u{1a}" }])
        .collect()
}

/// A name that is not valid, as it can be shown.
pub fn printable(name: &str) -> String {
    name.replace(char::is_control, "\u{fffd}")
}

/// The name of the mount, and the key.
pub fn split(name: &str) -> (&str, &str) {
    name.split_once('/').unwrap_or((name, ""))
}

/// The folder of a key, and its last segment.
pub fn parent(key: &str) -> (&str, &str) {
    key.rsplit_once('/').unwrap_or(("", key))
}

/// The folders above a key, from the root down.
pub fn ancestors(key: &str) -> impl DoubleEndedIterator<Item = &str> {
    [""].into_iter().chain(key.match_indices('/').map(|(at, _)| &key[..at]))
}

/// The folder that is `up` levels above a key, unless that would be above the root.
pub fn above(key: &str, up: usize) -> Option<&str> {
    (0..up).try_fold(key, |key, _| (!key.is_empty()).then(|| parent(key).0))
}

/// As [`join`], where an empty `path` is the folder itself.
pub fn below(folder: &str, path: &str) -> String {
    if path.is_empty() { folder.to_owned() } else { join(folder, path) }
}

pub fn join(folder: &str, rest: &str) -> String {
    if folder.is_empty() { rest.to_owned() } else { format!("{folder}/{rest}") }
}

/// Adds the name of an array to an error.
pub fn about(name: &str) -> impl Fn(Error) -> Error {
    move |error| error.about(format_args!("array {name:?}"))
}
