//! Running totals of what is stored under prefixes, and of each caller's temporary arrays.

use std::collections::HashMap;
use std::iter::Sum;

/// An amount of stored data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stored {
    /// The number of arrays.
    pub arrays: usize,
    /// What they and any documents count for in a quota.
    pub bytes: usize,
}

impl Sum for Stored {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::default(), |a, b| Self { arrays: a.arrays + b.arrays, bytes: a.bytes + b.bytes })
    }
}

#[derive(Debug, Default)]
pub(crate) struct Meters {
    /// For each prefix that anyone has asked about, without temporary arrays.
    pub by_prefix: HashMap<String, Stored>,
    by_owner: HashMap<u64, Stored>,
}

impl Meters {
    pub fn temporary(&self, owner: u64) -> Stored {
        self.by_owner.get(&owner).copied().unwrap_or_default()
    }

    /// Counts something called `name`, which is temporary if it has an `owner`.
    pub fn add(&mut self, name: &str, owner: Option<u64>, amount: Stored) {
        self.adjust(name, owner, |total| *total = [*total, amount].into_iter().sum());
    }

    pub fn subtract(&mut self, name: &str, owner: Option<u64>, amount: Stored) {
        self.adjust(name, owner, |total| {
            *total = Stored { arrays: total.arrays - amount.arrays, bytes: total.bytes - amount.bytes }
        });
    }

    fn adjust(&mut self, name: &str, owner: Option<u64>, change: impl Fn(&mut Stored)) {
        match owner {
            Some(owner) => change(self.by_owner.entry(owner).or_default()),
            None => self
                .by_prefix
                .iter_mut()
                .filter(|(prefix, _)| name.starts_with(*prefix))
                .for_each(|(_, total)| change(total)),
        }
    }
}
