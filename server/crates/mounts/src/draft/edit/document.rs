//! A file of metadata, as an edit finds it and as it is to leave it.

use std::sync::Arc;

use arrayd_memory::{Charge, Memory};
use arrayd_tensor::{ByteCount, Cancel, Result, bail, error};
use serde::{Deserialize, Serialize};

use crate::draft::record::RequestId;
use crate::name;
use crate::storage::{Span, Storage, VersionToken};
use crate::zarr::MAX_METADATA;

/// How many times its length a document takes while it is rewritten and entered in the journal.
const COPIES: usize = 10;

#[derive(Clone, Deserialize, Serialize)]
pub struct Document {
    pub key: String,
    /// Its text, or `None` where there is no such file.
    pub before: Option<String>,
    pub after: Option<String>,
    #[serde(skip)]
    pub token: Option<VersionToken>,
    #[serde(skip)]
    _charge: Option<Arc<Charge>>,
}

impl Document {
    /// Reads these `files` of `folder`.
    pub fn read<const N: usize>(
        storage: &Storage,
        folder: &str,
        files: [&str; N],
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<[Self; N]> {
        let keys = files.map(|file| name::join(folder, file));
        let objects = storage.read_each(&keys, MAX_METADATA, memory, cancel)?;
        let mut documents =
            keys.map(|key| Self { key, before: None, after: None, token: None, _charge: None });
        for (document, object) in documents.iter_mut().zip(objects) {
            let Some(object) = object else { continue };
            document._charge = Some(memory.charge(COPIES * object.bytes.len())?.into());
            let text = str::from_utf8(&object.bytes).map_err(|cause| {
                error!(InvalidArgument, "{:?} in its mount is damaged: {cause}", document.key)
            })?;
            (document.before, document.after) = (Some(text.into()), Some(text.into()));
            document.token = Some(object.token);
        }
        Ok(documents)
    }

    /// Gives it a new text. White space at its end spells a part of the request's id, so that this file can be told from
    /// any other with the same meaning, and gets another ETag.
    pub fn set(&mut self, text: &str, id: RequestId) -> Result<()> {
        let mark: String = (0..32).map(|bit| if id.0 >> bit & 1 == 1 { '\t' } else { ' ' }).collect();
        let text = format!("{}{mark}\n", text.trim_end());
        if text.len() > MAX_METADATA {
            bail!(
                TooLarge,
                "{:?} in its mount would be past the limit of {}",
                self.key,
                ByteCount(MAX_METADATA)
            );
        }
        self.after = Some(text);
        Ok(())
    }

    pub fn is_changed(&self) -> bool {
        self.before != self.after
    }

    /// The last segment of its key.
    pub fn file(&self) -> &str {
        name::parent(&self.key).1
    }
}

/// The text of the file at `key` now, if there is one.
pub fn current(storage: &Storage, key: &str, cancel: &Cancel) -> Result<Option<String>> {
    let found = storage.read(key, Span::AtMost(MAX_METADATA), &Memory::unlimited(), cancel)?;
    Ok(found.map(|found| String::from_utf8_lossy(&found.bytes).into_owned()))
}
