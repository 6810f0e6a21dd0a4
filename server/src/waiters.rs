//! Requests that wait for an array to change: long polls and `Watch` streams.
//!
//! Each holds its connection and a request's buffers for long. So their number is bounded well below the server's
//! limits, where they cannot crowd out work.

use std::collections::HashMap;
use std::sync::Arc;

use arrayd_engine::Engine;
use arrayd_store::Metadata;
use arrayd_tensor::{Cancel, Result, bail, error};
use hyper::http::Extensions;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::access::caller;

/// There is one place for this much of `--memory`, which is four times what a waiter takes, and at least this many.
const MEMORY_PER_PLACE: usize = 512 << 10;
const LEAST_PLACES: usize = 64;

/// All the waiters of a server.
pub struct Waiters {
    places: usize,
    /// The places that each caller holds, by its id.
    held: Mutex<HashMap<u64, usize>>,
    is_closed: watch::Sender<bool>,
}

/// One request's place among the waiters. Dropping it frees the place.
pub struct Waiter {
    waiters: Arc<Waiters>,
    caller: u64,
    engine: Engine,
}

/// A request's way to a place.
#[derive(Clone)]
pub struct Waiting {
    waiters: Arc<Waiters>,
    caller: u64,
}

impl Waiters {
    /// No waiters yet, for a server that keeps up to `connections` open.
    pub fn new(engine: &Engine, connections: usize) -> Arc<Self> {
        let places = (engine.memory().limit() / MEMORY_PER_PLACE).max(LEAST_PLACES).min(connections / 2);
        Arc::new(Self { places, held: Mutex::default(), is_closed: watch::Sender::new(false) })
    }

    /// Adds a [`Waiting`] to the `extensions` of a request that has been admitted.
    pub fn offer(self: &Arc<Self>, extensions: &mut Extensions) {
        extensions.insert(Waiting { waiters: self.clone(), caller: caller(extensions).id() });
    }

    /// Ends every wait, now and from now on.
    pub fn close(&self) {
        self.is_closed.send_replace(true);
    }
}

impl Waiting {
    /// Takes a place. A caller may while it holds fewer than are free, so it always leaves some to the others.
    pub fn begin(self, engine: &Engine) -> Result<Waiter> {
        let Self { waiters, caller } = self;
        let mut held = waiters.held.lock();
        let own = held.get(&caller).copied().unwrap_or(0);
        if own >= waiters.places - held.values().sum::<usize>() {
            bail!(Unavailable, "too many requests are waiting for changes: this client has {own}");
        }
        held.insert(caller, own + 1);
        drop(held);
        Ok(Waiter { waiters, caller, engine: engine.clone() })
    }
}

impl Waiter {
    /// The array as soon as it has another version than `after_version`, or as it is at the deadline of `cancel`.
    pub async fn changed(&self, name: &str, after_version: u64, cancel: &Cancel) -> Result<Metadata> {
        let (store, mut is_closed) = (self.engine.store(), self.waiters.is_closed.subscribe());
        tokio::select! {
            biased;
            _ = is_closed.wait_for(|&is_closed| is_closed) => Err(error!(Unavailable, "the server is shutting down")),
            changed = store.changed(name, after_version, cancel) => changed,
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let mut held = self.waiters.held.lock();
        match held.get_mut(&self.caller) {
            Some(own @ 2..) => *own -= 1,
            _ => drop(held.remove(&self.caller)),
        }
    }
}
