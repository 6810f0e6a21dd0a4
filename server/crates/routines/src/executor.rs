//! How a routine gets its threads, and learns that it should stop.

use arrayd_tensor::Result;
use parking_lot::Mutex;

/// The threads on which a routine runs.
pub trait Executor: Sync {
    /// How many it may use.
    fn threads(&self) -> usize;

    /// Called between blocks of work. An error ends the routine.
    fn checkpoint(&self) -> Result<()>;

    /// Calls `work` `count` times on those threads, with a checkpoint before each call, until one fails.
    fn for_each(&self, count: usize, work: &(dyn Fn() -> Result<()> + Sync)) -> Result<()>;
}

/// The calling thread alone, which never stops.
pub struct Alone;

impl Executor for Alone {
    fn threads(&self) -> usize {
        1
    }

    fn checkpoint(&self) -> Result<()> {
        Ok(())
    }

    fn for_each(&self, count: usize, work: &(dyn Fn() -> Result<()> + Sync)) -> Result<()> {
        (0..count).try_for_each(|_| work())
    }
}

/// Runs `each` on every one of `blocks`, on up to `threads` threads.
pub(crate) fn for_each_block<T>(
    executor: &dyn Executor,
    threads: usize,
    mut blocks: impl ExactSizeIterator<Item = T> + Send,
    each: impl Fn(T) -> Result<()> + Sync,
) -> Result<()> {
    if threads == 1 {
        return blocks.try_for_each(|block| executor.checkpoint().and_then(|()| each(block)));
    }
    // A block takes a millisecond or so, and the lock is held only to fetch it.
    let count = blocks.len();
    let blocks = Mutex::new(blocks);
    let next = || blocks.lock().next();
    executor.for_each(count, &|| next().map_or(Ok(()), &each))
}
