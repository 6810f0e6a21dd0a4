//! The table of open connections. It enforces their cap, chooses which to shed at the cap, and tracks the
//! requests that a shutdown must wait for.
//!
//! A connection is *busy* while an admitted request runs on it, and at most seven eighths of the cap may be
//! busy. So a full table always has an idle connection to shed, and a new client always gets an answer: its
//! health check succeeds, and any other request is told `unavailable`. One token may have only a share of the
//! busy connections, and of the memory that running requests take.

mod buffers;
mod cutoff;
mod entry;
mod task;
mod transfer;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrayd_engine::Engine;
use arrayd_fair::TenantId;
use arrayd_memory::Charge;
use arrayd_tensor::{Result, bail};
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::Notify;

use self::buffers::Buffers;
pub use self::buffers::narrowed;
pub use self::cutoff::Cutoff;
use self::entry::Entry;
pub use self::task::TaskHandle;
pub use self::transfer::Transfer;

/// The cap is one connection for this much of `--memory`, within these bounds.
const MEMORY_PER_CONNECTION: usize = 256 << 10;
const CAP: (usize, usize) = (1024, 16_384);

/// A quarter of the file descriptors, within these bounds, is left for other uses.
const OTHER_FILES: (usize, usize) = (24, 256);

/// A new connection is not shed before it has had this long to send its request.
const NEW_CONNECTION_GRACE: Duration = Duration::from_millis(100);

/// At the cap, a busy connection may be shed once it has waited this long for its client.
const CROWDED_STALL: Duration = Duration::from_secs(1);

const REAP_PERIOD: Duration = Duration::from_millis(250);

/// The longest wait before another try at shedding.
const SHED_PAUSE: Duration = Duration::from_millis(10);

/// All the connections of a server.
pub struct Connections {
    /// Their memory.
    pub buffers: Buffers,
    table: Mutex<Table>,
    /// Notified when a connection closes, and when the last request ends during a drain.
    changed: Notify,
    cap_for_memory: usize,
    stall: Duration,
}

#[derive(Default)]
struct Table {
    entries: HashMap<u64, Entry>,
    last_id: u64,
    cap: usize,
    /// The number of busy connections, and of admitted requests that have not ended.
    busy: usize,
    running: usize,
    /// The same numbers for each tenant that has running requests.
    shares: HashMap<TenantId, Share>,
    is_draining: bool,
}

#[derive(Clone, Copy, Default)]
struct Share {
    busy: usize,
    running: usize,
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

    /// Adds a new connection, which `task` serves, to the table.
    pub fn register(self: &Arc<Self>, task: TaskHandle) -> Arc<ConnectionGuard> {
        let entry = Entry::new(task);
        let mut table = self.table.lock();
        table.last_id += 1;
        let connection = ConnectionGuard {
            connections: self.clone(),
            id: table.last_id,
            graceful_close: entry.graceful_close.clone(),
        };
        table.entries.insert(connection.id, entry);
        Arc::new(connection)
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
        if let Some(entry) = self.table.lock().next_to_shed() {
            entry.task.abort();
        }
        tokio::time::timeout(SHED_PAUSE, closed).await.unwrap_or_default();
    }

    /// The reaper: an endless loop that aborts stalled replies and closes idle connections.
    pub async fn reap(self: Arc<Self>) {
        loop {
            tokio::time::sleep(REAP_PERIOD).await;
            // The limit on files can be changed from outside.
            let cap = self.cap_for_memory.min(cap_for_files());
            let now = Instant::now();
            let mut table = self.table.lock();
            table.cap = cap;
            table.entries.values_mut().for_each(|entry| entry.reap(now, self.stall));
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

    /// Asks every connection to close gracefully, and waits up to the grace period for those that may still
    /// be sending the end of a reply.
    pub async fn close_gracefully(&self) {
        let mut wait = Duration::ZERO;
        for entry in self.table.lock().entries.values() {
            entry.graceful_close.notify_one();
            wait = wait.max(entry.remaining_grace_period());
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
    fn entry(&mut self, connection: &ConnectionGuard) -> &mut Entry {
        self.entries.get_mut(&connection.id).expect("an entry lasts as long as its guard")
    }

    fn check_ready(&self) -> Result<()> {
        if self.is_draining {
            bail!(Unavailable, "the server is shutting down");
        }
        Ok(())
    }

    fn next_to_shed(&self) -> Option<&Entry> {
        let old_enough = self.entries.values().filter(|entry| entry.opened.elapsed() >= NEW_CONNECTION_GRACE);
        let idle = old_enough.filter_map(|entry| Some((entry.idle_since()?, entry)));
        idle.min_by_key(|&(since, _)| since)
            .map(|(_, entry)| entry)
            .or_else(|| self.longest_stalled(|_| true))
    }

    fn longest_stalled(&self, is_eligible: impl Fn(&Entry) -> bool) -> Option<&Entry> {
        let alive = self.entries.values().filter(|entry| !entry.task.is_aborted() && is_eligible(entry));
        let stalled = alive.filter_map(|entry| Some((entry.stalled_since()?, entry)));
        let (since, entry) = stalled.min_by_key(|&(since, _)| since)?;
        (since.elapsed() >= CROWDED_STALL).then_some(entry)
    }

    /// Counts one more connection as busy. At the limit, this aborts the connection that has stalled longest,
    /// or refuses if none has stalled. At the end of its share, `tenant` can displace only one of its own.
    fn count_as_busy(&mut self, tenant: TenantId, own: usize) -> Result<()> {
        let most = self.cap - self.cap.div_ceil(8);
        if self.busy >= most {
            let Some(stalled) = self.longest_stalled(|_| true) else {
                bail!(Unavailable, "the server is at its limit of {most} connections with running requests")
            };
            stalled.task.abort();
        } else if !tenant.may_take(own, most - self.busy) {
            let Some(stalled) = self.longest_stalled(|entry| entry.is_busy_for(tenant)) else {
                bail!(
                    Unavailable,
                    "this token has its share of the server's connections: {own} have running requests"
                )
            };
            stalled.task.abort();
        }
        self.busy += 1;
        Ok(())
    }
}

/// Holds a connection's entry in the table, and removes it when dropped.
pub struct ConnectionGuard {
    connections: Arc<Connections>,
    id: u64,
    graceful_close: Arc<Notify>,
}

impl ConnectionGuard {
    /// Waits until the connection is asked to close gracefully.
    pub async fn close_requested(&self) {
        self.graceful_close.notified().await;
    }

    /// Adds the request that is being answered to the connection's entry.
    pub fn begin_request(self: Arc<Self>) -> RequestGuard {
        let transfer = Arc::new(Transfer::current());
        self.connections.table.lock().entry(&self).begin(transfer.clone());
        RequestGuard { connection: self, transfer, work: None }
    }
}

impl Drop for ConnectionGuard {
    fn drop(&mut self) {
        self.connections.table.lock().entries.remove(&self.id);
        self.connections.changed.notify_waiters();
    }
}

/// Holds a request in its connection's entry, and removes it when dropped.
pub struct RequestGuard {
    /// How far its bytes have got.
    pub transfer: Arc<Transfer>,
    connection: Arc<ConnectionGuard>,
    /// The charge for its buffers, and whose it is, once it is admitted.
    work: Option<(Charge, TenantId)>,
}

impl RequestGuard {
    /// Lets the request run, unless the server is full or shutting down, or `tenant` has its share of it.
    pub fn admit(&mut self, tenant: TenantId) -> Result<()> {
        let buffers = &self.connection.connections.buffers;
        let charge = buffers.for_request()?;
        let mut table = self.connection.connections.table.lock();
        table.check_ready()?;
        if table.entry(&self.connection).task.is_aborted() {
            bail!(Unavailable, "this connection is being closed");
        }
        let Share { busy, running } = table.shares.get(&tenant).copied().unwrap_or_default();
        if tenant.has_rivals() && running >= buffers.requests_in_a_quarter() {
            bail!(Unavailable, "this token is at its limit of {running} running requests");
        }
        if !table.entry(&self.connection).is_busy() {
            table.count_as_busy(tenant, busy)?;
        }
        let entry = table.entry(&self.connection);
        let busy = busy + usize::from(!entry.is_busy_for(tenant));
        entry.mark_as_work(&self.transfer, tenant);
        table.shares.insert(tenant, Share { busy, running: running + 1 });
        table.running += 1;
        self.work = Some((charge, tenant));
        Ok(())
    }
}

impl Drop for RequestGuard {
    fn drop(&mut self) {
        let mut table = self.connection.connections.table.lock();
        table.entry(&self.connection).end(&self.transfer);
        if let Some((_, tenant)) = self.work {
            let is_still_busy = table.entry(&self.connection).is_busy_for(tenant);
            if let Some(Share { busy, running: running @ 2.. }) = table.shares.remove(&tenant) {
                let share = Share { busy: busy - usize::from(!is_still_busy), running: running - 1 };
                table.shares.insert(tenant, share);
            }
            table.running -= 1;
            table.busy -= usize::from(!table.entry(&self.connection).is_busy());
            if table.is_draining && table.running == 0 {
                self.connection.connections.changed.notify_waiters();
            }
        }
    }
}
