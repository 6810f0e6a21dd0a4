//! Builds an array in a hidden folder, which one rename puts in place.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use arrayd_tensor::{Cancel, Result};
use bytes::Bytes;
use parking_lot::Mutex;
use rustix::fs::{AtFlags, Dir, Mode, OFlags, mkdirat, openat, renameat, unlinkat};
use rustix::io::Errno;

use super::site::{check_group, taken};
use super::{GROUP, Site, Stage};
use crate::name;
use crate::storage::{Folder, failure};

/// How much is written between looks at the deadline.
const PIECE: usize = 4 << 20;

pub struct Hidden {
    root: Arc<Folder>,
    site: Site,
    /// The folder that it is in, its name there, and itself.
    base: File,
    name: String,
    folder: File,
    /// The folders inside it.
    inner: Mutex<BTreeSet<String>>,
    made_folders: Vec<String>,
    made_groups: Vec<String>,
    /// The folder into which it has been moved.
    published: Option<File>,
}

/// Says whether the folder is new.
fn make_folder(parent: &File, name: &str) -> Result<bool> {
    match mkdirat(parent, name, Mode::from_raw_mode(0o777)) {
        Ok(()) => Ok(true),
        Err(Errno::EXIST) => Ok(false),
        Err(cause) => Err(failure(cause)),
    }
}

fn open(parent: &File, name: &str, flags: OFlags) -> Result<File> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    openat(parent, name, flags, Mode::from_raw_mode(0o666)).map(File::from).map_err(failure)
}

fn sync(file: &File) -> Result<()> {
    file.sync_all().map_err(failure)
}

impl Hidden {
    pub fn make(root: &Arc<Folder>, site: &Site) -> Result<Self> {
        let (base, name) =
            (root.open_folder(&site.base)?, format!("{}-{:032x}", name::DRAFT, fastrand::u128(..)));
        make_folder(&base, &name)?;
        let folder = open(&base, &name, OFlags::DIRECTORY)?;
        let (inner, made_folders, made_groups, published) = Default::default();
        Ok(Self {
            root: root.clone(),
            site: site.clone(),
            base,
            name,
            folder,
            inner,
            made_folders,
            made_groups,
            published,
        })
    }

    fn make_group(&mut self, key: &str, cancel: &Cancel) -> Result<()> {
        let (parent, name) = name::parent(key);
        let parent = self.root.open_folder(parent)?;
        if make_folder(&parent, name)? {
            self.made_folders.push(key.into());
            sync(&parent)?;
        }
        let group = self.root.open_folder(key)?;
        if self.root.stamp(&name::join(key, "zarr.json"))?.is_some() {
            return check_group(&self.site.storage, key, cancel);
        }
        // Moved in whole. What a racing writer could have put there meanwhile is the same.
        self.put("group", Bytes::from_static(GROUP), cancel)?;
        renameat(&self.folder, "group", &group, "zarr.json").map_err(failure)?;
        self.made_groups.push(key.into());
        sync(&group)
    }

    /// Takes back the groups and folders that it made, unless they have come to hold something else.
    fn remove_groups(&self) -> Result<()> {
        for key in self.site.groups.iter().rev() {
            let Some(group) = self.root.open(key)? else { continue };
            // The others are `.` and `..`.
            if self.made_groups.contains(key) && Dir::read_from(&group).map_err(failure)?.nth(3).is_none() {
                unlinkat(&group, "zarr.json", AtFlags::empty()).map_err(failure)?;
            }
            if self.made_folders.contains(key) {
                let (parent, name) = name::parent(key);
                unlinkat(self.root.open_folder(parent)?, name, AtFlags::REMOVEDIR).map_err(failure)?;
            }
        }
        Ok(())
    }
}

impl Stage for Hidden {
    fn put(&self, key: &str, bytes: Bytes, cancel: &Cancel) -> Result<()> {
        for above in name::ancestors(key).skip(1) {
            let mut inner = self.inner.lock();
            if !inner.contains(above) {
                make_folder(&self.folder, above)?;
                inner.insert(above.into());
            }
        }
        let mut file = open(&self.folder, key, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC)?;
        for piece in bytes.chunks(PIECE) {
            cancel.check()?;
            file.write_all(piece).map_err(failure)?;
        }
        file.sync_data().map_err(failure)
    }

    fn publish(&mut self, metadata: Bytes, cancel: &Cancel) -> Result<()> {
        for inner in &*self.inner.lock() {
            cancel.check()?;
            sync(&open(&self.folder, inner, OFlags::DIRECTORY)?)?;
        }
        self.site.groups.clone().iter().try_for_each(|group| self.make_group(group, cancel))?;
        self.put("zarr.json", metadata, cancel)?;
        sync(&self.folder)?;
        let (parent, name) = name::parent(self.site.key());
        let parent = self.root.open_folder(parent)?;
        // A folder replaces nothing but an empty folder.
        match renameat(&self.base, &self.name, &parent, name) {
            Ok(()) => sync(self.published.insert(parent)),
            Err(Errno::NOTEMPTY | Errno::EXIST | Errno::NOTDIR) => Err(taken()),
            Err(cause) => Err(failure(cause)),
        }
    }

    fn tidy(&mut self, keep: bool) -> Result<()> {
        match &self.published {
            Some(_) if keep => return Ok(()),
            Some(parent) => {
                renameat(parent, name::parent(self.site.key()).1, &self.base, &self.name).map_err(failure)?
            }
            None => {}
        }
        std::fs::remove_dir_all(self.root.path(&name::join(&self.site.base, &self.name))).map_err(failure)?;
        self.remove_groups()
    }
}
