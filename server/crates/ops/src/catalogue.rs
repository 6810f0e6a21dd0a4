//! The list of ops. One entry feeds argument checking, the catalogue routes and the reference.

use std::sync::LazyLock;

use arrayd_request::did_you_mean;
use arrayd_tensor::{Result, error};
use foldhash::HashMap;

use crate::families;
use crate::op::Op;

/// Every op, family by family.
pub fn catalogue() -> &'static [Op] {
    static OPS: LazyLock<Vec<Op>> = LazyLock::new(|| {
        let families = families::all(find_op).into_iter();
        families.flat_map(|(family, ops)| ops.into_iter().map(move |op| op.in_family(family))).collect()
    });
    &OPS
}

fn spellings() -> impl Iterator<Item = (&'static str, &'static Op)> {
    catalogue()
        .iter()
        .flat_map(|op| std::iter::once(&op.name).chain(&op.aliases).map(move |&name| (name, op)))
}

/// The op with this name or alias.
pub fn find_op(name: &str) -> Result<&'static Op> {
    static BY_NAME: LazyLock<HashMap<&str, &Op>> = LazyLock::new(|| spellings().collect());
    BY_NAME.get(name).copied().ok_or_else(|| {
        let hint = did_you_mean(name, spellings().map(|(name, _)| name));
        let hint = if hint.is_empty() { "; /v1/ops lists those that it has" } else { &hint };
        error!(InvalidArgument, "unknown op {name:?}: arrayd has no function of this name{hint}")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_op_is_documented_and_has_its_names_to_itself() {
        for (name, op) in spellings() {
            assert!(std::ptr::eq(find_op(name).unwrap(), op), "two ops are called {name}");
            assert!(op.summary.ends_with('.') && !op.example.is_empty(), "{name} lacks its documentation");
        }
    }
}
