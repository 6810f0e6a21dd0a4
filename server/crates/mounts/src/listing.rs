//! Finds arrays in the order of their names, opening no more than a page needs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrayd_memory::Charge;
use arrayd_source::Decoding;
use arrayd_tensor::{Code, Error, Result, error};
use parking_lot::RwLock;

use crate::finder::{Child, Finder, Found, Group, Place, is_hidden};
use crate::group::decode_if_possible;
use crate::mounted::Reader;
use crate::zarr::Dating;
use crate::{Description, Details, Mounted, Unreadable, name, parallel};

/// An array, or something that cannot be read.
pub type Listed<A = Description> = Result<A, Unreadable>;

/// A page ends early rather than name more things that cannot be read.
pub const MOST_UNREADABLE: usize = 1000;

/// How many symbolic links to folders a listed name may pass through. Without a limit, n folders that link to
/// each other would give about n! names.
const MOST_LINKS: usize = 2;

/// How many chunk files one page may look at for the versions of its arrays. The rest get dated versions.
const MOST_FILES: usize = 10_000;

/// A page ends early rather than hold more of the arrays' names and attributes than this.
pub const PAGE_TEXT: usize = 2 << 20;

/// The memory of a queued candidate, besides its name.
const CANDIDATE_BYTES: usize = 256;

/// Something that may be an array, or hold some.
enum Candidate {
    Unopened(Place, FolderPath),
    /// What is in a group. Its name in the queue ends with a slash, so that it sorts where its contents do.
    Inside(Group, FolderPath),
    Unreadable(Error),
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
    finder: &'a Finder<'a>,
    prefix: &'a str,
    after: &'a str,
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
pub fn list(mount: &str, prefix: &str, after: &str, size: usize, finder: &Finder) -> Result<Vec<Listed>> {
    let search = Search { finder, prefix, after, files_left: MOST_FILES.into(), opening: RwLock::default() };
    let mut queue = Queue { candidates: BTreeMap::new(), count: 0, charge: finder.memory.charge(0)? };
    if search.wants(mount) || search.wants_inside(mount) {
        let root = Place::Folder(finder.storage.clone(), String::new());
        queue.push(mount.into(), Candidate::Unopened(root, FolderPath::default()))?;
    }
    let (mut page, mut charge) = (Vec::<Listed>::new(), finder.memory.charge(0)?);
    let (mut arrays, mut text, mut last) = (0, 0, String::new());
    // The page includes what takes it past a limit, which shows the caller that another page follows.
    while arrays < size
        && page.len() - arrays <= MOST_UNREADABLE
        && (text <= PAGE_TEXT || page.len() < 2)
        && let Some((name, candidate)) = queue.pop_if(|_| true)
    {
        finder.cancel.check()?;
        match candidate {
            Candidate::Array(..) | Candidate::Unreadable(_) if name == last => continue,
            Candidate::Array(array, version) => {
                (arrays, text) = (arrays + 1, text + array.details().map_or(0, Details::text_len));
                page.push(Ok(array.description(version)));
            }
            Candidate::Unreadable(cause) => {
                text += cause.message().len();
                page.push(Err(Unreadable { name: name.clone(), cause }));
            }
            candidate => {
                // Opening something on S3 mostly waits, so the next few candidates are opened at the same time.
                let is_remote = finder.storage.is_remote();
                let room = if is_remote { parallel::REMOTE.min(size - arrays) - 1 } else { 0 };
                let is_unopened =
                    |next: &Candidate| matches!(next, Candidate::Unopened(..) | Candidate::Inside(..));
                let others = std::iter::from_fn(|| queue.pop_if(is_unopened)).take(room);
                let opened: Vec<_> = [(name, candidate)].into_iter().chain(others).collect();
                for found in parallel::map(&opened, is_remote, |candidate| search.expand(candidate))? {
                    found.into_iter().try_for_each(|(name, candidate)| queue.push(name, candidate))?;
                }
                continue;
            }
        }
        charge.resize(text + page.len() * CANDIDATE_BYTES)?;
        last = name;
    }
    Ok(page)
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
    /// damaged file, is listed as unreadable, so that it does not fail the whole listing.
    fn expand(&self, (name, candidate): &(String, Candidate)) -> Result<Vec<(String, Candidate)>> {
        let is_folder = matches!(candidate, Candidate::Inside(Group::Folder { .. }, _));
        let shared = self.opening.read();
        let mut opened = self.open(name, candidate);
        drop(shared);
        // The other threads may be what holds the memory, so try again without them.
        if opened.as_ref().is_err_and(|error| error.code() == Code::TooLarge) {
            let _alone = self.opening.write();
            opened = self.open(name, candidate);
        }
        opened.or_else(|error| {
            let is_fatal = match error.code() {
                Code::Unavailable | Code::DeadlineExceeded | Code::Internal => true,
                // A folder with too many entries for the budget must not be listed as empty.
                Code::TooLarge => is_folder,
                // Nor must a bucket that refuses the server's credentials.
                Code::PermissionDenied => {
                    self.finder.storage.is_remote() && (is_folder || !name.contains('/'))
                }
                _ => false,
            };
            if is_fatal {
                return Err(error.about(format_args!("listing {name:?}")));
            }
            let is_wanted = name.as_str() > self.after && name::is_valid(name.trim_end_matches('/'));
            Ok(Vec::from_iter(is_wanted.then(|| (name.clone(), Candidate::Unreadable(error)))))
        })
    }

    fn open(&self, name: &str, candidate: &Candidate) -> Result<Vec<(String, Candidate)>> {
        let (place, path) = match candidate {
            Candidate::Unopened(place, path) => (place, path),
            Candidate::Inside(group, path) => return self.children(name, group, path),
            // `list` puts these on the page, and never opens them again.
            Candidate::Array(..) | Candidate::Unreadable(_) => return Ok(Vec::new()),
        };
        Ok(Vec::from_iter(match self.finder.open(name, place)? {
            Found::Array(mut array, place) if self.wants(name) => {
                match decode_if_possible(&mut array, Decoding::All, &place, self.finder) {
                    // A damaged chunk of times gives this, and must not fail the whole listing.
                    Err(cause) if cause.code() == Code::Unavailable => {
                        return Ok(vec![(name.into(), Candidate::Unreadable(cause))]);
                    }
                    decoded => decoded?,
                }
                let version = self.version(&array)?;
                Some((name.into(), Candidate::Array(array, version)))
            }
            Found::Group(group) if self.wants_inside(name) => {
                Some((format!("{name}/"), Candidate::Inside(group, path.clone())))
            }
            _ => None,
        }))
    }

    fn version(&self, array: &Mounted) -> Result<u64> {
        let take =
            |files| self.files_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(files)).is_ok();
        match &array.reader {
            Reader::Zarr(zarr) if !zarr.hashed_files().is_some_and(take) => {
                zarr.dated_version(Dating::Immediate, self.finder.cancel)
            }
            _ => array.version(Dating::Immediate, self.finder.cancel),
        }
    }

    fn children(&self, start: &str, group: &Group, path: &FolderPath) -> Result<Vec<(String, Candidate)>> {
        let [prefix, from] = [self.prefix, self.after]
            .map(|bound| name::split(bound.strip_prefix(start).unwrap_or_default()).0);
        let found = self.finder.children(group, prefix, from)?;
        if found.identity.is_some_and(|identity| path.above.contains(&identity)) {
            return Ok(Vec::new());
        }
        let above: Arc<[_]> = path.above.iter().copied().chain(found.identity).collect();
        let _charge = self.finder.memory.charge(found.children.len() * start.len())?;
        let candidate = |Child { name, place, is_link }: Child| {
            let links = path.links + usize::from(is_link && matches!(place, Place::Folder(..)));
            let name = format!("{start}{name}");
            if name.contains(char::is_control) {
                let (name, cause) = (name::printable(&name), error!(InvalidArgument, "{}", name::INVALID));
                return self.wants(&name).then_some((name, Candidate::Unreadable(cause)));
            }
            let wanted = links <= MOST_LINKS && (self.wants(&name) || self.wants_inside(&name));
            wanted.then(|| (name, Candidate::Unopened(place, FolderPath { above: above.clone(), links })))
        };
        Ok(found.children.into_iter().filter(|child| !is_hidden(child)).filter_map(candidate).collect())
    }
}
