//! Dates and durations.

use crate::Op;

pub(super) fn ops() -> Vec<Op> {
    Vec::new()
}
