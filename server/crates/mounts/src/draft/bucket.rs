//! Builds an array on S3, which has no rename: whoever creates a claim in the array's folder owns its keys.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arrayd_tensor::{Cancel, Memory, Result, bail};
use bytes::Bytes;

use super::site::{check_group, taken};
use super::{GROUP, Site, Stage};
use crate::name::{self, DRAFT};
use crate::storage::{Bucket, Span};

/// When the removal of a draft is given up.
const REMOVAL: Duration = Duration::from_secs(60);

pub struct Claim {
    bucket: Arc<Bucket>,
    site: Site,
    token: Bytes,
    has_chunks: AtomicBool,
    made_groups: Vec<String>,
    state: State,
}

#[derive(PartialEq)]
enum State {
    Writing,
    /// Its metadata was sent, and may have arrived.
    Publishing,
    Published,
    /// A writer that knows nothing of claims has made an array here, so the keys are no longer its own.
    Overtaken,
}

impl Claim {
    pub fn new(bucket: &Arc<Bucket>, site: &Site) -> Self {
        let (token, (has_chunks, made_groups)) =
            (format!("{:032x}", fastrand::u128(..)).into(), Default::default());
        Self {
            bucket: bucket.clone(),
            site: site.clone(),
            token,
            has_chunks,
            made_groups,
            state: State::Writing,
        }
    }

    fn key(&self, file: &str) -> String {
        name::join(self.site.key(), file)
    }

    fn holds(&self, file: &str, bytes: &[u8], cancel: &Cancel) -> Result<bool> {
        let found = self.site.storage.read(
            &self.key(file),
            Span::First(bytes.len() + 1),
            &Memory::unlimited(),
            cancel,
        )?;
        Ok(found.is_some_and(|found| found.bytes[..] == *bytes))
    }

    /// A request that is sent again can find what it wrote the first time.
    fn put_new(&self, file: &str, bytes: &Bytes, cancel: &Cancel) -> Result<bool> {
        Ok(self.bucket.put_new(&self.key(file), bytes.clone(), cancel)? || self.holds(file, bytes, cancel)?)
    }

    /// Whether `folder` has no key but `file`.
    fn has_only(&self, folder: &str, file: &str, cancel: &Cancel) -> Result<bool> {
        let mut only = true;
        self.bucket.scan(folder, ["", ""], true, cancel, |key, _| {
            only = key == file;
            Ok(only)
        })?;
        Ok(only)
    }

    fn remove_array(&self, cancel: &Cancel) -> Result<()> {
        if self.state != State::Writing {
            self.bucket.delete([self.key("zarr.json")], cancel)?;
        }
        let mut keys = Vec::new();
        if self.has_chunks.load(Relaxed) {
            self.bucket.scan(self.site.key(), ["c", ""], true, cancel, |key, _| {
                keys.extend((name::split(key).0 == "c").then(|| self.key(key)));
                if keys.len() == Bucket::PAGE {
                    self.bucket.delete(keys.drain(..), cancel)?;
                }
                Ok(true)
            })?;
        }
        self.bucket.delete(keys, cancel)
    }
}

impl Stage for Claim {
    fn begin(&mut self, cancel: &Cancel) -> Result<()> {
        if !self.put_new(DRAFT, &self.token, cancel)? {
            bail!(Conflict, "another request is writing it");
        }
        // Another writer may have come and gone since the name was found free.
        if self.has_only(self.site.key(), DRAFT, cancel)? { Ok(()) } else { Err(taken()) }
    }

    fn put(&self, key: &str, bytes: Bytes, cancel: &Cancel) -> Result<()> {
        self.has_chunks.store(true, Relaxed);
        self.bucket.put(&self.key(key), bytes, cancel)
    }

    fn publish(&mut self, metadata: Bytes, cancel: &Cancel) -> Result<()> {
        if !self.holds(DRAFT, &self.token, cancel)? {
            bail!(Conflict, "its folder was cleared or taken over while it was being written");
        }
        for group in &self.site.groups {
            if self.bucket.put_new(&name::join(group, "zarr.json"), Bytes::from_static(GROUP), cancel)? {
                self.made_groups.push(group.clone());
            } else {
                check_group(&self.site.storage, group, cancel)?;
            }
        }
        self.state = State::Publishing;
        self.state =
            if self.put_new("zarr.json", &metadata, cancel)? { State::Published } else { State::Overtaken };
        if self.state == State::Published { Ok(()) } else { Err(taken()) }
    }

    fn tidy(&mut self, keep: bool) -> Result<()> {
        let cancel = &Cancel::after(Instant::now(), REMOVAL);
        if keep && self.state == State::Published {
            return self.bucket.delete([self.key(DRAFT)], cancel);
        }
        if !self.holds(DRAFT, &self.token, cancel)? {
            return Ok(());
        }
        if self.state != State::Overtaken {
            self.remove_array(cancel)?;
        }
        self.bucket.delete([self.key(DRAFT)], cancel)?;
        for group in self.made_groups.iter().rev() {
            if self.has_only(group, "zarr.json", cancel)? {
                self.bucket.delete([name::join(group, "zarr.json")], cancel)?;
            }
        }
        Ok(())
    }
}
