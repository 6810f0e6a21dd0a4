//! Edits arrays on S3, which has no rename.
//!
//! A chunk that no reader looks for yet goes straight to its key. That covers an append's new chunks, and all of an
//! overwrite in Zarr v3, which spells its keys in another way than the old array. Any other chunk is written to a hidden
//! folder and copied into place, after a copy has been made of the one that it replaces.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;

use arrayd_tensor::{Cancel, Result};
use bytes::Bytes;

use super::document::current;
use super::editor::Editor;
use super::journal::{Edit, Kind};
use crate::draft::bucket::{claim_existing, has_claim, uninterrupted};
use crate::draft::record::{Record, Records, RequestId};
use crate::name::{self, DRAFT};
use crate::parallel;
use crate::storage::{Bucket, Storage};
use crate::zarr::METADATA_FILES;

pub struct BucketEditor {
    pub bucket: Arc<Bucket>,
    pub id: RequestId,
}

impl BucketEditor {
    /// The keys of the folders for an edit's new chunks and for those that it replaces.
    fn hidden(&self, edit: &Edit) -> [String; 2] {
        ["new", "old"].map(|folder| name::join(&edit.hidden(self.id), folder))
    }

    fn texts(&self, edit: &Edit, cancel: &Cancel) -> Result<Vec<Option<String>>> {
        let storage = Storage::Bucket(self.bucket.clone());
        edit.documents.iter().map(|document| current(&storage, &document.key, cancel)).collect()
    }

    fn remove_documents(&self, edit: &Edit, cancel: &Cancel) -> Result<()> {
        edit.documents.iter().rev().try_for_each(|document| self.put_text(&document.key, None, cancel))
    }

    /// Removes the objects below `folder` whose keys in it are `unwanted`.
    fn remove_all(
        &self,
        folder: &str,
        unwanted: impl Fn(&str) -> bool,
        record: &dyn Record,
        cancel: &Cancel,
    ) -> Result<()> {
        let (mut keys, mut emptied) = (Vec::new(), BTreeMap::<String, bool>::new());
        self.bucket.scan(folder, ["", ""], true, cancel, |key, _| {
            let is_unwanted = unwanted(key);
            for above in name::ancestors(key).skip(1) {
                *emptied.entry(above.into()).or_insert(true) &= is_unwanted;
            }
            keys.extend(is_unwanted.then(|| name::join(folder, key)));
            if keys.len() == Bucket::PAGE {
                record.check()?;
                self.bucket.delete(keys.drain(..), cancel)?;
            }
            Ok(true)
        })?;
        // Some services, SeaweedFS among them, keep an empty folder for a while, and then refuse an object with its key.
        let emptied = emptied.into_iter().rev().filter(|(key, is_empty)| *is_empty && unwanted(key));
        keys.extend(emptied.map(|(key, _)| name::join(folder, &key)));
        record.check()?;
        self.bucket.delete(keys, cancel)
    }

    /// Copies the replaced chunks back. An empty object stands for one that was missing.
    fn restore_chunks(&self, edit: &Edit, record: &dyn Record, cancel: &Cancel) -> Result<()> {
        let ([_, old], files, mut kept) = (self.hidden(edit), edit.files.files(), Vec::new());
        self.bucket.scan(&old, ["", ""], true, cancel, |key, object| {
            kept.extend(files.number_of(key).and(object).map(|object| (key.to_owned(), object.size)));
            Ok(true)
        })?;
        let restore = |(key, size): &(String, u64)| {
            record.check()?;
            let (copy, chunk) = (name::join(&old, key), name::join(&edit.key, key));
            if *size > 0 {
                self.bucket.copy(&copy, &chunk, cancel)?;
            } else {
                self.bucket.delete([chunk], cancel)?;
            }
            self.bucket.delete([copy], cancel)
        };
        parallel::map(&kept, true, restore).map(drop)
    }
}

impl Editor for BucketEditor {
    fn lock(&self, key: &str, _: bool, records: &Records, cancel: &Cancel) -> Result<Option<File>> {
        claim_existing(&self.bucket, self.id, key, records, cancel).map(|()| None)
    }

    fn put_text(&self, key: &str, text: Option<&str>, cancel: &Cancel) -> Result<()> {
        let cancel = &uninterrupted(cancel)?;
        match text {
            Some(text) => self.bucket.put(key, Bytes::copy_from_slice(text.as_bytes()), cancel),
            None => self.bucket.delete([key.to_owned()], cancel),
        }
    }

    fn tidy_text(&self, _: &str) -> Result<()> {
        Ok(())
    }

    fn begin(&self, _: &Edit) -> Result<()> {
        Ok(())
    }

    fn put(&self, edit: &Edit, number: usize, bytes: Bytes, cancel: &Cancel) -> Result<()> {
        let [new, _] = self.hidden(edit);
        let folder = if edit.files.replacing.contains(&number) { &new } else { &edit.key };
        let put =
            |key: String| self.bucket.put(&name::join(folder, &key), bytes.clone(), &uninterrupted(cancel)?);
        edit.files.keys(number..number + 1).try_for_each(put)
    }

    fn publish(&self, edit: &Edit, record: &dyn Record, cancel: &Cancel) -> Result<()> {
        let ([new, old], keys) =
            (self.hidden(edit), Vec::from_iter(edit.files.keys(edit.files.replacing.clone())));
        let storage = Storage::Bucket(self.bucket.clone());
        parallel::map(&keys, true, |key| {
            let (chunk, copy) = (name::join(&edit.key, key), name::join(&old, key));
            let is_there = storage.has(&chunk, cancel)?;
            let cancel = &record.check().and_then(|()| uninterrupted(cancel))?;
            if is_there {
                self.bucket.copy(&chunk, &copy, cancel)
            } else {
                self.bucket.put(&copy, Bytes::new(), cancel)
            }
        })?;
        // While all of an array's chunks are replaced, it would be a mix of two arrays.
        if edit.kind == Kind::Delete || edit.replaces_all() {
            record.check()?;
            self.remove_documents(edit, cancel)?;
        }
        parallel::map(&keys, true, |key| {
            record.check()?;
            self.bucket.copy(&name::join(&new, key), &name::join(&edit.key, key), &uninterrupted(cancel)?)
        })?;
        edit.documents.iter().filter(|document| document.after.is_some()).try_for_each(|document| {
            record.check()?;
            self.put_text(&document.key, document.after.as_deref(), cancel)
        })
    }

    fn undo(&self, edit: &Edit, record: &dyn Record, cancel: &Cancel) -> Result<bool> {
        let (texts, hides) = (self.texts(edit, cancel)?, edit.replaces_all());
        let mut documents = edit.documents.iter().zip(&texts);
        if !documents.all(|(document, now)| {
            *now == document.before || *now == document.after || (hides && now.is_none())
        }) {
            return Ok(false);
        }
        let is_published = edit.documents.iter().zip(&texts).any(|(document, now)| *now != document.before);
        record.check()?;
        if is_published && hides {
            self.remove_documents(edit, cancel)?;
            self.restore_chunks(edit, record, cancel)?;
        }
        for document in edit.documents.iter().filter(|_| is_published) {
            record.check()?;
            self.put_text(&document.key, document.before.as_deref(), cancel)?;
        }
        if edit.kind == Kind::Append {
            self.restore_chunks(edit, record, cancel)?;
        }
        if edit.kind != Kind::Delete && !hides {
            self.remove_all(&edit.key, |key| edit.files.may_add(key), record, cancel)?;
        }
        Ok(true)
    }

    fn tidy(&self, edit: &Edit, has_committed: bool, record: &dyn Record, cancel: &Cancel) -> Result<()> {
        // Without the claim, or with other metadata, the folder may be another writer's by now.
        if has_committed
            && edit.kind != Kind::Append
            && has_claim(&self.bucket, self.id, &edit.key, cancel)?
            && edit.documents.iter().map(|document| &document.after).eq(&self.texts(edit, cancel)?)
        {
            let files = edit.files.files();
            let is_new =
                |key: &str| files.number_of(key).is_some_and(|number| edit.files.all().contains(&number));
            let is_old = |key: &str| !is_new(key) && key != DRAFT && !METADATA_FILES.contains(&key);
            self.remove_all(&edit.key, is_old, record, cancel)?;
        }
        if edit.kind == Kind::Delete {
            return Ok(());
        }
        self.remove_all(&edit.hidden(self.id), |_| true, record, cancel)
    }

    fn remove_folder(&self, _: &str) -> Result<()> {
        Ok(())
    }
}
