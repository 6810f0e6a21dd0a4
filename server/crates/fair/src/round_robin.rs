//! A queue that serves its tenants in turn.

use std::collections::VecDeque;

use crate::TenantId;

/// A queue that is first in, first out for each tenant, and takes one item from each tenant in turn.
///
/// ```
/// # use arrayd_fair::{RoundRobin, TenantId};
/// let mut queue = RoundRobin::default();
/// for (tenant, item) in [(1, "a"), (1, "b"), (1, "c"), (2, "x"), (2, "y")] {
///     queue.push(TenantId(tenant), item);
/// }
/// let served: String = std::iter::from_fn(|| queue.pop_where(|_| true)).map(|(_, item)| item).collect();
/// assert_eq!(served, "axbyc");
/// ```
#[derive(Debug)]
pub struct RoundRobin<T> {
    /// The tenants that have items, in the order of their turns.
    lanes: VecDeque<(TenantId, VecDeque<T>)>,
}

impl<T> Default for RoundRobin<T> {
    fn default() -> Self {
        Self { lanes: VecDeque::new() }
    }
}

impl<T> RoundRobin<T> {
    /// The number of items.
    pub fn len(&self) -> usize {
        self.lanes.iter().map(|(_, items)| items.len()).sum()
    }

    /// Whether it has no item.
    pub fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }

    /// Adds an item behind the others of `tenant`.
    pub fn push(&mut self, tenant: TenantId, item: T) {
        match self.lanes.iter_mut().find(|(owner, _)| *owner == tenant) {
            Some((_, items)) => items.push_back(item),
            None => self.lanes.push_back((tenant, [item].into())),
        }
    }

    /// Takes the next item that `is_ready`, and sends its tenant to the back.
    pub fn pop_where(&mut self, is_ready: impl Fn(&T) -> bool) -> Option<(TenantId, T)> {
        let mut lanes = self.lanes.iter().enumerate();
        let (lane, at) =
            lanes.find_map(|(lane, (_, items))| Some((lane, items.iter().position(&is_ready)?)))?;
        let (tenant, mut items) = self.lanes.remove(lane)?;
        let item = items.remove(at)?;
        if !items.is_empty() {
            self.lanes.push_back((tenant, items));
        }
        Some((tenant, item))
    }

    /// Removes the items that are not to be kept.
    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        self.lanes.retain_mut(|(_, items)| {
            items.retain(&keep);
            !items.is_empty()
        });
    }
}
