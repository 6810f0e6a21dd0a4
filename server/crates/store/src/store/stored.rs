//! Counts what a caller has stored.

use super::Store;
use crate::Caller;

/// What counts against a caller's quota.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stored {
    /// The arrays under its prefixes, and its temporary ones.
    pub arrays: usize,
    /// Their bytes.
    pub bytes: usize,
}

impl Store {
    /// What `caller` has stored.
    pub fn stored_by(&self, caller: &Caller) -> Stored {
        let table = self.table();
        let own = table.under("", "").filter(|(name, entry)| caller.controls(name, entry.owner));
        own.map(|(name, entry)| entry.metadata(name)).fold(Stored::default(), |sum, array| Stored {
            arrays: sum.arrays + 1,
            bytes: sum.bytes + array.shape.iter().product::<usize>() * array.dtype.size(),
        })
    }
}
