use std::sync::Barrier;
use std::sync::mpsc::channel;
use std::thread;

use arrayd_fair::{Tenant, TenantId};
use arrayd_tensor::{Code, bail};

use super::*;

/// More indices than any test could run.
const ENDLESS: usize = 1 << 60;

fn pool(threads: usize) -> Pool {
    Pool::new(threads, Level::best()).unwrap()
}

/// Counts the values that exist at once, and the most that ever did.
#[derive(Default)]
struct Gauge {
    now: AtomicUsize,
    most: AtomicUsize,
}

struct Counted<'a>(&'a Gauge);

impl Gauge {
    fn count(&self) -> Counted<'_> {
        self.most.fetch_max(self.now.fetch_add(1, Relaxed) + 1, Relaxed);
        Counted(self)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.now.fetch_sub(1, Relaxed);
    }
}

#[test]
fn each_index_runs_once_and_each_thread_sees_them_rise() {
    let pool = pool(4);
    for count in [0, 1, 2, 5, 10_000] {
        let runs: Vec<_> = (0..count).map(|_| AtomicUsize::new(0)).collect();
        let work = |last: &mut Option<usize>, index: usize| {
            assert!(last.replace(index) < Some(index) && pool.is_worker());
            runs[index].fetch_add(1, Relaxed);
            Ok(())
        };
        pool.for_each(count, 4, &Cancel::default(), || Ok(None), work).unwrap();
        assert!(runs.iter().all(|runs| runs.load(Relaxed) == 1) && !pool.is_worker());
    }
}

#[test]
fn a_lone_loop_gets_all_its_threads_and_the_caller_is_one() {
    let pool = pool(8);
    for threads in [1, 3, 8] {
        let all_inside = Barrier::new(threads);
        let states = Gauge::default();
        let ids = Mutex::new(Vec::new());
        let work = |_: &mut Counted<'_>, index: usize| {
            if index < threads {
                ids.lock().push(thread::current().id());
                all_inside.wait();
            }
            Ok(())
        };
        pool.for_each(1000, threads, &Cancel::default(), || Ok(states.count()), work).unwrap();
        assert_eq!((states.most.load(Relaxed), states.now.load(Relaxed)), (threads, 0));
        assert!(ids.lock().contains(&thread::current().id()));
    }
}

#[test]
fn an_error_or_a_panic_ends_an_endless_loop_and_frees_its_slots() {
    let pool = pool(3);
    let cancel = Cancel::default();
    let fail = |(): &mut (), index| if index == 100 { bail!(Conflict, "no") } else { Ok(()) };
    assert_eq!(pool.for_each(ENDLESS, 3, &cancel, || Ok(()), fail).unwrap_err().code(), Code::Conflict);
    let no_state = || -> Result<()> { bail!(TooLarge, "no") };
    assert_eq!(pool.for_each(ENDLESS, 3, &cancel, no_state, fail).unwrap_err().code(), Code::TooLarge);
    let panic = |(): &mut (), index| if index == 100 { resume_unwind(Box::new(7)) } else { Ok(()) };
    let payload = catch_unwind(AssertUnwindSafe(|| pool.for_each(ENDLESS, 3, &cancel, || Ok(()), panic)));
    assert_eq!(payload.unwrap_err().downcast_ref(), Some(&7));

    let all_inside = Barrier::new(3);
    let meet = |(): &mut (), _| {
        all_inside.wait();
        Ok(())
    };
    pool.for_each(3, 3, &cancel, || Ok(()), meet).unwrap();
}

#[test]
fn a_loop_returns_although_its_helpers_never_get_a_slot() {
    let pool = &pool(2);
    let (has_slot, taken) = channel();
    let (release, released) = channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || pool.install(&Cancel::default(), || Ok((has_slot.send(()), released.recv()))));
        taken.recv().unwrap();
        pool.for_each(10, 2, &Cancel::default(), || Ok(()), |(), _| Ok(())).unwrap();
        drop(release);
    });
}

#[test]
fn a_cancelled_caller_leaves_the_queue() {
    let pool = pool(1);
    let never = Cancel::default();
    let wait_in_vain = || {
        let soon = || Cancel::after(Instant::now(), TURN);
        let looped = pool.for_each(ENDLESS, 1, &soon(), || Ok(()), |(), _| unreachable!());
        let installed: Result<()> = pool.install(&soon(), || unreachable!());
        [looped, installed].map(|result| result.unwrap_err().code())
    };
    let codes = pool.install(&never, || Ok(thread::scope(|scope| scope.spawn(wait_in_vain).join().unwrap())));
    assert_eq!(codes.unwrap(), [Code::DeadlineExceeded; 2]);
    pool.install(&never, || Ok(())).unwrap();
}

#[test]
fn a_tenant_gets_its_slot_before_the_rest_of_an_earlier_flood() {
    let (pool, never, served) = (&pool(1), &Cancel::default(), &Mutex::new(Vec::new()));
    thread::scope(|scope| {
        let queue_up = || {
            for (earlier, tenant) in [1, 1, 1, 1, 2, 2].into_iter().enumerate() {
                let stage = move || {
                    served.lock().push(tenant);
                    Ok(())
                };
                scope.spawn(move || Tenant::new(TenantId(tenant)).run(|| pool.install(never, stage)));
                while pool.slots.claims() == earlier {
                    thread::yield_now();
                }
            }
            Ok(())
        };
        pool.install(never, queue_up).unwrap();
    });
    assert_eq!(*served.lock(), [1, 2, 1, 2, 1, 1]);
}

#[test]
fn endless_nested_loops_take_turns_within_the_size_of_the_pool() {
    const CALLERS: usize = 5;
    let pool = pool(2);
    let cancel = Cancel::default();
    let computing = Gauge::default();
    let progress: [AtomicUsize; CALLERS] = Default::default();
    let run = |caller: usize| {
        let states = Gauge::default();
        let inner = |(): &mut (), _| {
            let _computing = computing.count();
            progress[caller].fetch_add(1, Relaxed);
            if progress.iter().all(|done| done.load(Relaxed) > 1000) {
                cancel.stop();
            }
            Ok(())
        };
        let inner_count = if caller.is_multiple_of(2) { ENDLESS } else { 10 };
        let outer = |_: &mut Counted<'_>, _| pool.for_each(inner_count, 2, &cancel, || Ok(()), inner);
        let error = pool.for_each(ENDLESS, 2, &cancel, || Ok(states.count()), outer).unwrap_err();
        assert_eq!(error.code(), Code::Unavailable);
        assert!(states.most.load(Relaxed) <= 2);
    };
    thread::scope(|scope| (0..CALLERS).for_each(|caller| drop(scope.spawn(move || run(caller)))));
    assert!(computing.most.load(Relaxed) <= 2);
}
