//! Makes changes durable: appends and region writes by a record in the log, and anything else by the catalogue.
//!
//! Each transaction of the catalogue is also a checkpoint: it takes in all that has been logged since the one before.
//! So a start has only the end of one log to replay, and no change in it is older than one in the catalogue.

use std::sync::Arc;

use arrayd_tensor::Result;

use super::catalogue::{ArrayChanges, Catalogue, Change, LogPosition, Transaction};
use super::directory::{LOGS, log_path};
use super::log_record::RecordDraft;
use super::log_writer::LogWriter;
use super::{DiskContext, unwritable};

/// A log of this length is followed by a new one.
const LOG_BYTES: u64 = 256 << 20;

#[derive(Debug)]
pub(crate) struct Journal {
    pub catalogue: Catalogue,
    /// What the catalogue says of the logs.
    position: LogPosition,
    /// The log that takes the next record. One that could not be written is never written again.
    log: Option<OpenLog>,
    /// The arrays that the log has changed since the last checkpoint.
    logged: ArrayChanges,
    context: Arc<DiskContext>,
}

#[derive(Debug)]
struct OpenLog {
    id: u64,
    writer: LogWriter,
}

impl Journal {
    /// The journal of a catalogue that has followed the logs to `position`, and lacks what was `logged` after that.
    pub(super) fn new(
        context: &Arc<DiskContext>,
        catalogue: Catalogue,
        position: LogPosition,
        logged: ArrayChanges,
    ) -> Self {
        Self { catalogue, position, log: None, logged, context: context.clone() }
    }

    /// Begins the next record. `new_id` numbers a new log, if one is needed.
    pub fn begin_record(&mut self, new_id: impl FnOnce() -> Result<u64>) -> Result<RecordDraft> {
        self.catalogue.prepare()?;
        if let Some(log) = self.log.as_ref().filter(|log| log.writer.end < LOG_BYTES) {
            return Ok(RecordDraft::new(&self.context, log.id, log.writer.end));
        }
        let (id, directory) = (new_id()?, &self.context.directory);
        let writer = LogWriter::create(&directory.join(&log_path(id))).map_err(unwritable)?;
        let is_named = directory.sync_folder(LOGS);
        self.log = Some(OpenLog { id, writer });
        if let Err(error) = is_named.and_then(|()| self.checkpoint()) {
            self.log = None;
            // A catalogue that is in doubt may name the file. It is empty, so a later start removes it.
            if !self.catalogue.is_in_doubt() {
                self.context.directory.remove(&log_path(id));
            }
            return Err(error);
        }
        Ok(RecordDraft::new(&self.context, id, 0))
    }

    /// Commits the changes of `record`, which are those of `arrays`.
    pub fn log(&mut self, record: &RecordDraft, arrays: ArrayChanges) -> Result<()> {
        self.write(record)?;
        for (name, Change { old, new }) in arrays {
            self.logged.entry(name).or_insert(Change { old, new: None }).new = new;
        }
        Ok(())
    }

    /// Commits `changes` by the catalogue. They may use the extents of a `record` that has no changes of its own.
    pub fn commit(&mut self, record: Option<&RecordDraft>, mut changes: Transaction) -> Result<()> {
        record.map_or(Ok(()), |record| self.write(record))?;
        for (name, Change { old, new }) in &self.logged {
            let unchanged = || Change { old: None, new: new.clone() };
            changes.arrays.entry(name.clone()).or_insert_with(unchanged).old = old.clone();
        }
        let (old, new) = (self.position, self.current_position());
        self.catalogue.commit(Transaction { position: Change { old, new }, ..changes })?;
        self.position = new;
        self.logged.clear();
        if old != new {
            self.context.logs.set_replayed_from(new.log, new.replay_from);
        }
        if old.log != new.log && old.replay_from.is_some() {
            self.context.logs.set_replayed_from(old.log, None);
        }
        Ok(())
    }

    /// Brings the catalogue up to the log, if it is behind.
    pub fn checkpoint(&mut self) -> Result<()> {
        if self.position == self.current_position() {
            Ok(())
        } else {
            self.commit(None, Transaction::default())
        }
    }

    /// Leaves nothing for the next start to replay. A later record begins a new log.
    pub fn close_log(&mut self) -> Result<()> {
        self.log = None;
        self.checkpoint()
    }

    /// Whether the next start may find a change that was reported to have failed.
    pub fn is_in_doubt(&self) -> bool {
        self.catalogue.is_in_doubt() || (self.log.is_none() && self.position.replay_from.is_some())
    }

    fn current_position(&self) -> LogPosition {
        match &self.log {
            Some(log) => LogPosition { log: log.id, replay_from: Some(log.writer.end) },
            None => LogPosition { log: self.position.log, replay_from: None },
        }
    }

    fn write(&mut self, record: &RecordDraft) -> Result<()> {
        let Some(log) = self.log.as_mut().filter(|_| !record.is_empty()) else { return Ok(()) };
        let Err(cause) = record.write(&mut log.writer) else { return Ok(()) };
        tracing::error!("{} cannot be written: {cause}", log_path(log.id));
        // The record may be whole all the same, so no start must replay it. If neither of these works, the next use
        // of the journal tries again.
        let _ = (log.writer.truncate(), self.close_log());
        Err(unwritable(cause))
    }
}
