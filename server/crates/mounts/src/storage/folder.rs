//! A mounted local folder. Symbolic links are followed only if they stay inside it.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use arrayd_memory::Memory;
use arrayd_tensor::{Cancel, Error, Result, bail, error};
use rustix::fs::{Dir, FileType, Mode, OFlags, openat};
use rustix::io::Errno;

use super::entries::{Entries, Occupant};
use super::object::{Got, Object, Span, changed};
use super::version_token::{VersionToken, now};
use crate::name;

/// Without `NONBLOCK`, opening a FIFO would wait for a writer.
const READ: OFlags = OFlags::RDONLY.union(OFlags::NONBLOCK).union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

/// How much is read between looks at the deadline.
const PIECE: usize = 16 << 20;

#[derive(Debug)]
pub struct Folder {
    /// The canonical path, which has no symbolic links.
    root: PathBuf,
}

pub fn failure(cause: impl Into<io::Error>) -> Error {
    let cause = cause.into();
    match cause.kind() {
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
            error!(PermissionDenied, "the file system refuses: {cause}")
        }
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
            error!(StorageFull, "the mount has no room: {cause}")
        }
        ErrorKind::InvalidFilename => error!(InvalidArgument, "the file system refuses: {cause}"),
        _ => error!(Unavailable, "the file system failed: {cause}"),
    }
}

impl Folder {
    pub fn new(location: &str) -> Result<Self> {
        match std::fs::canonicalize(location) {
            Ok(root) if root.is_dir() => Ok(Self { root }),
            Ok(_) => bail!(InvalidArgument, "{location:?} is not a folder"),
            Err(cause) => bail!(InvalidArgument, "cannot open the folder {location:?}: {cause}"),
        }
    }

    pub fn path(&self, key: &str) -> PathBuf {
        self.root.join(key)
    }

    /// Opens the file or folder at `key`, if there is one.
    ///
    /// Links are first resolved by name, and the result is opened without following any. So if a link is
    /// swapped in between the two steps, the open fails and does not leave the mount.
    pub fn open(&self, key: &str) -> Result<Option<File>> {
        let opened = match self.open_without_links(Path::new(key)) {
            Err(Errno::LOOP | Errno::NOTDIR) => match self.resolve(key)? {
                Some(resolved) => self.open_without_links(&resolved),
                None => return Ok(None),
            },
            opened => opened,
        };
        match opened {
            Ok(file) => Ok(Some(file)),
            Err(Errno::NOENT | Errno::NAMETOOLONG) => Ok(None),
            Err(Errno::NXIO | Errno::NODEV) => Err(not_a_file()),
            Err(cause) => Err(failure(cause)),
        }
    }

    pub fn open_folder(&self, key: &str) -> Result<File> {
        self.open(key)?.ok_or_else(|| error!(Unavailable, "the mount's folder is gone"))
    }

    fn open_without_links(&self, key: &Path) -> Result<File, Errno> {
        #[cfg(target_os = "linux")]
        {
            use rustix::fs::{CWD, ResolveFlags, openat2};
            match openat2(CWD, self.root.join(key), READ, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
                // An old kernel, or a sandbox.
                Err(Errno::NOSYS | Errno::PERM) => {}
                opened => return opened.map(File::from),
            }
        }
        let step = |folder, segment: &OsStr| openat(folder, segment, READ | OFlags::NOFOLLOW, Mode::empty());
        key.iter()
            .try_fold(rustix::fs::open(&self.root, READ | OFlags::NOFOLLOW, Mode::empty())?, step)
            .map(File::from)
    }

    /// Resolves the links in `key`, if there is such a file. A dangling link gets the same error as one that
    /// leaves the mount, so that the answer reveals nothing about files outside it.
    fn resolve(&self, key: &str) -> Result<Option<PathBuf>> {
        let mut path = self.root.clone();
        for segment in key.split('/') {
            path.push(segment);
            match path.symlink_metadata() {
                Ok(found) if found.is_symlink() => {
                    path =
                        path.canonicalize().ok().filter(|target| target.starts_with(&self.root)).ok_or_else(
                            || error!(PermissionDenied, "a symbolic link leads to nothing inside the mount"),
                        )?;
                }
                Ok(_) => {}
                Err(cause) => match cause.kind() {
                    ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidFilename => {
                        return Ok(None);
                    }
                    _ => return Err(failure(cause)),
                },
            }
        }
        Ok(path.strip_prefix(&self.root).ok().map(PathBuf::from))
    }

    pub fn get(
        &self,
        key: &str,
        span: &Span,
        known: Option<&VersionToken>,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Got> {
        let read_at = now();
        let Some(file) = self.open(key)? else { return Ok(Got::Absent) };
        let metadata = file.metadata().map_err(failure)?;
        if !metadata.is_file() {
            return Err(not_a_file());
        }
        let token = VersionToken::of_file(&metadata);
        if known == Some(&token) {
            return Ok(Got::Unchanged(token));
        }
        token.wait_for_next_tick();
        let (range, is_reliable) = (span.within(token.size())?, token.is_reliable());
        let mut bytes = memory.alloc((range.end - range.start) as usize)?;
        for (piece, at) in bytes.chunks_mut(PIECE).zip(range.step_by(PIECE)) {
            cancel.check()?;
            let cut_short = |cause: io::Error| {
                if cause.kind() == ErrorKind::UnexpectedEof { changed() } else { failure(cause) }
            };
            file.read_exact_at(piece, at).map_err(cut_short)?;
        }
        if VersionToken::of_file(&file.metadata().map_err(failure)?) != token {
            return Err(changed());
        }
        Ok(Got::Object(Object { bytes, token, is_reliable, read_at }))
    }

    /// The version token of a file or a folder.
    pub fn version_token(&self, key: &str) -> Result<Option<VersionToken>> {
        self.open(key)?.map(|file| Ok(VersionToken::of_file(&file.metadata().map_err(failure)?))).transpose()
    }

    pub fn occupant(&self, key: &str) -> Result<Occupant> {
        let Some(file) = self.open(key)? else { return Ok(Occupant::Nothing) };
        if !file.metadata().map_err(failure)?.is_dir() {
            return Ok(Occupant::File);
        }
        // Two of the entries are `.` and `..`.
        Ok(if Dir::new(file).map_err(failure)?.nth(2).is_some() {
            Occupant::Folder
        } else {
            Occupant::EmptyFolder
        })
    }

    pub fn entries(&self, key: &str, prefix: &str, entries: &mut Entries, cancel: &Cancel) -> Result<()> {
        let folder = if key.is_empty() { Some(self.open_folder(key)?) } else { self.open(key)? };
        let Some(folder) = folder else { return Ok(()) };
        let metadata = folder.metadata().map_err(failure)?;
        entries.identity = Some((metadata.dev(), metadata.ino()));
        for entry in Dir::new(folder).map_err(failure)? {
            cancel.check()?;
            let entry = entry.map_err(failure)?;
            let name = &*name::of_entry(entry.file_name().to_bytes());
            if !name.starts_with(prefix) || matches!(name, "." | "..") || name.starts_with(name::DRAFT) {
                continue;
            }
            match entry.file_type() {
                FileType::RegularFile => {
                    let found = self.path(key).join(name).symlink_metadata();
                    entries.push(name, false, false, found.ok().map(|file| VersionToken::of_file(&file)))?;
                }
                FileType::Directory => entries.push(name, true, false, None)?,
                FileType::Symlink | FileType::Unknown => {
                    let key = name::join(key, name);
                    // One that leads nowhere counts as a file, and opening that says why.
                    let target = self.open(&key).ok().flatten().and_then(|file| file.metadata().ok());
                    entries.push(
                        name,
                        target.is_some_and(|target| target.is_dir()),
                        self.path(&key).is_symlink(),
                        None,
                    )?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn not_a_file() -> Error {
    error!(NotFound, "it is not a regular file")
}
