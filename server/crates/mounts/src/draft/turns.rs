//! Lets this server's edits of one array take turns, in the order in which they came.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use arrayd_tensor::{Cancel, Result};
use parking_lot::{Condvar, Mutex};

use crate::name;

/// How often a wait looks whether its request has been stopped.
const POLL: Duration = Duration::from_millis(25);

/// Some arrays and folders, each with all that is below it.
#[derive(Default)]
pub struct Scope {
    keys: HashSet<String>,
    /// The folders above those.
    above: HashSet<String>,
}

impl Scope {
    pub fn new<'a>(keys: impl IntoIterator<Item = &'a str>) -> Self {
        let mut scope = Self::default();
        for key in keys {
            scope.above.extend(name::ancestors(key).map(String::from));
            scope.keys.insert(key.into());
        }
        scope
    }

    /// Whether `key` is at, above or below one of its own.
    pub fn overlaps(&self, key: &str) -> bool {
        self.above.contains(key) || name::ancestors(key).chain([key]).any(|key| self.keys.contains(key))
    }
}

/// The edits that are running or waiting.
#[derive(Default)]
pub struct Turns {
    /// The names that each needs, in the order of arrival.
    queue: Mutex<BTreeMap<u64, Scope>>,
    ended: Condvar,
}

/// Dropping it ends the turn.
pub struct Turn {
    turns: Arc<Turns>,
    number: u64,
}

impl Turns {
    /// Waits until no earlier edit needs any of `names`.
    pub fn take(self: &Arc<Self>, names: &[String], cancel: &Cancel) -> Result<Turn> {
        let scope = Scope::new(names.iter().map(String::as_str));
        let turn = {
            let mut queue = self.queue.lock();
            let number = queue.last_key_value().map_or(0, |(last, _)| last + 1);
            queue.insert(number, scope);
            Turn { turns: self.clone(), number }
        };
        let mut queue = self.queue.lock();
        while queue.range(..turn.number).any(|(_, earlier)| names.iter().any(|name| earlier.overlaps(name))) {
            cancel.check().map_err(|error| error.about("waiting for another change to the same array"))?;
            self.ended.wait_for(&mut queue, POLL);
        }
        drop(queue);
        Ok(turn)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.turns.queue.lock().remove(&self.number);
        self.turns.ended.notify_all();
    }
}
