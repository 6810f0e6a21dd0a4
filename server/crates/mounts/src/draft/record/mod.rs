//! The record that a request keeps in the root of a mount while it saves there.
//!
//! Only one server at a time holds a record, and only that one changes the request's drafts.

mod lease;
mod lock;
mod process;

use std::fmt;
use std::hash::{BuildHasher, RandomState};

use arrayd_tensor::{ByteCount, Cancel, Code, Result, bail, error};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use self::lease::Leases;
use super::dimensions::Lengths;
use crate::name::{self, DRAFT};
use crate::storage::Storage;
use crate::zarr::MAX_METADATA;

/// Tells a request from every other, on any server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
pub struct RequestId(pub u128);

impl RequestId {
    /// From the system's randomness, with which the standard library seeds its hashers.
    pub(super) fn random() -> Self {
        let half = || u128::from(RandomState::new().hash_one(()));
        Self(half() << 64 | half())
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        u128::from_str_radix(text, 16).ok().map(Self).filter(|id| id.to_string() == text)
    }

    /// The name of one of the files of its record.
    fn file(self, ending: impl fmt::Display) -> String {
        format!("{DRAFT}-{self}.{ending}")
    }

    /// The inverse of [`file`](Self::file).
    fn of_file(file: &str) -> Option<(Self, &str)> {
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
    /// What it would need of a group's dimensions.
    pub lengths: Lengths,
}

impl Plan {
    /// Refuses a plan that would lead a server out of the mount.
    fn checked(self) -> Result<Self> {
        if self.part >= self.mounts.len() || !self.arrays.iter().all(|array| name::is_valid(&array.key)) {
            bail!(InvalidArgument, "its record is damaged");
        }
        Ok(self)
    }
}

/// Whether a request's arrays are to stay. They are not, unless its record says so.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Aborted,
    Committed,
    /// They stay if its stored arrays were committed, which the catalogue of its data directory tells.
    InCatalogue,
}

/// A record that this server holds. Dropping it lets go, and leaves it in the mount.
pub trait Record: Send + Sync {
    /// Fails once another server may have taken it over.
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
    /// Only time will tell whether its holder is running.
    Unknown,
}

/// The records in one mount.
pub struct Records {
    pub storage: Storage,
    leases: Leases,
}

impl Records {
    pub fn new(storage: &Storage) -> Self {
        Self { storage: storage.clone(), leases: Leases::new() }
    }

    /// Makes a record, unless the request has one.
    pub fn create(&self, id: RequestId, plan: &Plan, cancel: &Cancel) -> Result<Box<dyn Record>> {
        // The rest is room for what is written around the plan.
        if to_json(plan).len() > MAX_METADATA / 2 {
            let limit = ByteCount(MAX_METADATA / 2);
            bail!(TooLarge, "the names and dims of one request's new arrays are past the limit of {limit}");
        }
        let created = match &self.storage {
            Storage::Folder(root) => lock::create(root, id, plan)?,
            Storage::Bucket(bucket) => self.leases.create(bucket, id, 0, plan, cancel)?,
        };
        created.ok_or_else(|| error!(Conflict, "another request is writing it"))
    }

    /// The requests that have records here.
    pub fn list(&self, cancel: &Cancel) -> Result<Vec<RequestId>> {
        match &self.storage {
            Storage::Folder(root) => lock::list(root, cancel),
            Storage::Bucket(bucket) => self.leases.list(bucket, cancel),
        }
    }

    /// The plan in a request's record, if that is there and whole.
    pub fn plan(&self, id: RequestId, cancel: &Cancel) -> Result<Option<Plan>> {
        match &self.storage {
            Storage::Folder(root) => lock::plan(root, id),
            Storage::Bucket(bucket) => lease::plan(bucket, id, cancel),
        }
    }

    /// The plans of all the requests here but `id`, except those that can never be read.
    pub fn others(&self, id: RequestId, cancel: &Cancel) -> Result<Vec<(RequestId, Plan)>> {
        let mut plans = Vec::new();
        for other in self.list(cancel)?.into_iter().filter(|&other| other != id) {
            match self.plan(other, cancel) {
                Ok(plan) => plans.extend(plan.map(|plan| (other, plan))),
                Err(error) if matches!(error.code(), Code::Unavailable | Code::DeadlineExceeded) => {
                    return Err(error);
                }
                Err(_) => {}
            }
        }
        Ok(plans)
    }

    /// Takes a record over, if its holder has ended. This server must not be holding it.
    pub fn take_over(&self, id: RequestId, cancel: &Cancel) -> Result<Takeover> {
        match &self.storage {
            Storage::Folder(root) => lock::take_over(root, id),
            Storage::Bucket(bucket) => self.leases.take_over(bucket, id, cancel),
        }
    }
}

pub fn to_json(value: &impl Serialize) -> Bytes {
    serde_json::to_vec(value).expect("records have only strings as keys").into()
}

fn from_json<'a, T: Deserialize<'a>>(text: &'a [u8]) -> Result<T> {
    serde_json::from_slice(text).map_err(|cause| error!(InvalidArgument, "its record is damaged: {cause}"))
}
