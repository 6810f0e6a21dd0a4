//! Finds arrays in the order of their names, opening no more than a page needs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrayd_memory::{Charge, Memory};
use arrayd_tensor::{Cancel, Code, Result, error};
use parking_lot::RwLock;

use crate::npy::{Archive, Npy};
use crate::storage::{Entry, Storage};
use crate::zarr::{Dating, Node, Zarr};
use crate::{Description, Mounted, ZarrDetails, name};

/// How many things on S3 are opened at once.
const AT_ONCE: usize = 16;

/// How many symbolic links to folders a listed name may pass through. Without a limit, n folders that link to
/// each other would give about n! names.
const MOST_LINKS: usize = 2;

/// How many chunk files one page may look at for the versions of its arrays. The rest get dated versions.
const MOST_FILES: usize = 10_000;

/// A page ends early rather than hold more of Zarr's names and attributes than this.
pub const PAGE_TEXT: usize = 2 << 20;

/// The memory of a queued candidate, besides its name.
const CANDIDATE_BYTES: usize = 256;

/// Something that may be an array, or hold some.
enum Candidate {
    Folder(FolderPath),
    /// The entries of a folder that is not an array. Its name in the queue ends with a slash, as an archive's
    /// does, so that it sorts where its contents do.
    Inside(FolderPath),
    Npy,
    Archive,
    Member(Arc<Archive>, usize),
    /// An array that has been opened, and its version.
    Array(Box<Mounted>, u64),
}

/// The path from the mount's root to a folder: the identities of the folders above it, which reveal a cycle
/// of links, and how many links it passes through.
#[derive(Clone, Default)]
struct FolderPath {
    above: Arc<[(u64, u64)]>,
    links: usize,
}

struct Search<'a> {
    storage: &'a Storage,
    prefix: &'a str,
    after: &'a str,
    memory: &'a Memory,
    cancel: &'a Cancel,
    /// What is left of [`MOST_FILES`].
    files_left: AtomicUsize,
    /// Held for reading while a candidate is opened, and for writing by a thread that retries with all the
    /// memory to itself.
    opening: RwLock<()>,
}

/// Candidates, ordered by the least array name that each can yield. On S3 a file and a folder can have the
/// same name, so the key includes a serial number.
struct Queue {
    candidates: BTreeMap<(String, usize), Candidate>,
    count: usize,
    charge: Charge,
}

impl Queue {
    fn push(&mut self, name: String, candidate: Candidate) -> Result<()> {
        self.charge.resize(self.charge.bytes() + CANDIDATE_BYTES + name.len())?;
        self.count += 1;
        self.candidates.insert((name, self.count), candidate);
        Ok(())
    }

    fn pop_if(&mut self, wanted: impl Fn(&Candidate) -> bool) -> Option<(String, Candidate)> {
        let first = self.candidates.first_entry().filter(|first| wanted(first.get()))?;
        let ((name, _), candidate) = first.remove_entry();
        self.charge.resize(self.charge.bytes() - CANDIDATE_BYTES - name.len()).ok()?;
        Some((name, candidate))
    }
}

/// Up to `size` arrays of `mount` whose names start with `prefix` and sort after `after`, in order.
///
/// This is a best-first search. It always opens the candidate with the least name, so an array that reaches
/// the front of the queue is the next in order.
pub fn list(
    mount: &str,
    storage: &Storage,
    prefix: &str,
    after: &str,
    size: usize,
    memory: &Memory,
    cancel: &Cancel,
) -> Result<Vec<Description>> {
    let search = Search {
        storage,
        prefix,
        after,
        memory,
        cancel,
        files_left: MOST_FILES.into(),
        opening: RwLock::default(),
    };
    let mut queue = Queue { candidates: BTreeMap::new(), count: 0, charge: memory.charge(0)? };
    if search.wants(mount) || search.wants_inside(mount) {
        queue.push(mount.into(), Candidate::Folder(FolderPath::default()))?;
    }
    // The page holds the opened arrays to the end, since they own the charges for their attributes.
    let mut page = Vec::<(Mounted, u64)>::new();
    let mut text = 0;
    // The page includes the array that takes it past `PAGE_TEXT`, which shows the caller that another page
    // follows.
    while page.len() < size
        && (text <= PAGE_TEXT || page.len() < 2)
        && let Some((name, candidate)) = queue.pop_if(|_| true)
    {
        cancel.check()?;
        if let Candidate::Array(array, version) = candidate {
            if page.last().is_none_or(|(last, _)| last.header().name != name) {
                text += array.header().zarr.as_ref().map_or(0, ZarrDetails::text_len);
                page.push((*array, version));
            }
            continue;
        }
        // Opening something on S3 mostly waits, so the next few candidates are opened at the same time.
        let is_remote = matches!(storage, Storage::Bucket(_));
        let room = if is_remote { AT_ONCE.min(size - page.len()) - 1 } else { 0 };
        let is_unopened = |candidate: &Candidate| !matches!(candidate, Candidate::Array(..));
        let others: Vec<_> = std::iter::from_fn(|| queue.pop_if(is_unopened)).take(room).collect();
        std::thread::scope(|scope| {
            let search = &search;
            let start = |(name, candidate)| {
                std::thread::Builder::new().spawn_scoped(scope, move || search.expand(name, candidate))
            };
            let others: Vec<_> = others.into_iter().map(start).collect();
            let others = others.into_iter().map(|thread| {
                let found = thread.ok().and_then(|thread| thread.join().ok());
                found.unwrap_or_else(|| Err(error!(Unavailable, "a thread for the listing failed")))
            });
            for found in [search.expand(name, candidate)].into_iter().chain(others) {
                found?.into_iter().try_for_each(|(name, candidate)| queue.push(name, candidate))?;
            }
            Ok(())
        })?;
    }
    Ok(page.into_iter().map(|(array, version)| array.into_description(version)).collect())
}

impl Search<'_> {
    fn wants(&self, name: &str) -> bool {
        name.starts_with(self.prefix) && name > self.after && name::is_valid(name)
    }

    fn wants_inside(&self, name: &str) -> bool {
        let start = format!("{name}/");
        (start.starts_with(self.prefix) || self.prefix.starts_with(&start))
            && (start.as_str() > self.after || self.after.starts_with(&start))
            && name::is_valid(name)
    }

    /// Opens a candidate, and returns the candidates inside it. One that can never be opened, such as a
    /// damaged file, yields none, so that it does not fail the whole listing.
    fn expand(&self, name: String, candidate: Candidate) -> Result<Vec<(String, Candidate)>> {
        let is_folder = matches!(candidate, Candidate::Inside(_));
        let shared = self.opening.read();
        let mut opened = self.open(&name, &candidate);
        drop(shared);
        // The other threads may be what holds the memory, so try again without them.
        if opened.as_ref().is_err_and(|error| error.code() == Code::TooLarge) {
            let _alone = self.opening.write();
            opened = self.open(&name, &candidate);
        }
        opened.or_else(|error| {
            let is_fatal = match error.code() {
                Code::Unavailable | Code::DeadlineExceeded | Code::Internal => true,
                // A folder with too many entries for the budget must not be listed as empty.
                Code::TooLarge => is_folder,
                // Nor must a bucket that refuses the server's credentials.
                Code::PermissionDenied => {
                    matches!(self.storage, Storage::Bucket(_)) && (is_folder || !name.contains('/'))
                }
                _ => false,
            };
            if is_fatal { Err(error.about(format_args!("listing {name:?}"))) } else { Ok(Vec::new()) }
        })
    }

    fn open(&self, name: &str, candidate: &Candidate) -> Result<Vec<(String, Candidate)>> {
        let Self { storage, memory, cancel, .. } = *self;
        let bare = name.trim_end_matches('/');
        let key = name::split(bare).1;
        let array = match candidate {
            Candidate::Folder(path) => match Zarr::open(storage, name, memory, cancel)? {
                Node::Array(zarr, header) => Some(Mounted::zarr(zarr, *header)),
                _ if self.wants_inside(name) => {
                    return Ok(vec![(format!("{name}/"), Candidate::Inside(path.clone()))]);
                }
                _ => None,
            },
            Candidate::Inside(path) => return self.entries(name, key, path),
            Candidate::Npy => Npy::open(storage, key, memory, cancel)?.map(|npy| Mounted::npy(name, npy)),
            Candidate::Archive => {
                let Some(archive) = Archive::open(storage, key, memory, cancel)?.map(Arc::new) else {
                    return Ok(Vec::new());
                };
                let members = archive
                    .names()
                    .map(|member| name::join(bare, member))
                    .filter(|member| self.wants(member));
                return Ok(members
                    .map(|member| (member, Candidate::Member(archive.clone(), name.len())))
                    .collect());
            }
            Candidate::Member(archive, start) => {
                Some(Mounted::npy(name, archive.member(&name[*start..], memory, cancel)?))
            }
            // `list` puts an array on the page, and never opens it again.
            Candidate::Array(..) => None,
        };
        let Some(array) = array.filter(|_| self.wants(name)) else { return Ok(Vec::new()) };
        let version = array.version(|zarr| self.version(zarr))?;
        Ok(vec![(name.into(), Candidate::Array(array.into(), version))])
    }

    fn version(&self, zarr: &Zarr) -> Result<u64> {
        let take =
            |files| self.files_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(files)).is_ok();
        if zarr.hashed_files().is_some_and(take) {
            zarr.version(Dating::Immediate, self.cancel)
        } else {
            zarr.dated_version(Dating::Immediate, self.cancel)
        }
    }

    fn entries(&self, start: &str, key: &str, path: &FolderPath) -> Result<Vec<(String, Candidate)>> {
        let [prefix, from] = [self.prefix, self.after]
            .map(|bound| name::split(bound.strip_prefix(start).unwrap_or_default()).0);
        // An archive can sort before `after` while some of its members sort after it.
        let from = from.split_once(".npz").map_or(from, |(stem, _)| stem);
        let found = self.storage.entries(key, prefix, from, self.memory, self.cancel)?;
        if found.identity.is_some_and(|identity| path.above.contains(&identity)) {
            return Ok(Vec::new());
        }
        let above: Arc<[_]> = path.above.iter().copied().chain(found.identity).collect();
        let _charge = self.memory.charge(found.charge.bytes() + found.entries.len() * start.len())?;
        let candidate = |Entry { name, is_folder, is_link }: Entry| {
            let (name, links) = (format!("{start}{name}"), path.links + usize::from(is_link));
            if is_folder {
                let wanted = links <= MOST_LINKS && (self.wants(&name) || self.wants_inside(&name));
                wanted.then(|| (name, Candidate::Folder(FolderPath { above: above.clone(), links })))
            } else if name.ends_with(".npz") {
                self.wants_inside(&name).then(|| (name + "/", Candidate::Archive))
            } else {
                (name.ends_with(".npy") && self.wants(&name)).then_some((name, Candidate::Npy))
            }
        };
        Ok(found.entries.into_iter().filter_map(candidate).collect())
    }
}
