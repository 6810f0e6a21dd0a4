//! A request's records in the mounts that it changes, from their writing to its commit.

use std::fs::File;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use arrayd_tensor::{Cancel, Code, Result, error};

use super::concurrent::ConcurrentSaves;
use super::record::{Outcome, Plan, RequestId};
use super::recovery::{Names, Part, Writer};
use super::turns::Turn;
use crate::name;

/// How long dropping a transaction waits for its clean-up. After that the clean-up goes on in the background.
const CLOSING: Duration = Duration::from_secs(2);

/// Dropping it blocks for the clean-up, which takes back all of the request's changes unless it has committed.
pub struct Transaction {
    pub writer: Arc<Writer>,
    pub id: RequestId,
    pub parts: Vec<Part>,
    /// The folders of arrays that it has locked. They stay so until it is closed.
    pub locks: Vec<File>,
    turn: Option<Turn>,
    /// The outcome that this request has tried to write to its first record. The write may have failed.
    decided: Option<Outcome>,
    is_finished: bool,
}

impl Transaction {
    /// Writes a record for each of `plans`, and waits until no other request is in their way. Also gives the other
    /// requests in each mount.
    pub fn begin<'a>(
        writer: &'a Arc<Writer>,
        plans: &'a [Plan],
        cancel: &Cancel,
    ) -> Result<(Self, Vec<ConcurrentSaves<'a>>)> {
        let edited = plans.iter().flat_map(|plan| plan.edited().map(|key| name::below(plan.mount(), key)));
        let edited: Vec<_> = edited.collect();
        let turn = (!edited.is_empty()).then(|| writer.turns.take(&edited, cancel)).transpose()?;
        'trying: loop {
            let mut own = Self::record(writer, plans, cancel)?;
            let find = |plan: &'a Plan| ConcurrentSaves::find(writer, plan.mount(), own.id, cancel);
            let others = plans.iter().map(find).collect::<Result<Vec<_>>>()?;
            for (others, plan) in others.iter().zip(plans) {
                if let Some(first) = others.wait_for_overlapping(plan, cancel)? {
                    drop(own);
                    others.wait_for(first, cancel)?;
                    continue 'trying;
                }
            }
            own.turn = turn;
            return Ok((own, others));
        }
    }

    fn record(writer: &Arc<Writer>, plans: &[Plan], cancel: &Cancel) -> Result<Self> {
        let mut own = Self {
            writer: writer.clone(),
            id: RequestId::random(),
            parts: Vec::new(),
            locks: Vec::new(),
            turn: None,
            decided: None,
            is_finished: false,
        };
        writer.enter(own.id);
        for plan in plans {
            let mount = plan.mount();
            let record = writer.mounts[mount].records.create(own.id, plan, cancel);
            let record = record.map_err(|error| error.about(format_args!("saving to mount {mount:?}")))?;
            own.parts.push(Part { mount: mount.into(), record, plan: plan.clone() });
        }
        Ok(own)
    }

    /// Records whether what has been published is to stay after a crash.
    pub fn decide(&mut self, outcome: Outcome, cancel: &Cancel) -> Result<()> {
        self.parts.iter().try_for_each(|part| part.record.check())?;
        self.decided = Some(outcome);
        let decided = self.parts.first().map_or(Ok(()), |first| first.record.decide(outcome, cancel));
        let has_edits = self.parts.iter().any(|part| part.plan.edited().next().is_some());
        decided.map_err(|error| match error.code() {
            // Clients repeat what is `unavailable`, and an append that did commit would be made twice.
            Code::Unavailable if has_edits && outcome == Outcome::Committed => {
                error!(
                    DeadlineExceeded,
                    "the commit was not confirmed, so the change may or may not stay: {error}"
                )
            }
            _ => error,
        })
    }

    /// Ends a request that has committed, and leaves its changes in place.
    pub fn finish(mut self) {
        self.is_finished = true;
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        let (outcome, revokes) = match self.decided {
            Some(Outcome::Committed) if !self.is_finished => (Outcome::Aborted, true),
            decided => (decided.unwrap_or(Outcome::Aborted), false),
        };
        let (writer, id, parts) = (self.writer.clone(), self.id, std::mem::take(&mut self.parts));
        let (names, (closing, closed)) = (Names(&parts).to_string(), mpsc::channel::<()>());
        let (locks, turn) = (std::mem::take(&mut self.locks), self.turn.take());
        writer.begin_closing(id);
        let thread = std::thread::Builder::new().spawn(move || {
            writer.close_own(id, parts, outcome, revokes);
            drop((locks, turn, closing));
        });
        if thread.is_err() {
            self.writer.leave(id, false, outcome == Outcome::Aborted);
        } else if closed.recv_timeout(CLOSING) == Err(mpsc::RecvTimeoutError::Timeout) && !self.is_finished {
            tracing::warn!("removing the draft of {names} is slow, and goes on after its request has failed");
        }
    }
}
