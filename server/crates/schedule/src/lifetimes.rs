//! Frees each buffer after its last use, and adds up the memory that is held at each step.

use arrayd_memory::Memory;
use arrayd_tensor::BLOCK_UNIT;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::buffers::{BufferId, Buffers};
use crate::cost::batches_in_flight;
use crate::plan::Place;
use crate::step::{Action, Delivery, Job, Method, Output, Slab, Step, Target};

fn outputs(action: &Action) -> Vec<&Output> {
    match action {
        Action::Compute(jobs) => jobs.iter().map(|job| &job.output).collect(),
        Action::OutOfCore(pass) => pass.outputs.iter().collect(),
        Action::Deliver(_) => Vec::new(),
    }
}

/// Fills in each step's `frees` with the buffers that `may_free` allows. A write goes in place if it is the last use
/// of the old value, and the caller has not been handed that.
pub(crate) fn assign(steps: &mut [Step], buffers: &Buffers<'_>, may_free: impl Fn(BufferId) -> bool) {
    let mut later = FxHashSet::default();
    let mut computes_later = false;
    for step in steps.iter_mut().rev() {
        let written = outputs(&step.action).into_iter().filter_map(|output| output.target.buffer());
        let used = step.reads.iter().copied().chain(written);
        step.frees = used.filter(|&id| may_free(id) && later.insert(id)).collect();
        step.frees.sort_unstable();
        // A slice that is still being sent would keep all of a large buffer alive beside the next step's.
        if let Action::Deliver(Delivery::Bytes { place: Place::Buffer(id), batch, copies, .. }) =
            &mut step.action
        {
            *copies |= computes_later && buffers.len_of(*id) > *batch;
        }
        computes_later |=
            !matches!(step.action, Action::Deliver(Delivery::Whole { .. } | Delivery::Bytes { .. }));
    }

    let mut handed_out = FxHashSet::default();
    for step in steps {
        match &mut step.action {
            Action::Deliver(Delivery::Whole { place: Place::Buffer(id) })
            | Action::Deliver(Delivery::Bytes { place: Place::Buffer(id), copies: false, .. }) => {
                _ = handed_out.insert(*id)
            }
            Action::Compute(jobs) => {
                if let [Job { method: Method::Overwrite { base, in_place, .. }, .. }] = &mut jobs[..] {
                    *in_place = step.frees.contains(base) && !handed_out.contains(base);
                }
            }
            Action::OutOfCore(_) | Action::Deliver(_) => {}
        }
    }
}

/// The most that the steps hold at once, beyond what is held before them. `existing` gives the bytes of the host's
/// memory that a buffer from before has.
pub(crate) fn peak(steps: &[Step], existing: impl Fn(BufferId) -> usize) -> usize {
    let mut sizes = FxHashMap::<BufferId, usize>::default();
    let (mut held, mut peak) = (0i128, 0i128);
    // The batches of a reply that may still be on their way to the client.
    let mut in_flight = 0;
    // The last step that reads each source which has to be fetched. It is held from the first such step until then.
    let last_fetches: FxHashMap<usize, usize> = steps
        .iter()
        .enumerate()
        .flat_map(|(at, step)| step.fetches.iter().map(move |source| (source.id(), at)))
        .collect();
    let mut fetched = FxHashSet::default();
    for (at, step) in steps.iter().enumerate() {
        for source in step.fetches.iter().filter(|source| fetched.insert(source.id())) {
            held += Memory::footprint(source.len()) as i128;
        }
        for output in outputs(&step.action) {
            if let Target::Host(id) = output.target {
                sizes.insert(id, Memory::footprint(output.bytes()));
                held += sizes[&id] as i128;
            }
        }
        let size = |id: BufferId| sizes.get(&id).copied().unwrap_or_else(|| existing(id));
        let sending = |bytes: usize, batch: usize| {
            let most = batches_in_flight(batch) * Memory::footprint(batch);
            Memory::footprint(bytes).saturating_add(in_flight).min(most.max(in_flight))
        };
        let mut in_flight_after = in_flight;
        match &step.action {
            Action::Compute(jobs) => {
                if let [Job { method: Method::Overwrite { base, in_place: true, .. }, .. }] = &jobs[..] {
                    held -= size(*base) as i128;
                    sizes.insert(*base, 0);
                }
            }
            // The caller keeps it, so freeing it gains nothing.
            Action::Deliver(Delivery::Whole { place: Place::Buffer(id) }) => _ = sizes.insert(*id, 0),
            Action::Deliver(Delivery::Bytes { place, bytes, batch, copies }) => {
                if *copies {
                    in_flight = sending(bytes.len(), *batch);
                    in_flight_after = in_flight;
                } else if let Place::Buffer(id) = place {
                    in_flight_after = sending(size(*id), *batch);
                }
            }
            Action::Deliver(Delivery::Slabs {
                node,
                slab: Slab::Runs { first, elements, batch, copies },
                ..
            }) => {
                let (bytes, slab) =
                    (node.bytes() - first * node.dtype().size(), elements * node.dtype().size());
                // Each slab in flight is its own allocation, which is rounded up to a multiple of `BLOCK_UNIT`.
                let rounding = if bytes > slab { batches_in_flight(slab) * BLOCK_UNIT } else { 0 };
                let bytes = bytes.saturating_add(rounding);
                let (during, after) = match copies {
                    true => (sending(bytes, *batch), sending(bytes, *batch)),
                    // The slab that is being computed is in the step's workspace.
                    false => (
                        sending(bytes, slab).saturating_sub(Memory::footprint(slab.min(bytes))),
                        sending(bytes, slab),
                    ),
                };
                in_flight = during.max(in_flight);
                in_flight_after = after;
            }
            Action::OutOfCore(_) | Action::Deliver(Delivery::Whole { .. } | Delivery::Slabs { .. }) => {}
        }
        peak = peak.max(held + step.workspace as i128 + in_flight as i128);
        in_flight = in_flight_after;
        for source in step.fetches.iter().filter(|source| last_fetches[&source.id()] == at) {
            held -= Memory::footprint(source.len()) as i128;
            if matches!(step.action, Action::Deliver(_)) {
                // Its last slices may outlive the step.
                in_flight = in_flight.max(Memory::footprint(source.len()));
            }
        }
        for id in &step.frees {
            held -= sizes.remove(id).unwrap_or_else(|| existing(*id)) as i128;
        }
    }
    usize::try_from(peak).unwrap_or(usize::MAX)
}
