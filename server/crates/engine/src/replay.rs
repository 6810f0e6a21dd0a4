//! Makes a save that is still on the GPU safe, by keeping what it takes to compute it again.
//!
//! The host's memory is set aside at once. If the device is lost before the value has been copied, the request is run
//! again with the arrays that it loaded, on the reopened GPU or else on the CPU.
//!
//! Arithmetic on floats may give other bits in a second run, and a version must have one value. So such a value waits
//! only while nobody has seen it or anything computed from it: its first reader has it copied.

use std::sync::{Arc, OnceLock};

use arrayd_request::{Device, Request};
use arrayd_schedule::{Root, Sink};
use arrayd_store::Caller;
use arrayd_tensor::{Buffer, Cancel, Result};

use crate::attempt::{Allowance, Attempt};
use crate::placement::Placement;
use crate::program::lower;
use crate::shared::Shared;
use crate::storage::{Loads, RequestStorage, Saving};

/// Sees to it that `buffer`, the value of a request's save number `save`, reaches the host: now, or a moment later if
/// it can be computed again. `is_only_result` says that the request saves and returns nothing else.
pub(crate) fn bring_to_host(
    Attempt { shared, request, memory, .. }: Attempt<'_>,
    (placement, storage): (&Placement, &RequestStorage<'_>),
    (save, is_only_result): (usize, bool),
    buffer: &Buffer,
) -> Result<()> {
    let is_repeatable = placement.is_repeatable && storage.is_repeatable;
    let may_wait =
        placement.device() == Device::Gpu && is_repeatable && (placement.has_same_bits || is_only_result);
    if !may_wait || !shared.write_behind.has_room_for(buffer, shared.memory.available()) {
        return buffer.fetch_for(memory);
    }
    let (server, request, loaded) = (shared.clone(), request.clone(), storage.loaded.clone());
    buffer.secure(placement.has_same_bits, move |out| {
        let mut on = |device| replay(&server, &request, &loaded, save, device, out);
        on(Device::Gpu).or_else(|_| on(Device::Cpu))
    })?;
    shared.write_behind.add(buffer);
    Ok(())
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
    let (memory, cancel) = (&shared.memory.for_request(0), &Cancel::default());
    let attempt = Attempt {
        shared,
        request,
        memory,
        cancel,
        allowance: &Arc::new(Allowance::Unlimited),
        compiled: &OnceLock::new(),
        published: None,
    };
    let mut placement = Placement::new(attempt, device)?;
    let mut storage = RequestStorage::new(attempt, &Caller::default(), Saving::Replayed);
    storage.loaded = loaded.clone();
    let _graph = lower(attempt, &mut placement, &mut storage, true)?;
    let value = &storage.saves[save].value;
    placement.executor.start(&[Root::whole(value, Sink::Whole)])?;
    let value = placement.executor.next_whole(value)?;
    value.buffer().fetch().map(|()| out.copy_from_slice(value.buffer()))
}
