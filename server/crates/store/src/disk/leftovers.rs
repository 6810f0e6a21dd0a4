//! Decides at the start what becomes of the files that the catalogue does not list.
//!
//! Only a file that is certain to be of no use is removed: one with a mark, which it has from when it is
//! begun until it is committed and again from before it is replaced, or one that was never finished. Any
//! other was committed by a catalogue that is not this one, and is set aside.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;

use arrayd_tensor::{Error, Result, error};

use super::directory::{ARRAYS, Directory, LOGS, array_path, file_name, log_name, log_path};

const SET_ASIDE: &str = "set-aside";

/// What an Arrow file begins and ends with.
const MAGIC: &[u8; 6] = b"ARROW1";

/// Sorts out the `present` files, and brings back the `listed` ones that were set aside. Gives the highest
/// number of a file that stays aside.
pub(super) fn reconcile(
    directory: &Directory,
    present: &HashSet<u64>,
    listed: &HashSet<u64>,
) -> Result<Option<u64>> {
    let (marked, mut aside) = (directory.marked_ids()?, directory.file_ids(SET_ASIDE)?);
    let aside_path = |id| directory.join(SET_ASIDE).join(file_name(id));

    let returning: Vec<_> =
        listed.iter().copied().filter(|id| !present.contains(id) && aside.remove(id)).collect();
    for &id in &returning {
        fs::rename(aside_path(id), directory.join(&array_path(id))).map_err(unmovable)?;
    }
    if !returning.is_empty() {
        tracing::info!(
            "moved {} files that the catalogue lists from {SET_ASIDE} back to {ARRAYS}",
            returning.len()
        );
    }

    let (useless, unknown): (Vec<_>, Vec<_>) =
        present.difference(listed).partition(|&&id| marked.contains(&id) || is_unfinished(directory, id));
    useless.into_iter().for_each(|id| directory.remove(&array_path(id)));
    directory.unmark(marked);
    if !unknown.is_empty() {
        let folder = directory.join(SET_ASIDE);
        fs::create_dir_all(&folder).map_err(unmovable)?;
        for &id in &unknown {
            fs::rename(directory.join(&array_path(id)), aside_path(id)).map_err(unmovable)?;
        }
        tracing::warn!(
            "the catalogue does not list {} arrays' files, and may be older than they are: they are kept in {folder:?}",
            unknown.len()
        );
    }
    Ok(aside.into_iter().chain(unknown).max())
}

/// The same for logs, of which the catalogue has known none after `newest`. Earlier ones that are not `used` are dead.
pub(super) fn reconcile_logs(directory: &Directory, used: &HashSet<u64>, newest: u64) -> Result<Option<u64>> {
    let (present, mut aside) = (directory.log_ids(LOGS)?, directory.log_ids(SET_ASIDE)?);
    let (folder, path) = (directory.join(SET_ASIDE), |id| directory.join(&log_path(id)));
    for &id in used.difference(&present).filter(|id| aside.remove(id)) {
        fs::rename(folder.join(log_name(id)), path(id)).map_err(unmovable)?;
    }
    for &id in present.difference(used) {
        // A log is written only once the catalogue knows it.
        if id <= newest || fs::metadata(path(id)).is_ok_and(|file| file.len() == 0) {
            directory.remove(&log_path(id));
            continue;
        }
        fs::create_dir_all(&folder)
            .and_then(|()| fs::rename(path(id), folder.join(log_name(id))))
            .map_err(unmovable)?;
        tracing::warn!("the catalogue is older than {}, which is kept in {folder:?}", log_path(id));
        aside.insert(id);
    }
    Ok(aside.into_iter().max())
}

fn unmovable(cause: io::Error) -> Error {
    error!(Unavailable, "files cannot be moved to or from {SET_ASIDE}: {cause}")
}

fn is_unfinished(directory: &Directory, id: u64) -> bool {
    let lacks_ending = |file: File| {
        let (len, mut ending) = (file.metadata()?.len(), [0; MAGIC.len()]);
        let Some(start) = len.checked_sub(MAGIC.len() as u64).filter(|&start| start > 0) else {
            return Ok(true);
        };
        file.read_exact_at(&mut ending, start).map(|()| ending != *MAGIC)
    };
    File::open(directory.join(&array_path(id))).and_then(lacks_ending).unwrap_or(false)
}
