//! The party that a thread works for, and its limit on blocking threads.

use std::cell::RefCell;
use std::future::poll_fn;
use std::panic::resume_unwind;
use std::pin::{Pin, pin};
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinHandle;

/// The most blocking threads that work for one tenant at once. The runtime must allow several times as many.
pub const THREADS_PER_TENANT: usize = 512;

/// A tenant may hold this many times as much of a resource as is still free.
const SHARE: usize = 3;

thread_local! {
    static CURRENT: RefCell<Option<Tenant>> = const { RefCell::new(None) };
}

/// Tells tenants apart. The default stands for the callers of a server without tokens, and for the server itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TenantId(pub u64);

impl TenantId {
    /// The tenant that this thread works for.
    pub fn current() -> Self {
        CURRENT.with_borrow(|tenant| tenant.as_ref().map(Tenant::id).unwrap_or_default())
    }

    /// Whether it must leave room for other tenants. Without tokens there are none.
    pub fn has_rivals(self) -> bool {
        self != Self::default()
    }

    /// Whether it may take one more of a resource of which it has `held`, when `free` are left.
    ///
    /// One tenant can take three quarters of the resource, the next three quarters of the rest, and so on.
    pub fn may_take(self, held: usize, free: usize) -> bool {
        free > 0 && (!self.has_rivals() || held < free.saturating_mul(SHARE))
    }
}

/// Everyone who sends one token. Clones share the limit on threads.
#[derive(Clone, Debug)]
pub struct Tenant {
    id: TenantId,
    threads: Arc<Semaphore>,
}

impl Tenant {
    /// A tenant that has no thread yet.
    pub fn new(id: TenantId) -> Self {
        Self { id, threads: Arc::new(Semaphore::new(THREADS_PER_TENANT)) }
    }

    /// Its id.
    pub fn id(&self) -> TenantId {
        self.id
    }

    /// Does `work` for this tenant.
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        /// Puts back the earlier tenant, also after a panic.
        struct Restore(Option<Tenant>);

        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0.take());
            }
        }

        let _restore = Restore(CURRENT.replace(Some(self.clone())));
        work()
    }

    /// Awaits `work` for this tenant, on whichever threads poll it. A task that it spawns needs [`inherit`].
    pub async fn scope<T>(&self, mut work: Pin<&mut impl Future<Output = T>>) -> T {
        poll_fn(|context| self.run(|| work.as_mut().poll(context))).await
    }

    fn start<T: Send + 'static>(
        self,
        permit: OwnedSemaphorePermit,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        tokio::task::spawn_blocking(move || {
            let _permit = permit;
            self.run(work)
        })
    }
}

/// Binds `work` to the current tenant, so that it can be spawned as a task.
pub fn inherit<T>(work: impl Future<Output = T>) -> impl Future<Output = T> {
    let tenant = CURRENT.with_borrow(Clone::clone);
    async move {
        match tenant {
            Some(tenant) => tenant.scope(pin!(work)).await,
            None => work.await,
        }
    }
}

/// Runs `work` on a thread that may block, for the current tenant. If that has [`THREADS_PER_TENANT`] at work, this
/// waits behind its other jobs, and takes no place in the runtime's own queue meanwhile.
pub fn spawn_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    let Some(tenant) = CURRENT.with_borrow(Clone::clone) else { return tokio::task::spawn_blocking(work) };
    match tenant.threads.clone().try_acquire_owned() {
        Ok(permit) => tenant.start(permit, work),
        Err(_) => tokio::spawn(async move {
            let permit = tenant.threads.clone().acquire_owned().await.expect("the semaphore is never closed");
            match tenant.start(permit, work).await.map_err(tokio::task::JoinError::try_into_panic) {
                Ok(result) => result,
                Err(Ok(panic)) => resume_unwind(panic),
                // The runtime is shutting down, and will drop this task too.
                Err(Err(_)) => std::future::pending().await,
            }
        }),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::RwLock;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;

    #[test]
    fn a_flood_of_blocking_work_leaves_threads_to_other_tenants() {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.max_blocking_threads(THREADS_PER_TENANT + 1).build().unwrap();
        let _inside = runtime.enter();
        let (gate, started) = (Arc::new(RwLock::new(())), Arc::new(AtomicUsize::new(0)));
        let closed = gate.write().unwrap();
        let job = |_| {
            let (gate, started) = (gate.clone(), started.clone());
            spawn_blocking(move || {
                started.fetch_add(1, SeqCst);
                drop(gate.read());
                TenantId::current()
            })
        };
        let flood: Vec<_> = Tenant::new(TenantId(1)).run(|| (0..2 * THREADS_PER_TENANT).map(job).collect());
        let other = Tenant::new(TenantId(2)).run(|| spawn_blocking(TenantId::current));
        assert_eq!(runtime.block_on(other).unwrap(), TenantId(2));
        assert!(started.load(SeqCst) <= THREADS_PER_TENANT);
        drop(closed);
        flood.into_iter().for_each(|job| assert_eq!(runtime.block_on(job).unwrap(), TenantId(1)));
        assert_eq!(TenantId::current(), TenantId::default());
    }

    #[test]
    fn each_tenant_leaves_a_quarter_of_what_it_found() {
        let take_all =
            |tenant: TenantId, free| (0..).take_while(|&held| tenant.may_take(held, free - held)).count();
        assert_eq!([take_all(TenantId(1), 1024), take_all(TenantId(2), 256)], [768, 192]);
        assert_eq!(take_all(TenantId::default(), 1024), 1024);
    }
}
