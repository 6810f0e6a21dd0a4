//! Edits arrays in a folder, by renaming.
//!
//! An append renames its chunks into the array's folder, and then its metadata. An overwrite exchanges that folder for a
//! new one, and a deletion moves it away.

use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use arrayd_tensor::{Cancel, Result, bail};
use bytes::Bytes;
use rustix::fs::{AtFlags, OFlags, linkat, renameat, unlinkat};
use rustix::io::Errno;

use super::document::current;
use super::editor::Editor;
use super::journal::{Edit, Kind};
use crate::draft::files::{make_folder, move_folder, open, sync, write};
use crate::draft::record::{Record, Records, RequestId};
use crate::name::{self, DRAFT};
use crate::storage::{Folder, Storage, failure};

/// How often a wait for a lock tries again.
const POLL: Duration = Duration::from_millis(10);

/// The folders inside an edit's hidden one, for the new files, the replaced ones, and a new array that is taken back.
const NEW: &str = "new";
const OLD: &str = "old";
const UNDONE: &str = "undone";

pub struct FolderEditor {
    pub root: Arc<Folder>,
    pub id: RequestId,
}

/// The name of an appended file while it is outside the array.
fn flat(key: &str) -> String {
    key.replace('/', "_")
}

fn remove_file(folder: &File, name: &str) -> Result<()> {
    match unlinkat(folder, name, AtFlags::empty()) {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(cause) => Err(failure(cause)),
    }
}

/// Swaps two folders in one step, and says whether the file system can.
fn exchange(from: &File, name: &str, to: &File, other: &str) -> Result<bool> {
    match rustix::fs::renameat_with(from, name, to, other, rustix::fs::RenameFlags::EXCHANGE) {
        Ok(()) => Ok(true),
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => Ok(false),
        Err(cause) => Err(failure(cause)),
    }
}

impl FolderEditor {
    fn temporary(&self) -> String {
        format!("{DRAFT}.{}.text", self.id)
    }

    fn inside_hidden(&self, edit: &Edit, folder: &str) -> String {
        name::join(&edit.hidden(self.id), folder)
    }

    fn text(&self, key: &str, cancel: &Cancel) -> Result<Option<String>> {
        current(&Storage::Folder(self.root.clone()), key, cancel)
    }

    /// Opens the folder at `path` below `base`, and makes it if need be.
    fn make_folders(&self, base: &str, path: &str) -> Result<File> {
        let key = name::below(base, path);
        if !path.is_empty() && self.root.open(&key)?.is_none() {
            let (parent, name) = name::parent(path);
            make_folder(&self.make_folders(base, parent)?, name)?;
        }
        self.root.open_folder(&key)
    }

    /// The keys of `base` and of the folders below it that an edit's new files lie in.
    fn folders(edit: &Edit, base: &str) -> BTreeSet<String> {
        let mut folders = BTreeSet::new();
        for key in edit.files.keys(edit.files.all()) {
            folders.extend(name::ancestors(&key).map(|folder| name::below(base, folder)));
        }
        folders
    }

    fn sync_folders(&self, folders: &BTreeSet<String>, cancel: &Cancel) -> Result<()> {
        folders.iter().try_for_each(|key| {
            cancel.check()?;
            self.root.open(key)?.map_or(Ok(()), |folder| sync(&folder))
        })
    }

    /// Keeps the files that an append replaces. An empty file stands for one that was missing.
    fn keep_replaced(&self, edit: &Edit, cancel: &Cancel) -> Result<()> {
        let hidden = self.root.open_folder(&edit.hidden(self.id))?;
        let old = self.make_folders(&edit.hidden(self.id), OLD)?;
        for key in edit.files.keys(edit.files.replacing.clone()) {
            cancel.check()?;
            let (path, kept) = (name::join(&edit.key, &key), flat(&key));
            let Some(mut file) = self.root.open(&path)? else {
                write(&old, &kept, &[], cancel)?;
                continue;
            };
            let (parent, name) = name::parent(&path);
            let is_link = self.root.path(&path).is_symlink();
            // Some file systems have no hard links, and Linux allows none to the files of other users.
            if is_link || linkat(self.root.open_folder(parent)?, name, &old, &kept, AtFlags::empty()).is_err()
            {
                let mut copy = open(&hidden, &kept, OFlags::WRONLY | OFlags::CREATE).map_err(failure)?;
                std::io::copy(&mut file, &mut copy).map_err(failure)?;
                sync(&copy)?;
                renameat(&hidden, &kept, &old, &kept).map_err(failure)?;
            }
        }
        sync(&old).and_then(|()| sync(&hidden))?;
        sync(&self.root.open_folder(name::parent(&edit.key).0)?)
    }

    fn publish_append(&self, edit: &Edit, cancel: &Cancel) -> Result<()> {
        self.keep_replaced(edit, cancel)?;
        let new = self.root.open_folder(&self.inside_hidden(edit, NEW))?;
        for key in edit.files.keys(edit.files.all()) {
            cancel.check()?;
            let (parent, name) = name::parent(&key);
            renameat(&new, flat(&key), self.make_folders(&edit.key, parent)?, name).map_err(failure)?;
        }
        self.sync_folders(&Self::folders(edit, &edit.key), cancel)?;
        edit.documents
            .iter()
            .try_for_each(|document| self.put_text(&document.key, document.after.as_deref(), cancel))
    }

    fn undo_append(&self, edit: &Edit, cancel: &Cancel) -> Result<bool> {
        // Nothing is published before this folder is there.
        let Some(old) = self.root.open(&self.inside_hidden(edit, OLD))? else { return Ok(true) };
        for document in &edit.documents {
            if !self.restore(document, self.text(&document.key, cancel)?, cancel)? {
                return Ok(false);
            }
        }
        for (number, key) in edit.files.all().zip(edit.files.keys(edit.files.all())) {
            let path = name::join(&edit.key, &key);
            let (parent, name) = name::parent(&path);
            let Some(parent) = self.root.open(parent)? else { continue };
            match open(&old, &flat(&key), OFlags::RDONLY).map(|kept| kept.metadata().map(|kept| kept.len())) {
                Ok(Ok(0)) => remove_file(&parent, name)?,
                Ok(Ok(_)) => renameat(&old, flat(&key), &parent, name).map_err(failure)?,
                Err(Errno::NOENT) if edit.files.adding.contains(&number) => remove_file(&parent, name)?,
                Err(Errno::NOENT) => {}
                Ok(Err(cause)) => return Err(failure(cause)),
                Err(cause) => return Err(failure(cause)),
            }
        }
        let folders = Self::folders(edit, &edit.key);
        folders
            .iter()
            .rev()
            .filter(|&folder| *folder != edit.key)
            .try_for_each(|key| self.remove_folder(key))?;
        self.sync_folders(&folders, cancel).map(|()| true)
    }

    /// Moves the array's folder into the hidden one, and the new one into its place if there is one.
    fn publish_folder(&self, edit: &Edit, cancel: &Cancel) -> Result<()> {
        let (parent, name) = name::parent(&edit.key);
        let (parent, hidden) =
            (self.root.open_folder(parent)?, self.root.open_folder(&edit.hidden(self.id))?);
        let is_overwrite = edit.kind == Kind::Overwrite;
        if is_overwrite {
            let key = self.inside_hidden(edit, NEW);
            let new = self.root.open_folder(&key)?;
            for document in &edit.documents {
                document
                    .after
                    .iter()
                    .try_for_each(|text| write(&new, document.file(), text.as_bytes(), cancel))?;
            }
            let mut folders = Self::folders(edit, &key);
            folders.insert(key);
            self.sync_folders(&folders, cancel)?;
        }
        sync(&hidden).and_then(|()| sync(&parent))?;
        if !is_overwrite || !exchange(&hidden, NEW, &parent, name)? {
            renameat(&parent, name, &hidden, OLD).map_err(failure)?;
            if is_overwrite && !move_folder(&hidden, NEW, &parent, name)? {
                bail!(Conflict, "another program has written it meanwhile");
            }
        }
        sync(&hidden).and_then(|()| sync(&parent))
    }

    fn undo_folder(&self, edit: &Edit, cancel: &Cancel) -> Result<bool> {
        let (Some(hidden), Some(document)) = (self.root.open(&edit.hidden(self.id))?, edit.documents.last())
        else {
            return Ok(true);
        };
        let (parent, name) = name::parent(&edit.key);
        let parent = self.root.open_folder(parent)?;
        if document.after.is_some() && self.text(&document.key, cancel)? == document.after {
            renameat(&parent, name, &hidden, UNDONE).map_err(failure)?;
        }
        for folder in [OLD, NEW] {
            let key = name::join(&self.inside_hidden(edit, folder), document.file());
            if self.text(&key, cancel)? == document.before {
                // Metadata with a new time fails the readers that may have read chunks of the other array.
                self.put_text(&key, document.before.as_deref(), cancel)?;
                return move_folder(&hidden, folder, &parent, name);
            }
        }
        Ok(self.text(&document.key, cancel)? == document.before)
    }
}

impl Editor for FolderEditor {
    /// A deletion has no files of its own to lose, and may have more arrays than a process can keep open.
    fn lock(&self, key: &str, deletes: bool, _: &Records, cancel: &Cancel) -> Result<Option<File>> {
        let inode = |folder: &File| folder.metadata().map(|folder| folder.ino()).map_err(failure);
        while !deletes && let Some(folder) = self.root.open(key)? {
            match folder.try_lock() {
                Ok(()) if inode(&self.root.open_folder(key)?)? == inode(&folder)? => return Ok(Some(folder)),
                Ok(()) | Err(TryLockError::WouldBlock) => {
                    cancel.check().map(|()| std::thread::sleep(POLL))?
                }
                // NFS locks only what is open for writing, as a folder never is.
                Err(TryLockError::Error(_)) => break,
            }
        }
        Ok(None)
    }

    fn put_text(&self, key: &str, text: Option<&str>, cancel: &Cancel) -> Result<()> {
        let (parent, name) = name::parent(key);
        let (parent, temporary) = (self.root.open_folder(parent)?, self.temporary());
        match text {
            Some(text) => {
                write(&parent, &temporary, text.as_bytes(), cancel)?;
                renameat(&parent, &temporary, &parent, name).map_err(failure)?;
            }
            None => remove_file(&parent, name)?,
        }
        sync(&parent)
    }

    fn tidy_text(&self, key: &str) -> Result<()> {
        let (parent, temporary) = (name::parent(key).0, self.temporary());
        match self.root.open(&name::join(parent, &temporary))? {
            Some(_) => remove_file(&self.root.open_folder(parent)?, &temporary),
            None => Ok(()),
        }
    }

    fn begin(&self, edit: &Edit) -> Result<()> {
        let hidden = edit.hidden(self.id);
        let (parent, name) = name::parent(&hidden);
        self.make_folders(parent, &name::join(name, NEW)).map(drop)
    }

    fn put(&self, edit: &Edit, number: usize, bytes: Bytes, cancel: &Cancel) -> Result<()> {
        edit.files.keys(number..number + 1).try_for_each(|key| {
            let key = if edit.kind == Kind::Append { flat(&key) } else { key };
            let (parent, name) = name::parent(&key);
            write(&self.make_folders(&self.inside_hidden(edit, NEW), parent)?, name, &bytes, cancel)
        })
    }

    fn publish(&self, edit: &Edit, _: &dyn Record, cancel: &Cancel) -> Result<()> {
        if edit.kind == Kind::Append {
            self.publish_append(edit, cancel)
        } else {
            self.publish_folder(edit, cancel)
        }
    }

    fn undo(&self, edit: &Edit, _: &dyn Record, cancel: &Cancel) -> Result<bool> {
        if edit.kind == Kind::Append {
            self.undo_append(edit, cancel)
        } else {
            self.undo_folder(edit, cancel)
        }
    }

    fn tidy(&self, edit: &Edit, _: bool, _: &dyn Record, _: &Cancel) -> Result<()> {
        let hidden = edit.hidden(self.id);
        match self.root.open(&hidden)? {
            Some(_) => std::fs::remove_dir_all(self.root.path(&hidden)).map_err(failure),
            None => Ok(()),
        }
    }

    fn remove_folder(&self, key: &str) -> Result<()> {
        let (parent, name) = name::parent(key);
        // It stays if something is in it.
        self.root
            .open(parent)?
            .inspect(|parent| unlinkat(parent, name, AtFlags::REMOVEDIR).unwrap_or_default());
        Ok(())
    }
}
