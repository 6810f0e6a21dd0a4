//! The families that rest on sorting and searching.

pub(super) mod counting;
mod formula;
mod lines;
pub(super) mod lookup;
pub(super) mod quantiles;
pub(super) mod sets;
pub(super) mod sorting;
