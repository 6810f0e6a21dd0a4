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

/// What a request is to change in one mount.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Plan {
    /// The names of all the mounts that the request saves to. The first one's record has the outcome.
    pub mounts: Vec<String>,
    /// The position of this mount among them.
    pub part: usize,
    pub arrays: Vec<PlannedArray>,
    /// The keys of the groups whose metadata its edits may change.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct PlannedArray {
    #[serde(flatten)]
    pub action: Action,
    /// The lengths of its dimensions, which must agree with those of other arrays in its group. An edit does not
    /// know them yet.
    pub lengths: Lengths,
}

/// What a request does at the key of an array. An edit has no field `key`, so a server that cannot undo edits leaves
/// such a record alone.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Action {
    #[serde(rename = "key")]
    Create(String),
    /// It appends to, overwrites or deletes the array. If there is none, it may create one.
    #[serde(rename = "edit")]
    Edit(String),
}

impl PlannedArray {
    pub fn key(&self) -> &str {
        let (Action::Create(key) | Action::Edit(key)) = &self.action;
        key
    }

    pub fn is_edit(&self) -> bool {
        matches!(self.action, Action::Edit(_))
    }
}

impl Plan {
    /// The name of its own mount.
    pub fn mount(&self) -> &str {
        &self.mounts[self.part]
    }

    /// The keys of the arrays and groups that it needs to itself.
    pub fn edited(&self) -> impl Iterator<Item = &str> {
        let arrays = self.arrays.iter().filter(|array| array.is_edit()).map(PlannedArray::key);
        arrays.chain(self.groups.iter().map(String::as_str))
    }

    /// Refuses a plan that would lead a server out of the mount.
    pub(super) fn checked(self) -> Result<Self> {
        let is_valid =
            |array: &PlannedArray| name::is_valid(array.key()) || (array.is_edit() && array.key().is_empty());
        if self.part >= self.mounts.len() || !self.arrays.iter().all(is_valid) {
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
