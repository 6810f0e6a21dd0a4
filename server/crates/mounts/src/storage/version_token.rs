//! Version tokens, which tell one version of a file or an object from another without reading it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crc_fast::{CrcAlgorithm, Digest};
use object_store::ObjectMeta;

/// In nanoseconds, the unit of all times here.
pub const SECOND: i128 = 1_000_000_000;

/// More than one step of the clock from which the kernel takes a file's times.
const TICK: i128 = SECOND / 50;

/// Identifies the contents of a file by its size, inode and times, or of an object by its ETag.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VersionToken {
    size: u64,
    origin: Origin,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Origin {
    File { inode: u64, modified: i128, changed: i128 },
    Object { etag: Option<Box<str>>, modified: i64 },
}

/// The time in nanoseconds, as files have it.
pub fn now() -> i128 {
    nanoseconds(SystemTime::now())
}

pub fn nanoseconds(time: SystemTime) -> i128 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as i128)
}

/// A hash that is the same on every server and after every restart.
pub fn stable_hash(numbers: impl IntoIterator<Item = u64>) -> u64 {
    let mut digest = Digest::new(CrcAlgorithm::Crc64Nvme);
    numbers.into_iter().for_each(|number| digest.update(&number.to_le_bytes()));
    digest.finalize()
}

/// A version number that stays the same while these tokens do. It is below 2⁵³, so JSON carries it exactly.
pub fn version<'a>(tokens: impl IntoIterator<Item = &'a VersionToken>) -> u64 {
    let mut digest = Digest::new(CrcAlgorithm::Crc64Nvme);
    for token in tokens {
        let numbers = match token.origin {
            Origin::File { inode, modified, changed } => [inode.into(), modified, changed, token.size.into()],
            Origin::Object { modified, .. } => [0, modified.into(), 0, token.size.into()],
        };
        digest.update(numbers.map(i128::to_le_bytes).as_flattened());
        digest.update(token.etag().unwrap_or_default().as_bytes());
    }
    (digest.finalize() >> 11).max(1)
}

impl VersionToken {
    pub(crate) fn of_file(file: &Metadata) -> Self {
        let time = |seconds: i64, nanos: i64| i128::from(seconds) * SECOND + i128::from(nanos);
        let (modified, changed) =
            (time(file.mtime(), file.mtime_nsec()), time(file.ctime(), file.ctime_nsec()));
        Self { size: file.size(), origin: Origin::File { inode: file.ino(), modified, changed } }
    }

    pub(crate) fn of_object(object: &ObjectMeta) -> Self {
        // A proxy may mark an ETag as weak in some replies only, and some listings leave out the quotes.
        let strong = |etag: &str| format!("\"{}\"", etag.trim_start_matches("W/").trim_matches('"')).into();
        let (etag, modified) = (object.e_tag.as_deref().map(strong), object.last_modified.timestamp());
        Self { size: object.size, origin: Origin::Object { etag, modified } }
    }

    /// The token of a member of `size` bytes in the archive that has this one.
    pub(crate) fn of_member(&self, size: u64) -> Self {
        Self { size, origin: self.origin.clone() }
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    pub(crate) fn etag(&self) -> Option<&str> {
        if let Origin::Object { etag, .. } = &self.origin { etag.as_deref() } else { None }
    }

    /// A hash of the token that is never 0. If there is an ETag, only that is hashed, since a listing and a
    /// `GET` may round times differently.
    pub(crate) fn fingerprint(&self) -> u64 {
        match self.etag() {
            Some(etag) => crc_fast::checksum(CrcAlgorithm::Crc64Nvme, etag.as_bytes()).max(1),
            None => version([self]),
        }
    }

    /// When it last changed, by the clock of its storage.
    pub(crate) fn time(&self) -> i128 {
        match self.origin {
            Origin::File { changed, .. } => changed,
            Origin::Object { modified, .. } => i128::from(modified) * SECOND,
        }
    }

    /// The granularity of its [`time`](Self::time): a change may have happened up to this much later.
    pub(crate) fn resolution(&self) -> i128 {
        match self.origin {
            // Some file systems count whole seconds, or pairs of them.
            Origin::File { changed, .. } if changed % SECOND == 0 => 2 * SECOND,
            Origin::File { .. } => TICK,
            Origin::Object { .. } => SECOND,
        }
    }

    /// Whether any change from now on is sure to give another token. That is false for a file written within
    /// the current step of the clock, and for an object without an ETag.
    pub(crate) fn is_reliable(&self) -> bool {
        match &self.origin {
            Origin::File { changed, .. } => now() - changed > self.resolution(),
            Origin::Object { etag, .. } => etag.is_some(),
        }
    }

    /// If the file was written within the last [`TICK`], sleeps until that tick has passed. A further write
    /// is then sure to give another token.
    #[allow(unexpected_cfgs, reason = "cargo-fuzz sets `fuzzing`, and a fuzzer writes a file for each input")]
    pub(crate) fn wait_for_next_tick(&self) {
        if !cfg!(fuzzing)
            && let Origin::File { changed, .. } = self.origin
            && let left @ 0..=TICK = changed + TICK - now()
        {
            std::thread::sleep(Duration::from_nanos(left as u64 + 1));
        }
    }

    /// Whether a local file has changed since `time`. File times lag behind the clock, so there are no false
    /// positives. A time far in the future comes from another machine's clock, and is ignored.
    pub(crate) fn changed_since(&self, time: i128) -> bool {
        matches!(self.origin, Origin::File { changed, .. } if changed > time && changed < now() + SECOND)
    }

    /// Whether a local folder has been renamed since `time`. A rename sets only its ctime, whereas adding an
    /// entry sets its mtime too.
    pub(crate) fn moved_since(&self, time: i128) -> bool {
        self.changed_since(time)
            && matches!(self.origin, Origin::File { modified, changed, .. } if modified != changed)
    }
}
