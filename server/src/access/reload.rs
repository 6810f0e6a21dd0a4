//! Reads the tokens and the certificate again, on SIGHUP and when their files change.
//!
//! The files are polled by name and compared by content. That sees an edit, a rename and the swap of a symbolic link
//! above the file alike, on any file system.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::Signal;

use super::Access;

const POLL_PERIOD: Duration = Duration::from_millis(500);

/// The bytes of each file, or why it cannot be read.
type Contents = Vec<Result<Vec<u8>, String>>;

/// Puts the contents of the files at some paths to use.
type Apply = fn(&Access, &[PathBuf], &[Vec<u8>]) -> Result<(), String>;

/// Files that are used together.
pub struct Watched {
    /// What they hold, for the log.
    what: &'static str,
    flags: &'static [&'static str],
    paths: Vec<PathBuf>,
    apply: Apply,
    /// What was last used or refused.
    tried: Contents,
    /// What the last poll found.
    seen: Contents,
}

impl Watched {
    /// The files at `paths`, which the `flags` name.
    pub fn new(
        what: &'static str,
        flags: &'static [&'static str],
        paths: Vec<PathBuf>,
        apply: Apply,
    ) -> Self {
        Self { what, flags, paths, apply, tried: Vec::new(), seen: Vec::new() }
    }

    /// Reads the files and puts them to use.
    pub fn load(&mut self, access: &Access) -> Result<(), String> {
        self.seen = self.read();
        self.use_seen(access)
    }

    fn read(&self) -> Contents {
        let read = |(flag, path)| std::fs::read(path).map_err(|cause| format!("{flag} {path:?}: {cause}"));
        self.flags.iter().zip(&self.paths).map(read).collect()
    }

    fn use_seen(&mut self, access: &Access) -> Result<(), String> {
        self.tried.clone_from(&self.seen);
        let contents = self.seen.iter().cloned().collect::<Result<Vec<_>, _>>()?;
        (self.apply)(access, &self.paths, &contents)
    }

    /// Reloads the files if that `is_ordered`, or if they have changed. A change counts once two polls agree, since the
    /// first may have found a file half written, or a certificate without its new key.
    fn poll(&mut self, access: &Access, is_ordered: bool) {
        // A pipe can be read only once, and opening it again may block for ever.
        if self.paths.iter().any(|path| path.metadata().is_ok_and(|file| !file.is_file() && !file.is_dir())) {
            if is_ordered {
                tracing::warn!("cannot reload the {} from a pipe or a device", self.what);
            }
            return;
        }
        let contents = self.read();
        let is_steady = contents == self.seen;
        self.seen = contents;
        if is_ordered || (is_steady && self.seen != self.tried) {
            match self.use_seen(access) {
                Ok(()) => tracing::info!("reloaded the {}", self.what),
                Err(cause) => tracing::warn!("keeping the old {}: {cause}", self.what),
            }
        }
    }
}

impl Access {
    /// An endless loop that keeps the tokens and the certificate up to date.
    pub async fn reload(self: Arc<Self>, mut hangup: Signal) {
        let mut watched = std::mem::take(&mut *self.watched.lock());
        loop {
            let is_ordered = tokio::select! {
                _ = hangup.recv() => true,
                () = tokio::time::sleep(POLL_PERIOD), if !watched.is_empty() => false,
            };
            tokio::task::block_in_place(|| {
                watched.iter_mut().for_each(|files| files.poll(&self, is_ordered))
            });
        }
    }
}
