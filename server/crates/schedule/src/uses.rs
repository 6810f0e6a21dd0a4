//! Which of the values behind a look at data the rest of the program may still use.

use std::collections::BTreeMap;

use arrayd_graph::Value;
use rustc_hash::FxHashSet;

use crate::buffers::Buffers;

/// The most nodes that are visited. Older ones count as not wanted, which at worst has them computed again.
const MOST_NODES: usize = 4096;

/// The nodes that a value is computed from, down to those that are materialised.
pub(crate) struct Uses<'g> {
    /// Each comes before its inputs.
    pub nodes: Vec<&'g Value>,
    /// The ids of those that have a handle or a reader outside this set, or a view with one.
    pub wanted: FxHashSet<usize>,
}

impl<'g> Uses<'g> {
    /// Those of all of `roots`, which the caller has handles on.
    pub fn of(roots: impl IntoIterator<Item = &'g Value>, buffers: &Buffers<'_>) -> Self {
        let mut uses = Self { nodes: Vec::new(), wanted: FxHashSet::default() };
        // Each with the number of its readers that have been visited.
        let mut pending: BTreeMap<_, _> = roots.into_iter().map(|root| (root.id(), (root, 0))).collect();
        while let Some((id, (node, readers))) = pending.pop_last().filter(|_| uses.nodes.len() < MOST_NODES) {
            uses.nodes.push(node);
            if node.handles() > 0 || readers < node.readers() {
                uses.wanted.insert(id);
            }
            if buffers.whole(node).is_some() {
                continue;
            }
            if node.is_alias() && uses.wanted.contains(&id) {
                uses.wanted.insert(node.inputs()[0].id());
            }
            for input in node.inputs().iter().filter(|input| input.resident().is_none()) {
                pending.entry(input.id()).or_insert((input, 0)).1 += 1;
            }
        }
        uses
    }

    /// The ids of the nodes that later steps may read: those that are wanted, and the inputs of any such node that
    /// `retains` does not keep in a buffer.
    pub fn needed(&self, mut retains: impl FnMut(&Value) -> bool) -> FxHashSet<usize> {
        let mut needed = self.wanted.clone();
        for node in &self.nodes {
            if needed.contains(&node.id()) && !retains(node) {
                needed.extend(node.inputs().iter().map(|input| input.id()));
            }
        }
        needed
    }
}
