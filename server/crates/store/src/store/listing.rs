//! Describes and lists arrays, stored and mounted alike.

use arrayd_mounts::Mounts;
use arrayd_tensor::{Cancel, Memory, Result, error};

use super::Store;
use crate::{Metadata, check_name};

/// The most arrays in one page of a listing.
pub const MAX_PAGE: usize = 1000;

/// A page ends early rather than hold more of Zarr's attributes than this.
const PAGE_TEXT: usize = 2 << 20;

/// Part of a listing.
#[derive(Debug)]
pub struct Page {
    /// The arrays, in the order of their names.
    pub arrays: Vec<Metadata>,
    /// The name after which the next page starts, if there is one.
    pub next: Option<String>,
}

impl Store {
    /// What the array is. This is not a use. Dropping the future stops `cancel`, if a mount is being read.
    pub async fn describe(&self, name: &str, cancel: &Cancel) -> Result<Metadata> {
        if !self.is_mounted(name) {
            return Ok(self.table().find(name, None)?.metadata(name));
        }
        check_name(name)?;
        let name = name.to_owned();
        self.in_mounts(cancel, move |mounts, memory, cancel| {
            Ok(mounts.open(&name, memory, cancel)?.describe(cancel)?.into())
        })
        .await
    }

    /// The version to send with a read of a mounted array. `is_busy` says that a pinned read has just failed.
    pub async fn version_of_read(
        &self,
        name: &str,
        is_busy: bool,
        cancel: &Cancel,
    ) -> Result<crate::ReadVersion> {
        check_name(name)?;
        let name = name.to_owned();
        self.in_mounts(cancel, move |mounts, memory, cancel| {
            mounts.open(&name, memory, cancel)?.version_of_read(is_busy, cancel)
        })
        .await
    }

    /// Up to `size` arrays, and at most [`MAX_PAGE`], whose names start with `prefix` and sort
    /// after `after`. Dropping the future stops `cancel`, if a mount is being read.
    pub async fn list(&self, prefix: &str, after: &str, size: usize, cancel: &Cancel) -> Result<Page> {
        let size = size.clamp(1, MAX_PAGE);
        // One more than the page holds shows whether another follows.
        let mut arrays: Vec<_> = self
            .table()
            .under(prefix, after)
            .take(size + 1)
            .map(|(name, entry)| entry.metadata(name))
            .collect();
        let is_reached = |mount: &str| {
            (mount.starts_with(prefix)
                || prefix.strip_prefix(mount).is_some_and(|rest| rest.starts_with('/')))
                && arrays.get(size).is_none_or(|beyond| mount < beyond.name.as_str())
        };
        if self.mounts.names().any(is_reached) {
            let (prefix, after) = (prefix.to_owned(), after.to_owned());
            let mounted = self.in_mounts(cancel, move |mounts, memory, cancel| {
                let found = mounts.list(&prefix, &after, size + 1, memory, cancel)?;
                Ok(found.into_iter().map(Metadata::from).collect::<Vec<_>>())
            });
            arrays.extend(mounted.await?);
            arrays.sort_by(|a, b| a.name.cmp(&b.name));
        }
        let mut text = 0;
        let fitting = arrays.iter().take(size).take_while(|array| {
            text += array.zarr.as_ref().map_or(0, |zarr| zarr.text_len());
            text <= PAGE_TEXT
        });
        let len = fitting.count().max(1);
        let next = (arrays.len() > len).then(|| arrays[len - 1].name.clone());
        arrays.truncate(len);
        Ok(Page { arrays, next })
    }

    /// Looks at the mounts on a thread that may block, and waits for that only until the deadline.
    async fn in_mounts<T: Send + 'static>(
        &self,
        cancel: &Cancel,
        look: impl FnOnce(&Mounts, &Memory, &Cancel) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (mounts, memory, token) = (self.mounts.clone(), self.memory.for_request(0), cancel.clone());
        let task = tokio::task::spawn_blocking(move || look(&mounts, &memory, &token));
        let mut waiter = Waiter(Some(cancel));
        let finished = match cancel.deadline() {
            Some(deadline) => tokio::time::timeout_at(deadline.into(), task).await.ok(),
            None => Some(task.await),
        };
        waiter.0.take();
        match finished {
            Some(Ok(result)) => result,
            // The panic hook has logged why.
            _ => cancel.check().and(Err(error!(Internal, "reading a mount failed unexpectedly"))),
        }
    }
}

/// Stops the work that it is still waiting for when it is dropped.
struct Waiter<'a>(Option<&'a Cancel>);

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.inspect(|cancel| cancel.stop());
    }
}
