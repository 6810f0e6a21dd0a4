//! Schedules a program's looks at its own data, such as the count of a mask or the check of an index.
//!
//! The rest of the program is not known yet. So a look retains what it computes on the way if a later step may use
//! it, and that is dropped again once no name leads to it.

use arrayd_graph::{Handles, Value};
use arrayd_tensor::{Code, Result};
use rustc_hash::FxHashSet;

use crate::buffers::Buffers;
use crate::cost::{LONG_LOOK, ROOM_DIVISOR, STAGE};
use crate::device::Context;
use crate::scheduler::{Existing, Root, Sink};
use crate::step::{Limits, Schedule};
use crate::uses::Uses;

/// Buffers are searched for dead ones when they have grown to twice their last size, and by at least this.
const LEAST_GARBAGE: usize = 1 << 20;

/// What a buffer counts for beyond its bytes, so that tiny ones are searched for too.
const ENTRY_BYTES: usize = 1 << 10;

/// What the looks of one request remember.
#[derive(Default)]
pub struct Looks {
    /// The work that has gone into long looks since the program's state was last materialised.
    spent: usize,
    /// What must have been spent before that is priced again.
    threshold: usize,
    /// The size of the buffers after the last search for dead ones.
    alive: usize,
}

impl Looks {
    /// The schedule of a look at all of `value`.
    ///
    /// A look at one element computes one element of each value behind it, and so retains nothing. A program that
    /// does that after each of n steps would take n² time. So once such looks have cost as much as it would to
    /// materialise the values that the program still holds, those are materialised.
    pub fn schedule(
        &mut self,
        cx: Context<'_>,
        buffers: &Buffers<'_>,
        limits: Limits,
        value: &Value,
    ) -> Result<Schedule> {
        let uses = Uses::of([value], buffers);
        let make = |roots: &[Root]| Schedule::with(cx, buffers, limits, roots, Existing::Look(&uses));
        let schedule = make(&[Root::whole(value, Sink::Whole)])?;
        if uses.nodes.len() < LONG_LOOK {
            return Ok(schedule);
        }
        self.spent = self.spent.saturating_add(schedule.work).saturating_add(uses.nodes.len() * STAGE);
        if self.spent < self.threshold {
            return Ok(schedule);
        }

        let mut room = cx.device.memory().unwrap_or(limits.memory) / ROOM_DIVISOR;
        let is_state = |node: &&&Value| {
            uses.wanted.contains(&node.id()) && !node.is_alias() && buffers.whole(node).is_none()
        };
        let fits = |node: &&&Value| room.checked_sub(node.bytes()).map(|left| room = left).is_some();
        let state = uses.nodes.iter().filter(is_state).filter(fits).map(|node| Root::whole(node, Sink::Held));
        let mut roots: Vec<Root> = state.collect();
        roots.reverse();
        roots.push(Root::whole(value, Sink::Whole));
        self.threshold = self.spent.saturating_mul(2);
        match make(&roots) {
            Ok(eager) if eager.work <= self.spent => {
                (self.spent, self.threshold) = (0, 0);
                Ok(eager)
            }
            Err(error) if !matches!(error.code(), Code::TooLarge | Code::UnsupportedOnDevice) => Err(error),
            _ => Ok(schedule),
        }
    }

    /// Drops the buffers that the program can no longer reach, if enough may have gathered to repay the search.
    pub fn collect(&mut self, buffers: &mut Buffers<'_>, handles: &mut Handles) {
        let size = |buffers: &Buffers<'_>| buffers.bytes() + buffers.count() * ENTRY_BYTES;
        if size(buffers) > 2 * self.alive + LEAST_GARBAGE {
            Self::retain_for(buffers, &handles.held());
            self.alive = size(buffers);
        }
    }

    /// Drops all buffers but those that `values` would be computed from.
    pub fn retain_for<'g>(buffers: &mut Buffers<'_>, values: impl IntoIterator<Item = &'g Value>) {
        if buffers.count() == 0 {
            return;
        }
        let mut pending: Vec<&Value> = values.into_iter().collect();
        let mut reached = FxHashSet::default();
        while let Some(node) = pending.pop() {
            if reached.insert(node.id()) && buffers.whole(node).is_none() {
                pending.extend(node.inputs());
            }
        }
        buffers.retain(&reached);
    }
}
