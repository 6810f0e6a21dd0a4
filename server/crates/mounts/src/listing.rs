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

/// How many links to folders a listed name may pass, since folders that link to each other would
/// otherwise have a factorial of names.
const MOST_LINKS: usize = 2;

/// How many chunk files one page may look at for the versions of its arrays. The rest get dated versions.
const MOST_FILES: usize = 10_000;

/// A page ends early rather than hold more of Zarr's names and attributes than this.
pub const PAGE_TEXT: usize = 2 << 20;

/// The bytes of a queued lead, besides its name.
const LEAD: usize = 256;

/// Something that may be an array, or hold some.
enum Lead {
    Folder(Trail),
    /// The entries of a folder that is no array. Its name ends with a slash, as an archive's does.
    Inside(Trail),
    Npy,
    Archive,
    Member(Arc<Archive>, usize),
    Array(Box<Mounted>),
}

/// The way to a folder.
#[derive(Clone, Default)]
struct Trail {
    above: Arc<[(u64, u64)]>,
    links: usize,
}

struct Search<'a> {
    prefix: &'a str,
    after: &'a str,
    memory: &'a Memory,
    cancel: &'a Cancel,
    /// What is left of [`MOST_FILES`].
    files_left: AtomicUsize,
    /// Shared by the threads that open leads, and held alone by one that needs all the memory.
    opening: RwLock<()>,
}

/// Leads by the least name that they can give. On S3 a file and a folder can share one.
struct Queue<'a> {
    leads: BTreeMap<(String, usize), (&'a Storage, Lead)>,
    count: usize,
    charge: Charge,
}

impl<'a> Queue<'a> {
    fn push(&mut self, name: String, storage: &'a Storage, lead: Lead) -> Result<()> {
        self.charge.resize(self.charge.bytes() + LEAD + name.len())?;
        self.count += 1;
        self.leads.insert((name, self.count), (storage, lead));
        Ok(())
    }

    fn pop_if(&mut self, wanted: impl Fn(&Storage, &Lead) -> bool) -> Option<(String, &'a Storage, Lead)> {
        let first = self.leads.first_entry().filter(|first| wanted(first.get().0, &first.get().1))?;
        let ((name, _), (storage, lead)) = first.remove_entry();
        self.charge.resize(self.charge.bytes() - LEAD - name.len()).ok()?;
        Some((name, storage, lead))
    }
}

pub fn list<'a>(
    roots: impl Iterator<Item = (&'a str, &'a Storage)>,
    prefix: &str,
    after: &str,
    size: usize,
    memory: &Memory,
    cancel: &Cancel,
) -> Result<Vec<Description>> {
    let search =
        Search { prefix, after, memory, cancel, files_left: MOST_FILES.into(), opening: RwLock::default() };
    let mut queue = Queue { leads: BTreeMap::new(), count: 0, charge: memory.charge(0)? };
    for (name, storage) in roots.filter(|(name, _)| search.wants(name) || search.wants_inside(name)) {
        queue.push(name.into(), storage, Lead::Folder(Trail::default()))?;
    }
    // The handles hold the charges for the attributes.
    let (mut page, mut text) = (Vec::<Mounted>::new(), 0);
    // The array that takes it past the limit shows the caller that another page follows.
    while page.len() < size
        && (text <= PAGE_TEXT || page.len() < 2)
        && let Some((name, storage, lead)) = queue.pop_if(|_, _| true)
    {
        cancel.check()?;
        if let Lead::Array(array) = lead {
            if page.last().is_none_or(|last| last.description.name != name) {
                text += array.description.zarr.as_ref().map_or(0, ZarrDetails::text_len);
                page.push(*array);
            }
            continue;
        }
        let is_remote = |storage: &Storage, lead: &Lead| {
            matches!(storage, Storage::Bucket(_)) && !matches!(lead, Lead::Array(_))
        };
        let room = if is_remote(storage, &lead) { AT_ONCE.min(size - page.len()) - 1 } else { 0 };
        let others: Vec<_> = std::iter::from_fn(|| queue.pop_if(is_remote)).take(room).collect();
        std::thread::scope(|scope| {
            let start = |(name, storage, lead): (String, &'a Storage, Lead)| {
                let search = &search;
                (
                    storage,
                    std::thread::Builder::new()
                        .spawn_scoped(scope, move || search.follow(name, storage, lead)),
                )
            };
            let others: Vec<_> = others.into_iter().map(start).collect();
            let others = others.into_iter().map(|(storage, thread)| {
                let found = thread.ok().and_then(|thread| thread.join().ok());
                (
                    storage,
                    found.unwrap_or_else(|| Err(error!(Unavailable, "a thread for the listing failed"))),
                )
            });
            for (storage, found) in [(storage, search.follow(name, storage, lead))].into_iter().chain(others)
            {
                found?.into_iter().try_for_each(|(name, lead)| queue.push(name, storage, lead))?;
            }
            Ok(())
        })?;
    }
    Ok(page.into_iter().map(|array| array.description).collect())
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

    /// What a lead leads to: nothing, if it cannot be opened however often that is tried.
    fn follow(&self, name: String, storage: &Storage, lead: Lead) -> Result<Vec<(String, Lead)>> {
        let is_folder = matches!(lead, Lead::Inside(_));
        let shared = self.opening.read();
        let mut opened = self.open(&name, storage, &lead);
        drop(shared);
        // It may be the other threads that hold the memory.
        if opened.as_ref().is_err_and(|error| error.code() == Code::TooLarge) {
            let _alone = self.opening.write();
            opened = self.open(&name, storage, &lead);
        }
        opened.or_else(|error| {
            let is_fatal = match error.code() {
                Code::Unavailable | Code::DeadlineExceeded | Code::Internal => true,
                // A folder of too many entries for the budget must not pass for an empty one.
                Code::TooLarge => is_folder,
                // Nor must a bucket that refuses the server's keys.
                Code::PermissionDenied => {
                    matches!(storage, Storage::Bucket(_)) && (is_folder || !name.contains('/'))
                }
                _ => false,
            };
            if is_fatal { Err(error.about(format_args!("listing {name:?}"))) } else { Ok(Vec::new()) }
        })
    }

    fn open(&self, name: &str, storage: &Storage, lead: &Lead) -> Result<Vec<(String, Lead)>> {
        let Self { memory, cancel, .. } = *self;
        let bare = name.trim_end_matches('/');
        let key = name::split(bare).1;
        let array = match lead {
            Lead::Folder(trail) => match Zarr::open(storage, name, memory, cancel)? {
                Node::Array(array) if self.wants(name) => {
                    Some(array.with_version(|zarr| self.version(zarr))?)
                }
                Node::Array(_) => None,
                _ if self.wants_inside(name) => {
                    return Ok(vec![(format!("{name}/"), Lead::Inside(trail.clone()))]);
                }
                _ => None,
            },
            Lead::Inside(trail) => return self.entries(name, key, storage, trail),
            Lead::Npy => Npy::open(storage, key, memory, cancel)?.map(|npy| npy.mounted(name)),
            Lead::Archive => {
                let Some(archive) = Archive::open(storage, key, memory, cancel)?.map(Arc::new) else {
                    return Ok(Vec::new());
                };
                let members = archive
                    .names()
                    .map(|member| name::join(bare, member))
                    .filter(|member| self.wants(member));
                return Ok(members
                    .map(|member| (member, Lead::Member(archive.clone(), name.len())))
                    .collect());
            }
            Lead::Member(archive, start) => {
                Some(archive.member(&name[*start..], memory, cancel)?.mounted(name))
            }
            // The search takes these itself.
            Lead::Array(_) => None,
        };
        Ok(Vec::from_iter(
            array.filter(|_| self.wants(name)).map(|array| (name.into(), Lead::Array(array.into()))),
        ))
    }

    fn version(&self, zarr: &Zarr) -> Result<u64> {
        let take =
            |files| self.files_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(files)).is_ok();
        if zarr.hashed_files().is_some_and(take) {
            zarr.version(Dating::Prompt, self.cancel)
        } else {
            zarr.dated_version(Dating::Prompt, self.cancel)
        }
    }

    fn entries(
        &self,
        start: &str,
        key: &str,
        storage: &Storage,
        trail: &Trail,
    ) -> Result<Vec<(String, Lead)>> {
        let [prefix, from] = [self.prefix, self.after]
            .map(|bound| name::split(bound.strip_prefix(start).unwrap_or_default()).0);
        // An archive sorts before `after` while members of it sort behind.
        let from = from.split_once(".npz").map_or(from, |(stem, _)| stem);
        let found = storage.entries(key, prefix, from, self.memory, self.cancel)?;
        if found.identity.is_some_and(|identity| trail.above.contains(&identity)) {
            return Ok(Vec::new());
        }
        let above: Arc<[_]> = trail.above.iter().copied().chain(found.identity).collect();
        let _charge = self.memory.charge(found.charge.bytes() + found.entries.len() * start.len())?;
        let lead = |Entry { name, is_folder, is_link }: Entry| {
            let (name, links) = (format!("{start}{name}"), trail.links + usize::from(is_link));
            if is_folder {
                let wanted = links <= MOST_LINKS && (self.wants(&name) || self.wants_inside(&name));
                wanted.then(|| (name, Lead::Folder(Trail { above: above.clone(), links })))
            } else if name.ends_with(".npz") {
                self.wants_inside(&name).then(|| (name + "/", Lead::Archive))
            } else {
                (name.ends_with(".npy") && self.wants(&name)).then_some((name, Lead::Npy))
            }
        };
        Ok(found.entries.into_iter().filter_map(lead).collect())
    }
}
