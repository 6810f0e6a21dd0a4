//! Lets a value that the GPU saves stay there for a moment before it is copied to the host.
//!
//! The copy takes far longer than most kernels, and is wasted on an array that is soon replaced.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use arrayd_tensor::{Buffer, WeakBuffer};
use parking_lot::{Condvar, Mutex};

const DELAY: Duration = Duration::from_millis(250);

/// A smaller value is copied at once.
const LEAST_BYTES: usize = 1 << 20;

/// A waiting value keeps alive those that it was computed from, which may be waiting too. Beyond this
/// many, or a quarter of the free memory, a value is copied at once, which lets go of such a chain.
const MOST_WAITING: usize = 16;

#[derive(Default)]
pub(crate) struct WriteBehind {
    /// The values, each with the time for its copy.
    waiting: Mutex<VecDeque<(Instant, WeakBuffer)>>,
    arrived: Condvar,
}

impl WriteBehind {
    /// Whether `buffer` is on the GPU and may wait there, with `available` bytes of the budget free.
    pub fn has_room_for(&self, buffer: &Buffer, available: usize) -> bool {
        if buffer.resident().is_some() || buffer.len() < LEAST_BYTES {
            return false;
        }
        let mut waiting = self.waiting.lock();
        waiting.retain(|(_, buffer)| buffer.upgrade().is_some_and(|buffer| buffer.resident().is_none()));
        let bytes: usize = waiting.iter().filter_map(|(_, buffer)| Some(buffer.upgrade()?.len())).sum();
        waiting.len() < MOST_WAITING && bytes <= available / 4
    }

    /// Has `buffer` copied to the host in a moment, unless it is dropped first.
    pub fn add(&self, buffer: &Buffer) {
        self.waiting.lock().push_back((Instant::now() + DELAY, buffer.downgrade()));
        self.arrived.notify_one();
    }

    /// Copies each value when its time comes, for ever.
    pub fn run(&self) -> ! {
        loop {
            let mut waiting = self.waiting.lock();
            self.arrived.wait_while(&mut waiting, |waiting| waiting.is_empty());
            let next = waiting.pop_front_if(|(due, _)| *due <= Instant::now());
            drop(waiting);
            match next.map(|(_, buffer)| buffer.upgrade().map_or(Ok(()), |buffer| buffer.fetch())) {
                Some(Ok(())) => {}
                // Its next reader tries again.
                Some(Err(error)) => {
                    tracing::error!("an array could not be copied from the GPU: {:?}", error.message())
                }
                None => std::thread::sleep(DELAY / 10),
            }
        }
    }
}
