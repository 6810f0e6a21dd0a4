//! Opens many things at once.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrayd_tensor::{Result, error};

/// How many things are opened at once on S3, where that mostly waits, and at most in a folder.
pub const REMOTE: usize = 16;
const LOCAL: usize = 4;

/// Fewer things than this in a folder are not worth a thread.
const LOCAL_SHARE: usize = 8;

/// The result of `work` for each of `items`, in order, or the first error.
pub fn map<T: Sync, R: Send>(
    items: &[T],
    is_remote: bool,
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let threads = if is_remote { REMOTE.min(items.len()) } else { LOCAL.min(items.len() / LOCAL_SHARE) };
    let next = AtomicUsize::new(0);
    let run = || {
        let mut done = Vec::new();
        while let at = next.fetch_add(1, Relaxed)
            && let Some(item) = items.get(at)
        {
            done.push((at, work(item).inspect_err(|_| next.store(items.len(), Relaxed))));
        }
        done
    };
    let mut done = std::thread::scope(|scope| {
        // A thread that cannot be started leaves its share to the others.
        let others: Vec<_> =
            (1..threads).filter_map(|_| std::thread::Builder::new().spawn_scoped(scope, run).ok()).collect();
        let mut done = run();
        for thread in others {
            done.extend(thread.join().map_err(|_| error!(Internal, "opening a file failed unexpectedly"))?);
        }
        Ok(done)
    })?;
    done.sort_unstable_by_key(|(at, _)| *at);
    done.into_iter().map(|(_, result)| result).collect()
}
