//! Describes and lists arrays, stored and mounted alike.

use std::time::{Duration, Instant};

use arrayd_memory::Memory;
use arrayd_mounts::{Described, Listed, MOST_UNREADABLE, Mounts, PAGE_TEXT, Unreadable};
use arrayd_source::{Decoding, Opening};
use arrayd_tensor::{Cancel, Code, Error, Result, error};
use tokio::task::JoinSet;

use super::{Store, refuse_join};
use crate::caller::outside;
use crate::{Metadata, check_name};

/// The most arrays in one page of a listing.
pub const MAX_PAGE: usize = 1000;

/// How long a listing of more than one mount's arrays waits for a mount's first answer.
const FIRST_ANSWER: Duration = Duration::from_secs(5);

/// Part of a listing.
#[derive(Debug)]
pub struct Page {
    /// The arrays, in the order of their names.
    pub arrays: Vec<Metadata>,
    /// The files, and the things in files, that cannot be read.
    pub unreadable: Vec<Unreadable>,
    /// The name after which the next page starts, if there is one.
    pub next: Option<String>,
    /// The mounts whose arrays may belong on this page, and are missing from it.
    pub unavailable: Vec<UnavailableMount>,
}

/// A mount that could not be listed.
#[derive(Debug)]
pub struct UnavailableMount {
    /// The mount's name.
    pub mount: String,
    /// Why.
    pub cause: Error,
}

impl Store {
    /// What the array is. This is not a use. Dropping the future stops `cancel`, if a mount is being read.
    pub async fn describe(&self, name: &str, cancel: &Cancel) -> Result<Metadata> {
        if !self.is_mounted(name) {
            return Ok(self.table().find(name, None, &self.caller)?.metadata(name));
        }
        self.inspect(name, Opening::default(), cancel).await?.into_array()
    }

    /// The same for an array as `opening` gives it, or for a group.
    pub async fn inspect(
        &self,
        name: &str,
        opening: Opening,
        cancel: &Cancel,
    ) -> Result<Described<Metadata>> {
        let scope = self.caller.scope();
        // The prefix `lab/` reaches the group `lab`, which holds only names that start so, but not an array `lab`.
        let only_as_group = !scope.reads(name) && scope.reads(&format!("{name}/"));
        if !self.is_mounted(name) {
            if !only_as_group {
                self.caller.check_read(name)?;
            }
            refuse_join(name, &opening)?;
            return self.table().describe(name, only_as_group, &self.caller);
        }
        if !only_as_group {
            self.caller.check_read_mounted(name)?;
        }
        self.catch_up(name, cancel).await?;
        check_name(name)?;
        let (owned, caller) = (name.to_owned(), self.caller.clone());
        let described = self.in_mounts(cancel, move |mounts, memory, cancel| {
            Ok(mounts
                .describe(&|name| caller.scope().reads(name), &owned, &opening, memory, cancel)?
                .convert::<Metadata>())
        });
        let mut described = match described.await {
            Ok(Described::Array(_)) if only_as_group => return Err(outside(name)),
            Err(error) if only_as_group && !is_transient(&error) => return Err(outside(name)),
            described => described?,
        };
        // Coordinates lie beside an array or above it, and so may be outside the prefixes.
        let is_reached = |(_, array): &(String, String)| scope.reads(array);
        let arrays = match &mut described {
            Described::Array(array) => std::slice::from_mut(array),
            Described::Group(group) => {
                group.coords.retain(is_reached);
                &mut group.arrays
            }
        };
        arrays
            .iter_mut()
            .flat_map(|array| &mut array.details)
            .for_each(|details| details.coords.retain(is_reached));
        Ok(described)
    }

    /// The version to send with a read of a mounted array. `is_busy` says that a pinned read has just failed.
    pub async fn version_of_read(
        &self,
        name: &str,
        is_busy: bool,
        cancel: &Cancel,
    ) -> Result<crate::ReadVersion> {
        self.caller.check_read_mounted(name)?;
        check_name(name)?;
        let name = name.to_owned();
        self.in_mounts(cancel, move |mounts, memory, cancel| {
            let undecoded = Opening { join: None, decoding: Decoding::Nothing };
            mounts.open(&name, &undecoded, None, memory, cancel)?.version_of_read(is_busy, cancel)
        })
        .await
    }

    /// Up to `size` of the caller's arrays, and at most [`MAX_PAGE`], whose names start with `prefix` and sort
    /// after `after`. A mount that fails is named in the page, unless the prefix lies inside it.
    /// Dropping the future stops the reading of mounts.
    pub async fn list(&self, prefix: &str, after: &str, size: usize, cancel: &Cancel) -> Result<Page> {
        let size = size.clamp(1, MAX_PAGE);
        // One more than the page holds shows whether another follows.
        let mut arrays: Vec<_> = self
            .table()
            .visible_under(prefix, after, &self.caller)
            .take(size + 1)
            .map(|(name, entry)| Ok(entry.metadata(name)))
            .collect();
        let (mut unavailable, parts) = (Vec::new(), self.caller.scope().narrow(prefix));
        if let Some((mount, _)) = prefix.split_once('/').filter(|_| self.is_mounted(prefix)) {
            arrays = self.list_mount(mount, &parts, after, size + 1, cancel).await?;
        }
        let is_ahead =
            |mount: &str| after < mount || after.strip_prefix(mount).is_some_and(|rest| rest < "0");
        let mounts = self.mounts.names().filter(|mount| mount.starts_with(prefix) && is_ahead(mount));
        let mounts = mounts.filter(|mount| parts.iter().any(|part| overlaps(mount, part)));
        // They are all asked at once, so that the waits for several do not add up.
        let probes: Vec<_> = mounts.map(|mount| (mount, self.probe(mount, cancel))).collect();
        for (mount, mut probe) in probes {
            if arrays.get(page_len(&arrays, size)).is_some_and(|beyond| name_of(beyond) < mount) {
                break;
            }
            let found = match probe.join_next().await {
                Some(Ok(Ok(()))) => {
                    self.list_mount(mount, &parts, after, size + 1, &share(cancel, Duration::MAX)).await
                }
                Some(Ok(Err(cause))) => Err(cause),
                _ => Err(error!(Internal, "reading a mount failed unexpectedly")),
            };
            cancel.check()?;
            match found {
                Ok(found) => arrays.extend(found),
                Err(cause) if cause.code() == Code::DeadlineExceeded => {
                    let cause =
                        error!(Unavailable, "it did not answer in time; list it alone to wait longer");
                    unavailable.push(UnavailableMount { mount: mount.into(), cause });
                }
                Err(cause) => unavailable.push(UnavailableMount { mount: mount.into(), cause }),
            }
            arrays.sort_by(|a, b| name_of(a).cmp(name_of(b)));
            arrays.truncate(page_len(&arrays, size) + 1);
        }
        let len = page_len(&arrays, size);
        let next = (arrays.len() > len).then(|| name_of(&arrays[len - 1]).to_owned());
        let mut page = Page { arrays: Vec::new(), unreadable: Vec::new(), next, unavailable };
        for listed in arrays.into_iter().take(len) {
            match listed {
                Ok(array) => page.arrays.push(array),
                Err(unreadable) => page.unreadable.push(unreadable),
            }
        }
        Ok(page)
    }

    /// Starts to find out whether a mount answers. Dropping the set gives that up.
    fn probe(&self, mount: &str, cancel: &Cancel) -> JoinSet<Result<()>> {
        let (store, mount, cancel) = (self.clone(), mount.to_owned(), share(cancel, FIRST_ANSWER));
        let mut task = JoinSet::new();
        task.spawn(arrayd_fair::inherit(async move {
            store.in_mounts(&cancel, move |mounts, _, cancel| mounts.probe(&mount, cancel)).await
        }));
        task
    }

    /// At least the first `size` arrays of `mount` under the sorted `prefixes`, if there are that many.
    async fn list_mount(
        &self,
        mount: &str,
        prefixes: &[&str],
        after: &str,
        size: usize,
        cancel: &Cancel,
    ) -> Result<Vec<Listed<Metadata>>> {
        let prefixes: Vec<_> = prefixes
            .iter()
            .filter(|prefix| overlaps(mount, prefix))
            .map(|&prefix| prefix.to_owned())
            .collect();
        if prefixes.is_empty() {
            return Ok(Vec::new());
        }
        let (writer, caller, [mount, after]) =
            (self.writer.clone(), self.caller.clone(), [mount, after].map(str::to_owned));
        self.in_mounts(cancel, move |mounts, memory, cancel| {
            writer.catch_up(&mount, cancel)?;
            let mut found = Vec::new();
            for prefix in prefixes {
                let more = mounts.list(&mount, &prefix, &after, size, memory, cancel)?;
                found.extend(more.into_iter().map(|listed| listed.map(Metadata::from)));
                // A file above the prefix is listed if it cannot be opened.
                found.retain(|listed| {
                    listed.is_ok() || caller.scope().reads(&format!("{}/", name_of(listed)))
                });
                if page_len(&found, size - 1) < found.len() {
                    break;
                }
            }
            Ok(found)
        })
        .await
    }

    /// Waits until every save that a crash interrupted in the mount of `name` has been completed or removed.
    async fn catch_up(&self, name: &str, cancel: &Cancel) -> Result<()> {
        if !self.mounts.is_writable(name) {
            return Ok(());
        }
        let (writer, name) = (self.writer.clone(), name.to_owned());
        self.in_mounts(cancel, move |_, _, cancel| writer.catch_up(&name, cancel)).await
    }

    /// Looks at the mounts on a thread that may block, and waits for that only until the deadline.
    async fn in_mounts<T: Send + 'static>(
        &self,
        cancel: &Cancel,
        look: impl FnOnce(&Mounts, &Memory, &Cancel) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (mounts, memory, token) = (self.mounts.clone(), self.memory.for_request(0), cancel.clone());
        let task = arrayd_fair::spawn_blocking(move || look(&mounts, &memory, &token));
        let mut guard = StopOnDrop(Some(cancel));
        let finished = match cancel.deadline() {
            Some(deadline) => tokio::time::timeout_at(deadline.into(), task).await.ok(),
            None => Some(task.await),
        };
        guard.0.take();
        match finished {
            Some(Ok(result)) => result,
            // The panic hook has logged why.
            _ => cancel.check().and(Err(error!(Internal, "reading a mount failed unexpectedly"))),
        }
    }
}

/// Whether a name in `mount` can start with `prefix`.
fn overlaps(mount: &str, prefix: &str) -> bool {
    mount.starts_with(prefix) || prefix.strip_prefix(mount).is_some_and(|rest| rest.starts_with('/'))
}

/// Whether an error is about this try, and not about what is stored.
fn is_transient(error: &Error) -> bool {
    matches!(error.code(), Code::Unavailable | Code::DeadlineExceeded | Code::TooLarge | Code::Internal)
}

fn name_of(listed: &Listed<Metadata>) -> &str {
    listed.as_ref().map_or_else(|unreadable| &unreadable.name, |array| &array.name)
}

/// How much of `listed` a page of `size` arrays holds: at least one entry, if there is one.
fn page_len(listed: &[Listed<Metadata>], size: usize) -> usize {
    let (mut arrays, mut unreadable, mut text) = (0, 0, 0);
    let fitting = listed.iter().take_while(|listed| {
        match listed {
            Ok(array) => {
                (arrays, text) =
                    (arrays + 1, text + array.details.as_ref().map_or(0, |details| details.text_len()))
            }
            Err(entry) => (unreadable, text) = (unreadable + 1, text + entry.cause.message().len()),
        }
        arrays <= size && unreadable <= MOST_UNREADABLE && text <= PAGE_TEXT
    });
    fitting.count().max(1)
}

/// A token for one mount, which leaves a quarter of the listing's time to the rest.
fn share(cancel: &Cancel, at_most: Duration) -> Cancel {
    let now = Instant::now();
    let left = cancel.deadline().map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(now));
    Cancel::after(now, at_most.min(left - left / 4))
}

/// Stops the token, if it still has it when it is dropped.
struct StopOnDrop<'a>(Option<&'a Cancel>);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.inspect(|cancel| cancel.stop());
    }
}
