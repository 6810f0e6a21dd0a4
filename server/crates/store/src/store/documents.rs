//! Texts that are stored beside the arrays, by name and number: the versions of published programs.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrayd_tensor::Result;

use super::Store;
use crate::disk::{Change, Transaction};

/// A stored text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Document {
    /// Its name, which has nothing to do with an array of the same name.
    pub name: String,
    /// What tells it from the others of that name.
    pub number: u64,
    /// The text.
    pub text: Arc<str>,
}

impl Store {
    /// All documents, whoever asks, in the order of their names and numbers.
    pub fn documents(&self) -> Vec<Document> {
        let table = self.table();
        let documents = table.documents().iter();
        documents
            .map(|((name, number), text)| Document {
                name: name.clone(),
                number: *number,
                text: text.clone(),
            })
            .collect()
    }

    /// Gives each name and number its text, or none: all of them or, past the caller's quota, none. It checks no rights.
    pub async fn change_documents(&self, changes: Vec<(String, u64, Option<Arc<str>>)>) -> Result<()> {
        let changes: BTreeMap<_, _> =
            changes.into_iter().map(|(name, number, text)| ((name, number), text)).collect();
        self.blocking(move |store| {
            let mut journal = store.disk.as_ref().map(|disk| disk.journal.lock());
            let mut table = store.table();
            table.check_documents(&changes, &store.caller)?;
            if let Some(journal) = &mut journal {
                let mut transaction = Transaction::default();
                for (key, new) in &changes {
                    let old = table.documents().get(key).cloned();
                    transaction.documents.insert(key.clone(), Change { old, new: new.clone() });
                }
                parking_lot::MutexGuard::unlocked(&mut table, || journal.commit(None, transaction))?;
            }
            changes.into_iter().for_each(|(key, text)| table.set_document(key, text));
            Ok(())
        })
        .await
    }
}
