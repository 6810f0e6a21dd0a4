//! A record on S3, which has no locks. It is a lease: its holder must renew it, or lose it.
//!
//! The request writes the object `….0`. A server takes over from holder `n` by creating `….n+1`, which only
//! one server can do. The outcome is a separate object, and the first server to create it decides. No two
//! clocks are compared: a lease has expired when one server has seen it unchanged for [`EXPIRY`].

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use arrayd_tensor::{Cancel, Result, bail, error};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::contents::{Outcome, Plan, Record, RequestId, Takeover, from_json, to_json};
use super::process::Process;
use crate::draft::objects::{put_new, read};
use crate::name::DRAFT;
use crate::storage::Bucket;

const RENEWAL: Duration = Duration::from_secs(5);

/// A holder that has not renewed its lease for this long starts no further write.
const LAPSE: Duration = Duration::from_secs(20);

/// Other servers wait this long before they take over, so that the holder's last writes have ended.
const EXPIRY: Duration = Duration::from_secs(30);

const OUTCOME: &str = "outcome";

#[derive(Deserialize, Serialize)]
struct Document {
    /// The [`Leases::id`] of the holder.
    holder: RequestId,
    process: Option<Process>,
    renewals: u64,
    plan: Plan,
}

/// What one server knows of the leases in one mount.
pub struct Leases {
    id: RequestId,
    process: Option<Process>,
    seen: Mutex<HashMap<RequestId, Observation>>,
}

struct Observation {
    /// The holder's number, and its count of renewals.
    state: (u64, u64),
    since: Instant,
    has_changed: bool,
}

struct Lease {
    bucket: Arc<Bucket>,
    id: RequestId,
    number: u64,
    /// When the last renewal that succeeded was sent.
    renewed: Arc<Mutex<Instant>>,
    /// Dropping the sender ends the thread.
    renewer: Mutex<Option<(mpsc::Sender<()>, JoinHandle<()>)>>,
}

/// The number of the last holder, and what it wrote.
fn latest(bucket: &Arc<Bucket>, id: RequestId, cancel: &Cancel) -> Result<Option<(u64, Document)>> {
    let mut last = None;
    bucket.scan("", [&id.file(""), ""], true, cancel, |file, _| {
        last = last.max(RequestId::of_file(file).and_then(|(_, ending)| ending.parse::<u64>().ok()));
        Ok(true)
    })?;
    let Some(number) = last else { return Ok(None) };
    read(bucket, &id.file(number), cancel)?.map(|text| Ok((number, from_json(&text)?))).transpose()
}

pub fn plan(bucket: &Arc<Bucket>, id: RequestId, cancel: &Cancel) -> Result<Option<Plan>> {
    let text = read(bucket, &id.file(0), cancel)?;
    text.map(|text| from_json::<Document>(&text)?.plan.checked()).transpose()
}

impl Leases {
    pub fn new() -> Self {
        Self { id: RequestId::random(), process: Process::current(), seen: Mutex::default() }
    }

    /// Becomes the holder with this `number`, unless there is one.
    pub fn create(
        &self,
        bucket: &Arc<Bucket>,
        id: RequestId,
        number: u64,
        plan: &Plan,
        cancel: &Cancel,
    ) -> Result<Option<Box<dyn Record>>> {
        let document =
            Document { holder: self.id, process: self.process.clone(), renewals: 0, plan: plan.clone() };
        let (key, renewed) = (id.file(number), Arc::new(Mutex::new(Instant::now())));
        if !put_new(bucket, &key, to_json(&document), cancel)? {
            return Ok(None);
        }
        let (stop, stopped) = mpsc::channel();
        let (its_bucket, its_renewed) = (bucket.clone(), renewed.clone());
        let thread = std::thread::Builder::new()
            .spawn(move || renew(&its_bucket, &key, document, &its_renewed, &stopped))
            .map_err(|cause| error!(Unavailable, "a thread for the save cannot be started: {cause}"))?;
        let renewer = Mutex::new(Some((stop, thread)));
        Ok(Some(Box::new(Lease { bucket: bucket.clone(), id, number, renewed, renewer })))
    }

    pub fn list(&self, bucket: &Bucket, cancel: &Cancel) -> Result<Vec<RequestId>> {
        let mut ids = BTreeSet::new();
        bucket.scan("", [&format!("{DRAFT}-"), ""], true, cancel, |file, _| {
            ids.extend(RequestId::of_file(file).map(|(id, _)| id));
            Ok(true)
        })?;
        self.seen.lock().retain(|id, _| ids.contains(id));
        Ok(ids.into_iter().collect())
    }

    pub fn take_over(&self, bucket: &Arc<Bucket>, id: RequestId, cancel: &Cancel) -> Result<Takeover> {
        let asked = Instant::now();
        let Some((number, Document { holder, process, renewals, plan })) = latest(bucket, id, cancel)? else {
            // The outcome is removed last, so a crash can leave it behind without its lease.
            let is_left = read(bucket, &id.file(OUTCOME), cancel)?.is_some();
            return bucket.delete(is_left.then(|| id.file(OUTCOME)), cancel).map(|()| Takeover::Gone);
        };
        let is_running = self.process.as_ref().zip(process).and_then(|(own, other)| own.sees_running(&other));
        let (unchanged_since, has_changed) = self.observe(id, (number, renewals));
        let has_ended = holder == self.id || is_running == Some(false) || asked >= unchanged_since + EXPIRY;
        if !has_ended {
            return Ok(if is_running.is_some() || has_changed { Takeover::Held } else { Takeover::Unknown });
        }
        let plan = plan.checked()?;
        let lease = self.create(bucket, id, number.saturating_add(1), &plan, cancel)?;
        Ok(lease.map_or(Takeover::Unknown, |lease| Takeover::Taken(lease, plan)))
    }

    /// Notes the state of a lease. Returns when that state was first seen, and whether the lease has ever
    /// been seen to change.
    fn observe(&self, id: RequestId, state: (u64, u64)) -> (Instant, bool) {
        let mut seen = self.seen.lock();
        let observation =
            seen.entry(id).or_insert(Observation { state, since: Instant::now(), has_changed: false });
        if observation.state != state {
            *observation = Observation { state, since: Instant::now(), has_changed: true };
        }
        (observation.since, observation.has_changed)
    }
}

fn renew(
    bucket: &Bucket,
    key: &str,
    mut document: Document,
    renewed: &Mutex<Instant>,
    stop: &mpsc::Receiver<()>,
) {
    let mut pause = RENEWAL;
    while stop.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
        let (sent, until_lapse) = (Instant::now(), Cancel::after(*renewed.lock(), LAPSE));
        document.renewals += 1;
        let is_written = bucket.put(key, to_json(&document), &until_lapse).is_ok();
        if until_lapse.check().is_err() {
            return;
        } else if is_written {
            *renewed.lock() = sent;
        }
        pause = if is_written { RENEWAL } else { RENEWAL / 5 };
    }
}

impl Record for Lease {
    fn check(&self) -> Result<()> {
        if self.renewed.lock().elapsed() >= LAPSE {
            bail!(Unavailable, "the record of the save could not be renewed on S3 for {LAPSE:?}");
        }
        Ok(())
    }

    fn decide(&self, outcome: Outcome, cancel: &Cancel) -> Result<()> {
        self.check()?;
        if !put_new(&self.bucket, &self.id.file(OUTCOME), to_json(&outcome), cancel)? {
            bail!(Unavailable, "another server took the save for abandoned, and has removed it");
        }
        self.check()
    }

    fn abort(&self, cancel: &Cancel) -> Result<()> {
        self.check()?;
        self.bucket.put(&self.id.file(OUTCOME), to_json(&Outcome::Aborted), cancel)
    }

    fn outcome(&self, cancel: &Cancel) -> Result<Outcome> {
        let key = self.id.file(OUTCOME);
        if self.bucket.put_new(&key, to_json(&Outcome::Aborted), cancel)? {
            return Ok(Outcome::Aborted);
        }
        read(&self.bucket, &key, cancel)?.map_or(Ok(Outcome::Aborted), |text| from_json(&text))
    }

    fn remove(&self, cancel: &Cancel) -> Result<()> {
        // A renewal that is under way would bring the record back.
        if let Some((stop, thread)) = self.renewer.lock().take() {
            drop(stop);
            thread.join().unwrap_or_default();
        }
        self.bucket.delete((0..=self.number).map(|number| self.id.file(number)), cancel)?;
        self.bucket.delete([self.id.file(OUTCOME)], cancel)
    }
}
