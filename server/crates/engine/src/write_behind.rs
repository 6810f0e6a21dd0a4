//! Lets a value that the GPU saves stay there for a moment before it is copied to the host.
//!
//! The copy takes far longer than most kernels, and is wasted on an array that is soon replaced.
//! Nothing is at risk meanwhile: the host's memory is reserved, and if the device is lost, the request
//! is run again with the arrays that it loaded, on the reopened GPU or else on the CPU.
//!
//! Arithmetic on floats may give other bits in a second run, and a version must have one value. So such a
//! value waits only while nobody has seen it or anything computed from it: its first reader has it copied.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrayd_request::{Device, Request};
use arrayd_tensor::{Buffer, Cancel, Result, WeakBuffer};
use parking_lot::{Condvar, Mutex};

use crate::engine::{Attempt, Shared, Thread};
use crate::host::{Loads, RequestHost, Saving};
use crate::program::lower;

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
    /// Sees to it that `buffer`, the value of a request's save number `save`, reaches the host.
    pub fn add(
        shared: &Arc<Shared>,
        buffer: &Buffer,
        request: &Request,
        host: &RequestHost<'_>,
        save: usize,
    ) -> Result<()> {
        let Self { waiting, arrived } = &shared.write_behind;
        let has_room = || {
            let mut waiting = waiting.lock();
            waiting.retain(|(_, buffer)| buffer.upgrade().is_some_and(|buffer| buffer.resident().is_none()));
            let bytes: usize = waiting.iter().filter_map(|(_, buffer)| Some(buffer.upgrade()?.len())).sum();
            waiting.len() < MOST_WAITING && bytes <= shared.memory.available() / 4
        };
        let is_exact = host.placement.has_same_bits();
        let may_wait = host.is_repeatable && (is_exact || !host.placement.has_several_results());
        if buffer.resident().is_some() || buffer.len() < LEAST_BYTES || !may_wait || !has_room() {
            return buffer.fetch();
        }
        let (shared, request, loaded) = (shared.clone(), request.clone(), host.loaded.clone());
        buffer.secure(is_exact, move |out| {
            let mut on = |device| replay(&shared, &request, &loaded, save, device, out);
            on(Device::Gpu).or_else(|_| on(Device::Cpu))
        })?;
        waiting.lock().push_back((Instant::now() + DELAY, buffer.downgrade()));
        arrived.notify_one();
        Ok(())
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

/// It has no deadline: a value that was acknowledged is worth any time.
fn replay(
    shared: &Arc<Shared>,
    request: &Request,
    loaded: &Loads,
    save: usize,
    device: Device,
    out: &mut [u8],
) -> Result<()> {
    let (memory, cancel) = (shared.memory.for_request(0), Cancel::default());
    let attempt = Attempt { shared, request, memory: &memory, cancel: &cancel, thread: Thread::Blocking };
    let mut host = RequestHost::new(attempt, device, Saving::Replayed)?;
    host.loaded = loaded.clone();
    let _graph = lower(request, &mut host, &cancel, true)?;
    let value = host.placement.whole(&host.saves[save].value)?;
    value.buffer().fetch().map(|()| out.copy_from_slice(value.buffer()))
}
