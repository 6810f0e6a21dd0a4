use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::Wake;

use arrayd_fair::Tenant;
use arrayd_tensor::Code;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::*;

const MIB: usize = 1 << 20;

/// A budget of 64 MiB, so work of up to 4 MiB is small and 2 MiB are headroom.
struct Server {
    admission: Admission,
    budget: Memory,
}

impl Server {
    fn new() -> Self {
        Self { admission: Admission::default(), budget: Memory::new(64 * MIB) }
    }

    fn now(&self, mib: usize) -> Option<Reservation> {
        self.admission.try_reserve(&self.budget.for_request(0), mib * MIB)
    }

    /// A request for `mib` that has joined the queue.
    fn waiting(&self, mib: usize, cancel: Cancel) -> BoxFuture<'_, Result<Reservation>> {
        let mut wait = self.ask(mib, cancel);
        assert!(wait.as_mut().now_or_never().is_none());
        wait
    }

    fn ask(&self, mib: usize, cancel: Cancel) -> BoxFuture<'_, Result<Reservation>> {
        let memory = self.budget.for_request(0);
        let until = Instant::now() + 100 * PATIENCE;
        let wait = async move { self.admission.reserve(&memory, mib * MIB, until, &cancel).await };
        tokio::task::unconstrained(wait).boxed()
    }
}

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

/// Whether `action` wakes `wait`, which nothing has woken before it.
fn wakes<T>(wait: &mut BoxFuture<'_, T>, action: impl FnOnce()) -> bool {
    let count = Arc::new(Wakes::default());
    assert!(wait.as_mut().poll(&mut Context::from_waker(&count.clone().into())).is_pending());
    assert_eq!(count.0.load(SeqCst), 0);
    action();
    count.0.load(SeqCst) > 0
}

#[test]
fn a_lone_request_is_granted_all_that_there_is() {
    let server = Server::new();
    let _stored = server.budget.charge(10 * MIB).unwrap();
    let lone = server.now(1000).unwrap();
    assert_eq!(lone.bytes(), 54 * MIB);
    assert!(server.now(1).is_none());
    assert!(lone.try_resize(MIB) && lone.try_resize(usize::MAX));
    let clone = lone.clone();
    drop(lone);
    assert_eq!(server.budget.available(), 0);
    drop(clone);
    assert_eq!(server.budget.available(), 54 * MIB);
}

#[tokio::test]
async fn small_work_passes_large_work_but_does_not_grow_past_it() {
    let server = Server::new();
    let first = server.now(40).unwrap();
    let second = server.waiting(40, Cancel::default());
    assert!(server.now(5).is_none());
    let small = server.now(1).unwrap();
    assert!(small.try_resize(4 * MIB) && !small.try_resize(5 * MIB));
    assert_eq!((server.admission.queued(), small.bytes()), (1, 4 * MIB));
    drop(first);
    assert_eq!(second.await.unwrap().bytes(), 40 * MIB);
    assert_eq!(server.admission.queued(), 0);
}

#[tokio::test]
async fn a_flow_of_small_work_does_not_starve_large_work() {
    let server = Server::new();
    let first = server.now(40).unwrap();
    let mut large = server.waiting(60, Cancel::default());
    let passed = server.now(4).unwrap();
    drop(first);
    assert!(large.as_mut().now_or_never().is_none());
    assert!(server.now(1).is_none());
    drop(passed);
    assert!(large.await.is_ok());
}

#[tokio::test]
async fn one_slow_request_that_passed_does_not_stop_small_work_for_good() {
    let server = Server::new();
    let first = server.now(40).unwrap();
    let mut large = server.waiting(60, Cancel::default());
    let _slow = server.now(4).unwrap();
    drop(first);
    assert!(large.as_mut().now_or_never().is_none());
    tokio::select! {
        small = server.waiting(1, Cancel::default()) => assert!(small.is_ok()),
        _ = large => panic!("there is no room for the large request"),
    }
}

#[tokio::test]
async fn a_waiter_is_woken_by_any_release_and_by_its_client_leaving() {
    let server = Server::new();
    let (first, charge) = (server.now(20).unwrap(), server.budget.charge(20 * MIB).unwrap());
    let cancel = Cancel::default();
    let mut large = server.waiting(60, cancel.clone());
    assert!(wakes(&mut large, || drop(charge)));
    assert!(wakes(&mut large, || assert!(first.try_resize(10 * MIB))));
    assert!(wakes(&mut large, || cancel.stop()));
    assert_eq!(large.now_or_never().unwrap().err().unwrap().message(), "the request was cancelled");
    assert_eq!(server.admission.queued(), 0);
}

#[tokio::test]
async fn a_waiter_that_leaves_at_its_deadline_lets_the_next_one_in() {
    let server = Server::new();
    let _first = server.now(40).unwrap();
    let hurried = server.ask(40, Cancel::after(Instant::now(), Duration::from_millis(10)));
    let (hurried, next) = tokio::join!(hurried, server.ask(10, Cancel::default()));
    assert_eq!(hurried.err().unwrap().code(), Code::DeadlineExceeded);
    assert!(next.is_ok());
}

#[tokio::test]
async fn a_full_queue_refuses_at_once() {
    let server = Server::new();
    let _all = server.now(64).unwrap();
    let _waiting: Vec<_> = (0..MOST_QUEUED).map(|_| server.waiting(1, Cancel::default())).collect();
    let refused = server.ask(1, Cancel::default()).now_or_never().unwrap();
    assert_eq!(refused.err().unwrap().code(), Code::Unavailable);
}

/// Does `work` for the token with this number.
fn by<T>(token: u64, work: impl FnOnce() -> T) -> T {
    Tenant::new(TenantId(token)).run(work)
}

/// Lets every waiter that has been woken act, and takes the reservation of the first that gets one.
fn next_granted(waits: &mut Vec<(u64, BoxFuture<'_, Result<Reservation>>)>) -> Option<(u64, Reservation)> {
    let mut polls = (0..waits.len()).cycle().take(3 * waits.len());
    let (at, granted) = polls.find_map(|at| Some((at, waits[at].1.as_mut().now_or_never()?)))?;
    Some((waits.remove(at).0, granted.unwrap()))
}

#[tokio::test]
async fn tokens_take_turns_however_many_requests_each_has_queued() {
    let server = Server::new();
    let first = by(1, || server.now(40));
    let queue_up = |token| (token, by(token, || server.waiting(40, Cancel::default())));
    let mut waits = Vec::from([1, 1, 1, 1, 2, 2, 3].map(queue_up));
    drop(first);
    let order: Vec<_> = std::iter::from_fn(|| Some(next_granted(&mut waits)?.0)).collect();
    assert_eq!(order, [1, 2, 3, 1, 2, 1, 1]);
}

#[tokio::test]
async fn a_flood_of_long_requests_leaves_memory_to_other_tokens() {
    let server = Server::new();
    let flood: Vec<_> = by(1, || std::iter::from_fn(|| server.now(2)).collect());
    assert_eq!(flood.len(), 27);
    let _waiting = by(1, || [2, 2, 30].map(|mib| server.waiting(mib, Cancel::default())));
    let small = by(2, || [server.now(2), server.now(2), server.now(2)]);
    assert!(small.iter().all(Option::is_some));
    drop(small);
    assert!(by(2, || server.ask(8, Cancel::default()).now_or_never()).is_some_and(|large| large.is_ok()));
}

#[tokio::test]
async fn a_token_cannot_fill_the_queue() {
    let server = Server::new();
    let _all = server.now(64).unwrap();
    let queue_up = |_| server.waiting(1, Cancel::default());
    let _flood: Vec<_> = by(1, || (0..MOST_QUEUED / 4 * 3).map(queue_up).collect());
    let refused = by(1, || server.ask(1, Cancel::default()).now_or_never()).unwrap();
    assert_eq!(refused.err().unwrap().code(), Code::Unavailable);
    let _other = by(2, || queue_up(0));
    assert_eq!(server.admission.queued(), MOST_QUEUED / 4 * 3 + 1);
}

#[tokio::test]
async fn new_work_does_not_wait_for_the_inputs_of_another_token_behind_it() {
    let server = Server::new();
    let first = by(3, || server.now(20)).unwrap();
    let new = by(1, || server.waiting(50, Cancel::default()));
    let memory = server.budget.for_request(0);
    let inputs = memory.charge(30 * MIB).unwrap();
    let never = Cancel::default();
    let mut begun = server.admission.reserve(&memory, 50 * MIB, Instant::now() + PATIENCE, &never).boxed();
    assert!(by(2, || begun.as_mut().now_or_never()).is_none());
    let mut waits = vec![(1, new), (2, begun)];
    drop(first);
    assert_eq!(next_granted(&mut waits).unwrap().0, 2);
    drop(inputs);
    assert_eq!(next_granted(&mut waits).unwrap().1.bytes(), 50 * MIB);
}
