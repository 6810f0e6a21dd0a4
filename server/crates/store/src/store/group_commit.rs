//! Commits together all the requests that are waiting for the disk, so that they share its syncs.
//!
//! The first thread to find no commit under way leads: it commits its own request and all that have queued, while
//! those that come later queue for the next leader.

use std::sync::mpsc::{Sender, TryRecvError, channel};

use arrayd_mounts::RequestId;
use arrayd_source::Mode;
use arrayd_tensor::{Cancel, Result, bail, error};
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::Store;
use super::change::{Placed, Resolved, resolve};
use crate::disk::{ArrayChanges, Change, Journal, RecordDraft, Transaction};
use crate::entry::Entry;
use crate::table::Table;
use crate::{Caller, Metadata};

/// A request's writes.
pub(super) struct Job {
    pub writes: Vec<Placed>,
    pub caller: Caller,
    pub cancel: Cancel,
}

type Outcome = Result<Vec<Metadata>>;

#[derive(Default)]
pub(super) struct Queue {
    state: Mutex<State>,
    /// Signalled when a leader has finished.
    finished: Condvar,
}

#[derive(Default)]
struct State {
    waiting: Vec<(Job, Sender<Outcome>)>,
    has_leader: bool,
}

impl std::fmt::Debug for Queue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Queue")
    }
}

/// Makes way for the next leader, even after a panic.
struct Leading<'a>(&'a Queue);

impl Drop for Leading<'_> {
    fn drop(&mut self) {
        self.0.state.lock().has_leader = false;
        self.0.finished.notify_all();
    }
}

impl Store {
    /// Commits `job`, and with it the saves of `request` to mounts. It blocks.
    pub(super) fn commit_job(&self, job: Job, request: Option<RequestId>) -> Outcome {
        if request.is_some() {
            return self.commit_alone(&mut self.disk()?.journal.lock(), &job, request);
        }
        let (sender, receiver) = channel();
        let mut state = self.queue.state.lock();
        state.waiting.push((job, sender));
        loop {
            match receiver.try_recv() {
                Ok(outcome) => return outcome,
                // The panic hook has logged why.
                Err(TryRecvError::Disconnected) => {
                    bail!(Internal, "a change to stored arrays failed unexpectedly")
                }
                Err(TryRecvError::Empty) if state.has_leader => self.queue.finished.wait(&mut state),
                Err(TryRecvError::Empty) => {
                    state.has_leader = true;
                    MutexGuard::unlocked(&mut state, || self.lead())?;
                }
            }
        }
    }

    fn lead(&self) -> Result<()> {
        let _leading = Leading(&self.queue);
        let mut journal = self.disk()?.journal.lock();
        let (jobs, senders): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.queue.state.lock().waiting).into_iter().unzip();
        // If the disk refuses the group, each is tried alone, so that none fails for another's size.
        let together =
            (jobs.len() > 1).then(|| self.commit_group(&mut journal, &jobs.iter().collect::<Vec<_>>(), None));
        let outcomes = match together {
            Some(Ok(outcomes)) => outcomes,
            _ => jobs.iter().map(|job| self.commit_alone(&mut journal, job, None)).collect(),
        };
        drop(jobs);
        senders.into_iter().zip(outcomes).for_each(|(sender, outcome)| drop(sender.send(outcome)));
        Ok(())
    }

    fn commit_alone(&self, journal: &mut Journal, job: &Job, request: Option<RequestId>) -> Outcome {
        match self.commit_group(journal, &[job], request) {
            Ok(mut outcomes) => outcomes.swap_remove(0),
            // Clients repeat a request that was `unavailable`, and an append must not be made twice.
            Err(error)
                if journal.is_in_doubt() && job.writes.iter().any(|write| write.mode == Mode::Append) =>
            {
                Err(error!(
                    Internal,
                    "{}; the append may have taken effect when the server next starts",
                    error.message()
                ))
            }
            Err(error) => Err(error),
        }
    }

    /// The outcome of each job, unless the disk fails them all.
    fn commit_group(
        &self,
        journal: &mut Journal,
        jobs: &[&Job],
        request: Option<RequestId>,
    ) -> Result<Vec<Outcome>> {
        let may_log = jobs.iter().flat_map(|job| &job.writes).any(Placed::may_be_logged);
        let mut record = may_log.then(|| journal.begin_record(|| self.file_id())).transpose()?;
        let mut table = self.table();
        let mut needs_catalogue = request.is_some();
        let stage = |&Job { writes, caller, cancel }: &&Job| {
            cancel.check()?;
            let savepoint = record.as_ref().map(RecordDraft::savepoint).unwrap_or_default();
            let resolved = resolve(&mut table, writes, caller, true, record.as_mut());
            let Resolved { entries, saved, needs_catalogue: own } =
                resolved.inspect_err(|_| record.iter_mut().for_each(|record| record.roll_back(savepoint)))?;
            needs_catalogue |= own;
            entries.into_iter().for_each(|(name, entry)| table.stage(name, Some(entry)));
            Ok(saved)
        };
        let outcomes: Vec<Outcome> = jobs.iter().map(stage).collect();
        if outcomes.iter().all(Result::is_err) {
            return Ok(outcomes);
        }
        flush(table, |arrays| match &mut record {
            _ if needs_catalogue => {
                record.iter_mut().for_each(|record| record.changes.clear());
                let mut changes = Transaction::of(arrays);
                changes.request = request;
                journal.commit(record.as_ref(), changes)
            }
            Some(record) => journal.log(record, arrays),
            None => Ok(()),
        })?;
        Ok(outcomes)
    }
}

/// Has `write` make the staged changes to durable arrays, outside the table's lock, and then shows all that is staged to
/// readers, or none of it. The journal must have been locked since before anything was staged.
pub(super) fn flush(
    mut table: MutexGuard<'_, Table>,
    write: impl FnOnce(ArrayChanges) -> Result<()>,
) -> Result<()> {
    let change = |(name, old, new): (&String, Option<&Entry>, Option<&Entry>)| {
        let (old, new) = (old.and_then(Entry::record), new.and_then(Entry::record));
        (old.is_some() || new.is_some()).then(|| (name.clone(), Change { old, new }))
    };
    let arrays = table.staged().filter_map(change).collect();
    let written = MutexGuard::unlocked(&mut table, || write(arrays));
    if written.is_ok() {
        table.publish_staged()
    } else {
        table.abandon_staged()
    }
    written
}
