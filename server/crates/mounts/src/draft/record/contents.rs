//! What a record holds, and what its holder can do with it, on any storage.

use std::fmt;
use std::hash::{BuildHasher, RandomState};

use arrayd_tensor::{Cancel, Result, bail, error};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::draft::dimensions::Lengths;
use crate::name::{self, DRAFT};

/// A random id that is unique to one request, across all servers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
pub struct RequestId(pub u128);

impl RequestId {
    /// From the system's randomness, with which the standard library seeds its hashers.
    pub(crate) fn random() -> Self {
        let half = || u128::from(RandomState::new().hash_one(()));
        Self(half() << 64 | half())
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        u128::from_str_radix(text, 16).ok().map(Self).filter(|id| id.to_string() == text)
    }

    /// The name of one of the files of its record.
    pub(super) fn file(self, ending: impl fmt::Display) -> String {
        format!("{DRAFT}-{self}.{ending}")
    }

    /// The inverse of [`file`](Self::file).
    pub(super) fn of_file(file: &str) -> Option<(Self, &str)> {
        let (id, ending) = file.strip_prefix(DRAFT)?.strip_prefix('-')?.split_once('.')?;
        Some((Self::parse(id)?, ending))
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

/// What a request is to create in one mount.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Plan {
    /// The names of all the mounts that the request saves to. The first one's record has the outcome.
    pub mounts: Vec<String>,
    /// The position of this mount among them.
    pub part: usize,
    pub arrays: Vec<PlannedArray>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct PlannedArray {
    pub key: String,
    /// The lengths of its dimensions, which must agree with those of other arrays in its group.
    pub lengths: Lengths,
}

impl Plan {
    /// Refuses a plan that would lead a server out of the mount.
    pub(super) fn checked(self) -> Result<Self> {
        if self.part >= self.mounts.len() || !self.arrays.iter().all(|array| name::is_valid(&array.key)) {
            bail!(InvalidArgument, "its record is damaged");
        }
        Ok(self)
    }
}

/// Whether a request's arrays are to stay. A record without an outcome counts as `Aborted`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Aborted,
    Committed,
    /// The request saves to a data directory too. Its mounted arrays stay if that directory's catalogue shows
    /// that it committed.
    InCatalogue,
}

/// A record that this server holds. Dropping it releases the lock or the lease, and leaves the record in the
/// mount.
pub trait Record: Send + Sync {
    /// Fails if another server may have taken the record over.
    fn check(&self) -> Result<()>;

    /// Writes the request's outcome, unless another server has aborted it.
    fn decide(&self, outcome: Outcome, cancel: &Cancel) -> Result<()>;

    /// Aborts the request, whatever was decided.
    fn abort(&self, cancel: &Cancel) -> Result<()>;

    /// The outcome of a request that has been taken over. Its first holder can no longer change that.
    fn outcome(&self, cancel: &Cancel) -> Result<Outcome>;

    fn remove(&self, cancel: &Cancel) -> Result<()>;
}

/// What came of trying to take a record over.
pub enum Takeover {
    Taken(Box<dyn Record>, Plan),
    Gone,
    /// Its holder is running.
    Held,
    /// It is not yet known whether its holder is running: the lease must be watched for longer.
    Unknown,
}

pub fn to_json(value: &impl Serialize) -> Bytes {
    serde_json::to_vec(value).expect("records have only strings as keys").into()
}

pub(super) fn from_json<'a, T: Deserialize<'a>>(text: &'a [u8]) -> Result<T> {
    serde_json::from_slice(text).map_err(|cause| error!(InvalidArgument, "its record is damaged: {cause}"))
}
