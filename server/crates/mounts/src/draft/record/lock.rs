//! A record in a folder: one file, which its holder has locked. The operating system releases the lock when
//! that process ends.
//!
//! The file's first line is the plan, and its second the outcome.

use std::fs::{File, TryLockError};
use std::io::Read;
use std::os::unix::fs::{FileExt, MetadataExt};

use arrayd_tensor::{Cancel, Result};
use rustix::fs::{AtFlags, Dir, OFlags, unlinkat};
use rustix::io::Errno;

use super::contents::{Outcome, Plan, Record, RequestId, Takeover, from_json, to_json};
use crate::draft::files::{open, sync};
use crate::storage::{Folder, failure};
use crate::zarr::MAX_METADATA;

const ENDING: &str = "record";

struct Locked {
    root: File,
    name: String,
    file: File,
    /// Where the second line starts.
    plan_len: u64,
    /// The outcome that the second line had when the record was taken over.
    outcome: Outcome,
}

pub fn create(root: &Folder, id: RequestId, plan: &Plan) -> Result<Option<Box<dyn Record>>> {
    let (root, name) = (root.open_folder("")?, id.file(ENDING));
    let file = loop {
        let file = match open(&root, &name, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL) {
            Err(Errno::EXIST) => return Ok(None),
            file => file.map_err(failure)?,
        };
        if let Err(cause) = file.lock() {
            unlinkat(&root, &name, AtFlags::empty()).map_err(failure)?;
            return Err(failure(cause));
        }
        // Between its creation and the lock, another server may have taken the empty file for the remains of
        // a crash, and removed it.
        if is_linked(&file)? {
            break file;
        }
    };
    let line = [&to_json(plan)[..], b"\n"].concat();
    let record = Locked { root, name, file, plan_len: line.len() as u64, outcome: Outcome::Aborted };
    let written = record.file.write_all_at(&line, 0).map_err(failure);
    match written.and_then(|()| sync(&record.file)).and_then(|()| sync(&record.root)) {
        Ok(()) => Ok(Some(Box::new(record))),
        Err(error) => record.remove(&Cancel::default()).and(Err(error)),
    }
}

pub fn list(root: &Folder, cancel: &Cancel) -> Result<Vec<RequestId>> {
    let mut ids = Vec::new();
    for entry in Dir::new(root.open_folder("")?).map_err(failure)? {
        cancel.check()?;
        let entry = entry.map_err(failure)?;
        if let Some((id, ENDING)) = entry.file_name().to_str().ok().and_then(RequestId::of_file) {
            ids.push(id);
        }
    }
    Ok(ids)
}

pub fn plan(root: &Folder, id: RequestId) -> Result<Option<Plan>> {
    let Some(file) = root.open(&id.file(ENDING))? else { return Ok(None) };
    whole_lines(&file)?.first().map(|line| from_json::<Plan>(line)?.checked()).transpose()
}

pub fn take_over(root: &Folder, id: RequestId) -> Result<Takeover> {
    let (root, name) = (root.open_folder("")?, id.file(ENDING));
    let file = match open(&root, &name, OFlags::RDWR | OFlags::NONBLOCK) {
        Err(Errno::NOENT) => return Ok(Takeover::Gone),
        file => file.map_err(failure)?,
    };
    match file.try_lock() {
        Ok(()) if is_linked(&file)? => {}
        Ok(()) => return Ok(Takeover::Gone),
        Err(TryLockError::WouldBlock) => return Ok(Takeover::Held),
        Err(TryLockError::Error(cause)) => return Err(failure(cause)),
    }
    let lines = whole_lines(&file)?;
    let Some(plan) = lines.first() else {
        // Its request ended before it had begun any draft.
        return unlinkat(&root, &name, AtFlags::empty()).map(|()| Takeover::Gone).map_err(failure);
    };
    let outcome = lines.get(1).map_or(Ok(Outcome::Aborted), |line| from_json(line))?;
    let record = Locked { root, name, file, plan_len: plan.len() as u64, outcome };
    Ok(Takeover::Taken(Box::new(record), from_json::<Plan>(plan)?.checked()?))
}

fn is_linked(file: &File) -> Result<bool> {
    Ok(file.metadata().map_err(failure)?.nlink() > 0)
}

/// The file's first two lines. A line without its newline was cut short by a crash, and is left out.
fn whole_lines(file: &File) -> Result<Vec<Vec<u8>>> {
    let mut text = Vec::new();
    file.take(MAX_METADATA as u64).read_to_end(&mut text).map_err(failure)?;
    let lines = text.split_inclusive(|&byte| byte == b'\n').take(2);
    Ok(lines.filter(|line| line.ends_with(b"\n")).map(<[u8]>::to_vec).collect())
}

impl Record for Locked {
    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn decide(&self, outcome: Outcome, _: &Cancel) -> Result<()> {
        self.file.write_all_at(&[&to_json(&outcome)[..], b"\n"].concat(), self.plan_len).map_err(failure)?;
        sync(&self.file)
    }

    fn abort(&self, _: &Cancel) -> Result<()> {
        self.file.set_len(self.plan_len).map_err(failure)?;
        sync(&self.file)
    }

    fn outcome(&self, _: &Cancel) -> Result<Outcome> {
        Ok(self.outcome)
    }

    fn remove(&self, _: &Cancel) -> Result<()> {
        unlinkat(&self.root, &self.name, AtFlags::empty()).map_err(failure)
    }
}
