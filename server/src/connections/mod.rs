//! The table of open connections: their cap, who makes way at it, and what still runs at shutdown.
//!
//! A few places are never given to work. So a full table always has an idle connection to shed, and
//! a newcomer always gets an answer: to its probe, or else `unavailable`.

mod buffers;
mod cutoff;
mod entry;
mod hangup;
mod transfer;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrayd_engine::Engine;
use arrayd_memory::Charge;
use arrayd_tensor::{Result, bail};
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::Notify;

use self::buffers::Buffers;
pub use self::buffers::narrowed;
pub use self::cutoff::Cutoff;
use self::entry::Entry;
pub use self::hangup::Hangup;
pub use self::transfer::Transfer;

/// The cap is one connection for this much of `--memory`, within these bounds.
const MEMORY_PER_CONNECTION: usize = 256 << 10;
const CAP: (usize, usize) = (1024, 16_384);

/// A quarter of the file descriptors, within these bounds, is left for other uses.
const OTHER_FILES: (usize, usize) = (24, 256);

/// A new connection is not shed before it has had this long to send its request.
const GRACE: Duration = Duration::from_millis(100);

/// At the cap, a connection whose client has kept it waiting this long makes way for one that has work.
const CROWDED_STALL: Duration = Duration::from_secs(1);

/// How long a connection gets to close in good order.
const FAREWELL: Duration = Duration::from_secs(1);

const PATROL_PERIOD: Duration = Duration::from_millis(250);

/// The longest wait before another try at shedding.
const SHED_PAUSE: Duration = Duration::from_millis(10);

/// All the connections of a server.
pub struct Connections {
    /// Their memory.
    pub buffers: Buffers,
    table: Mutex<Table>,
    /// Told when a connection closes, and when the last work of a drain ends.
    changed: Notify,
    cap_for_memory: usize,
    stall: Duration,
}

#[derive(Default)]
struct Table {
    entries: HashMap<u64, Entry>,
    last_id: u64,
    cap: usize,
    /// The entries that carry work, and the requests that are that work.
    busy: usize,
    running: usize,
    is_draining: bool,
}

impl Connections {
    /// An empty table. This raises the process's limit on open files as far as it may.
    pub fn new(engine: &Engine) -> Self {
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        // macOS reports no maximum, and yet refuses to lift the limit altogether.
        let wanted = maximum.or(current.map(|current| current.max((CAP.1 + OTHER_FILES.1) as u64)));
        if let Err(cause) = setrlimit(Resource::Nofile, Rlimit { current: wanted, maximum }) {
            tracing::warn!("cannot raise the limit on open files: {cause}");
        }
        let cap_for_memory = (engine.memory().limit() / MEMORY_PER_CONNECTION).clamp(CAP.0, CAP.1);
        Self {
            buffers: Buffers::new(engine.memory()),
            table: Mutex::new(Table { cap: cap_for_memory.min(cap_for_files()), ..Table::default() }),
            changed: Notify::new(),
            cap_for_memory,
            stall: engine.stall(),
        }
    }

    /// The number of open connections.
    pub fn open(&self) -> usize {
        self.table.lock().entries.len()
    }

    /// The most connections that stay open.
    pub fn cap(&self) -> usize {
        self.table.lock().cap
    }

    /// The number of requests that have been admitted and have not ended.
    pub fn running(&self) -> usize {
        self.table.lock().running
    }

    /// Enters a new connection, which `hangup` ends.
    pub fn seat(self: &Arc<Self>, hangup: Hangup) -> Arc<Seat> {
        let (entry, mut table) = (Entry::new(hangup), self.table.lock());
        table.last_id += 1;
        let seat = Seat { connections: self.clone(), id: table.last_id, dismissal: entry.dismissal.clone() };
        table.entries.insert(seat.id, entry);
        Arc::new(seat)
    }

    /// Sheds connections until there are no more than the cap.
    pub async fn make_room(&self) {
        while self.open() > self.cap() {
            self.shed().await;
        }
    }

    /// Ends the connection that has been idle longest, or else stalled longest, and waits a moment for
    /// it to close.
    pub async fn shed(&self) {
        let closed = self.changed.notified();
        if let Some(entry) = self.table.lock().most_dispensable() {
            entry.hangup.now();
        }
        tokio::time::timeout(SHED_PAUSE, closed).await.unwrap_or_default();
    }

    /// Keeps ending stalled replies and idle connections.
    pub async fn patrol(self: Arc<Self>) {
        loop {
            tokio::time::sleep(PATROL_PERIOD).await;
            // The limit on files can be changed from outside.
            let (now, cap) = (Instant::now(), self.cap_for_memory.min(cap_for_files()));
            let mut table = self.table.lock();
            table.cap = cap;
            table.entries.values_mut().for_each(|entry| entry.patrol(now, self.stall));
        }
    }

    /// Refuses once the server is shutting down.
    pub fn check_ready(&self) -> Result<()> {
        self.table.lock().check_ready()
    }

    /// Admits no more work from now on.
    pub fn drain(&self) {
        self.table.lock().is_draining = true;
    }

    /// Waits for the end of the work that ran when [`drain`](Self::drain) was called.
    pub async fn drained(&self) {
        self.until(|table| table.running == 0).await;
    }

    /// Asks every connection to close, and gives those that were just in use a moment for their last bytes.
    pub async fn dismiss(&self) {
        let mut wait = Duration::ZERO;
        for entry in self.table.lock().entries.values() {
            entry.dismissal.notify_one();
            wait = wait.max(entry.farewell());
        }
        tokio::time::timeout(wait, self.until(|table| table.entries.is_empty())).await.unwrap_or_default();
    }

    async fn until(&self, holds: impl Fn(&Table) -> bool) {
        loop {
            let changed = self.changed.notified();
            if holds(&self.table.lock()) {
                return;
            }
            changed.await;
        }
    }
}

fn cap_for_files() -> usize {
    let files = getrlimit(Resource::Nofile).current.and_then(|files| files.try_into().ok());
    let files: usize = files.unwrap_or(usize::MAX);
    files.saturating_sub((files / 4).clamp(OTHER_FILES.0, OTHER_FILES.1)).max(2)
}

impl Table {
    fn entry(&mut self, seat: &Seat) -> &mut Entry {
        self.entries.get_mut(&seat.id).expect("an entry lasts as long as its seat")
    }

    fn check_ready(&self) -> Result<()> {
        if self.is_draining {
            bail!(Unavailable, "the server is shutting down");
        }
        Ok(())
    }

    fn most_dispensable(&self) -> Option<&Entry> {
        let settled = self.entries.values().filter(|entry| entry.opened.elapsed() >= GRACE);
        let idle = settled.filter_map(|entry| Some((entry.idle_since()?, entry)));
        idle.min_by_key(|&(since, _)| since).map(|(_, entry)| entry).or_else(|| self.longest_stalled())
    }

    fn longest_stalled(&self) -> Option<&Entry> {
        let spared = self.entries.values().filter(|entry| !entry.hangup.is_wanted());
        let stalled = spared.filter_map(|entry| Some((entry.stalled_since()?, entry)));
        let (since, entry) = stalled.min_by_key(|&(since, _)| since)?;
        (since.elapsed() >= CROWDED_STALL).then_some(entry)
    }

    /// Counts one more connection as busy, in place of a stalled one if need be.
    fn occupy(&mut self) -> Result<()> {
        let most = self.cap - self.cap.div_ceil(8);
        if self.busy >= most {
            let Some(stalled) = self.longest_stalled() else {
                bail!(Unavailable, "the server is at its limit of {most} connections with running requests")
            };
            stalled.hangup.now();
        }
        self.busy += 1;
        Ok(())
    }
}

/// A connection's place in the table, which it keeps until this is dropped.
pub struct Seat {
    connections: Arc<Connections>,
    id: u64,
    dismissal: Arc<Notify>,
}

impl Seat {
    /// Waits until the connection is asked to close in good order.
    pub async fn dismissed(&self) {
        self.dismissal.notified().await;
    }

    /// Enters the request that is being answered.
    pub fn visit(self: Arc<Self>) -> Visit {
        let transfer = Arc::new(Transfer::current());
        self.connections.table.lock().entry(&self).begin(transfer.clone());
        Visit { seat: self, transfer, work: None }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.connections.table.lock().entries.remove(&self.id);
        self.connections.changed.notify_waiters();
    }
}

/// A request's place on its connection, which it keeps until this is dropped.
pub struct Visit {
    /// How far its bytes have got.
    pub transfer: Arc<Transfer>,
    seat: Arc<Seat>,
    /// Covers its buffers, once it is admitted.
    work: Option<Charge>,
}

impl Visit {
    /// Lets the request run, unless the server is full or shutting down.
    pub fn admit(&mut self) -> Result<()> {
        let charge = self.seat.connections.buffers.for_request()?;
        let mut table = self.seat.connections.table.lock();
        table.check_ready()?;
        if table.entry(&self.seat).hangup.is_wanted() {
            bail!(Unavailable, "this connection is being closed");
        }
        if !table.entry(&self.seat).is_busy() {
            table.occupy()?;
        }
        table.entry(&self.seat).mark_as_work(&self.transfer);
        table.running += 1;
        self.work = Some(charge);
        Ok(())
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        let mut table = self.seat.connections.table.lock();
        table.entry(&self.seat).end(&self.transfer);
        if self.work.is_some() {
            table.running -= 1;
            table.busy -= usize::from(!table.entry(&self.seat).is_busy());
            if table.is_draining && table.running == 0 {
                self.seat.connections.changed.notify_waiters();
            }
        }
    }
}
