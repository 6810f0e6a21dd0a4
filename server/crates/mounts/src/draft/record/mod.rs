//! The record that a request keeps in the root of a mount while it saves there.
//!
//! Only one server at a time holds a record, and only that one changes the request's drafts.

mod contents;
mod lease;
mod lock;
mod process;

use arrayd_tensor::{ByteCount, Cancel, Code, Result, bail, error};

pub use self::contents::{Action, Outcome, Plan, PlannedArray, Record, RequestId, Takeover, to_json};
use self::lease::Leases;
use crate::storage::Storage;
use crate::zarr::MAX_METADATA;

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
        // The other half is room for the fields that are written around the plan.
        if to_json(plan).len() > MAX_METADATA / 2 {
            let limit = ByteCount(MAX_METADATA / 2);
            bail!(TooLarge, "the names and dims of one request's arrays are past the limit of {limit}");
        }
        let created = match &self.storage {
            Storage::Folder(root) => lock::create(root, id, plan)?,
            Storage::Bucket(bucket) => self.leases.create(bucket, id, 0, plan, cancel)?,
            Storage::Zip(_) => unreachable!("no mount is a zip archive"),
        };
        created.ok_or_else(|| error!(Conflict, "another request is writing it"))
    }

    /// The requests that have records here.
    pub fn list(&self, cancel: &Cancel) -> Result<Vec<RequestId>> {
        match &self.storage {
            Storage::Folder(root) => lock::list(root, cancel),
            Storage::Bucket(bucket) => self.leases.list(bucket, cancel),
            Storage::Zip(_) => unreachable!("no mount is a zip archive"),
        }
    }

    /// The plan in a request's record, if that is there and whole.
    pub fn plan(&self, id: RequestId, cancel: &Cancel) -> Result<Option<Plan>> {
        match &self.storage {
            Storage::Folder(root) => lock::plan(root, id),
            Storage::Bucket(bucket) => lease::plan(bucket, id, cancel),
            Storage::Zip(_) => unreachable!("no mount is a zip archive"),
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
            Storage::Zip(_) => unreachable!("no mount is a zip archive"),
        }
    }
}
