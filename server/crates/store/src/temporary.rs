//! Which arrays are a client's temporary ones, and who may see them.
//!
//! A client keeps such arrays, with a ttl, as `clients/<24 random hexadecimal digits>/<number>`. They belong to
//! the caller that stored them. Clients that count as one caller are kept apart by the random folder, so
//! nothing may reveal that.

const ROOT: &str = "clients/";

/// The length of a folder's name, with the root and without a final slash.
const FOLDER_LEN: usize = ROOT.len() + 24;

/// The folder of `name`, with its final slash, if an array of that name is temporary when it has a ttl.
pub(crate) fn folder_of(name: &str) -> Option<&str> {
    let (folder, number) = name.rsplit_once('/')?;
    let is_number = !number.is_empty() && number.bytes().all(|digit| digit.is_ascii_digit());
    (is_folder(folder) && is_number).then(|| &name[..=FOLDER_LEN])
}

/// Whether `prefix` has all of a folder's name, which it takes to list, renew or delete temporary arrays by it.
pub(crate) fn names_whole_folder(prefix: &str) -> bool {
    prefix.get(..FOLDER_LEN).is_some_and(is_folder)
}

fn is_folder(name: &str) -> bool {
    let is_digit = |digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f');
    name.len() == FOLDER_LEN && name.strip_prefix(ROOT).is_some_and(|digits| digits.bytes().all(is_digit))
}
