//! Builds an array in a hidden folder, which one rename puts in place.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use arrayd_tensor::{Cancel, Code, Result};
use bytes::Bytes;
use parking_lot::Mutex;
use rustix::fs::{AtFlags, Dir, OFlags, renameat, unlinkat};

use super::files::{make_folder, move_folder, open, sync, write};
use super::group::is_own;
use super::record::{Record, RequestId};
use super::staging::Staging;
use super::target::{Target, check_group, taken};
use crate::name::{self, DRAFT};
use crate::storage::{Folder, failure};

pub struct FolderStaging {
    root: Arc<Folder>,
    /// The array's key.
    key: String,
    claim: Bytes,
    /// The name of the hidden folder.
    hidden: String,
    /// The key of the hidden folder's parent, once the draft has begun.
    base: String,
    /// The folders inside the hidden one.
    inner: Mutex<BTreeSet<String>>,
}

impl FolderStaging {
    pub fn new(root: &Arc<Folder>, id: RequestId, position: usize, key: &str) -> Self {
        Self {
            root: root.clone(),
            key: key.into(),
            claim: id.to_string().into(),
            hidden: format!("{DRAFT}-{id}-{position}"),
            base: String::new(),
            inner: Mutex::default(),
        }
    }

    fn open_hidden(&self) -> Result<File> {
        self.root.open_folder(&name::join(&self.base, &self.hidden))
    }

    /// Opens `key` if it exists. A key that may not be opened counts as absent, since the request cannot have
    /// put a draft there.
    fn find(&self, key: &str) -> Result<Option<File>> {
        self.root
            .open(key)
            .or_else(|error| if error.code() == Code::Unavailable { Err(error) } else { Ok(None) })
    }

    /// The folder at `key`, if its `file` starts in a way that `suits`.
    fn folder_with(&self, key: &str, file: &str, suits: impl Fn(&[u8]) -> bool) -> Result<Option<File>> {
        let Some(file) = self.find(&name::join(key, file))? else { return Ok(None) };
        let mut found = Vec::new();
        if file.metadata().map_err(failure)?.is_file() {
            file.take(4096).read_to_end(&mut found).map_err(failure)?;
        }
        if suits(&found) { self.find(key) } else { Ok(None) }
    }

    /// Makes the folder at `key` a Zarr group. The group is built inside the draft and renamed into place, so
    /// that a crash leaves no folder without metadata.
    fn make_group(&self, target: &Target, key: &str, cancel: &Cancel) -> Result<()> {
        let metadata = name::join(key, "zarr.json");
        if self.root.version_token(&metadata)?.is_some() {
            return check_group(&target.storage, key, cancel);
        }
        let hidden = self.open_hidden()?;
        make_folder(&hidden, "group")?;
        let made = open(&hidden, "group", OFlags::DIRECTORY).map_err(failure)?;
        write(&made, "zarr.json", &target.group_document(key), cancel).and_then(|()| sync(&made))?;
        let (parent, name) = name::parent(key);
        let parent = self.root.open_folder(parent)?;
        if self.root.version_token(key)?.is_none() && move_folder(&hidden, "group", &parent, name)? {
            return Ok(());
        }
        if self.root.version_token(&metadata)?.is_some() {
            check_group(&target.storage, key, cancel)?;
            unlinkat(&made, "zarr.json", AtFlags::empty()).map_err(failure)?;
        } else {
            // This may replace the file of a racing writer, which then finds other attributes there, if it gave any.
            let group = self.root.open_folder(key)?;
            renameat(&made, "zarr.json", &group, "zarr.json").map_err(failure)?;
            sync(&group)?;
        }
        unlinkat(&hidden, "group", AtFlags::REMOVEDIR).map_err(failure)
    }
}

impl Staging for FolderStaging {
    fn begin(&mut self, target: &Target, _: &[u8], cancel: &Cancel) -> Result<()> {
        self.base.clone_from(&target.base);
        make_folder(&self.root.open_folder(&self.base)?, &self.hidden)?;
        self.put(DRAFT, self.claim.clone(), cancel)
    }

    fn revise(&self, _: &[u8], _: &Cancel) -> Result<()> {
        Ok(())
    }

    fn put(&self, key: &str, bytes: Bytes, cancel: &Cancel) -> Result<()> {
        let hidden = self.open_hidden()?;
        for above in name::ancestors(key).skip(1) {
            let mut inner = self.inner.lock();
            if !inner.contains(above) {
                make_folder(&hidden, above)?;
                inner.insert(above.into());
            }
        }
        write(&hidden, key, &bytes, cancel)
    }

    fn publish(&self, target: &Target, metadata: Bytes, cancel: &Cancel) -> Result<()> {
        let hidden = self.open_hidden()?;
        for inner in &*self.inner.lock() {
            cancel.check()?;
            sync(&open(&hidden, inner, OFlags::DIRECTORY).map_err(failure)?)?;
        }
        target.groups.iter().try_for_each(|group| self.make_group(target, group, cancel))?;
        self.put("zarr.json", metadata, cancel)?;
        sync(&hidden)?;
        let (parent, name) = name::parent(&self.key);
        let (base, parent) = (self.root.open_folder(&self.base)?, self.root.open_folder(parent)?);
        if move_folder(&base, &self.hidden, &parent, name)? { Ok(()) } else { Err(taken()) }
    }

    fn remove_claim(&self, _: &Cancel) -> Result<()> {
        let Some(array) = self.folder_with(&self.key, DRAFT, |found| *found == *self.claim)? else {
            return Ok(());
        };
        unlinkat(array, DRAFT, AtFlags::empty()).map_err(failure)
    }

    fn remove(&self, _: &dyn Record, _: &Cancel) -> Result<bool> {
        if self.folder_with(&self.key, DRAFT, |found| *found == *self.claim)?.is_some() {
            let (parent, name) = name::parent(&self.key);
            let parent = self.root.open_folder(parent)?;
            renameat(&parent, name, &parent, &self.hidden).map_err(failure)?;
            sync(&parent)?;
        }
        for folder in name::ancestors(&self.key) {
            let hidden = name::join(folder, &self.hidden);
            if self.find(&hidden)?.is_some() {
                return std::fs::remove_dir_all(self.root.path(&hidden)).map(|()| true).map_err(failure);
            }
        }
        Ok(false)
    }

    fn remove_empty_group(&self, key: &str, _: &Cancel) -> Result<()> {
        let Some(group) = self.folder_with(key, "zarr.json", is_own)? else { return Ok(()) };
        // The group is empty if it has only three entries: `zarr.json`, `.` and `..`.
        if Dir::read_from(&group).map_err(failure)?.nth(3).is_none() {
            unlinkat(&group, "zarr.json", AtFlags::empty()).map_err(failure)?;
            let (parent, name) = name::parent(key);
            // The folder stays if something else has been put in it, or if it is reached through a link.
            unlinkat(self.root.open_folder(parent)?, name, AtFlags::REMOVEDIR).unwrap_or_default();
        }
        Ok(())
    }
}
