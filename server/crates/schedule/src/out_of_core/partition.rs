//! Cuts a task until its chunks fit a window, by the cut that reads the fewest chunks twice.

use std::cmp::Reverse;

use arrayd_graph::{Region, Value};
use arrayd_tensor::{ByteCount, Error, Result, error};

use super::part::Part;
use crate::chunk_set::ChunkSet;
use crate::cost::{MOST_PASSES, RESIDENT_WINDOW_PER_THREAD, WINDOW_PER_THREAD, WINDOWS};
use crate::frontier::{Frontier, computed_from_totals};
use crate::plan::{Kernel, Plan, Stage};
use crate::planner::Planner;

/// More parts than this are not cut together, since each cut plans them all.
const MOST_CUT_TOGETHER: usize = 32;

/// So few chunks gain nothing from being taken apart.
const FEW_CHUNKS: usize = 4;

/// The memory by which tasks are cut.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    free: usize,
    /// The bytes of the chunks that one task should hold.
    pub(crate) window: usize,
    /// The same if they are resident, and no tile needs many of them.
    resident_window: usize,
}

impl Room {
    /// The room of a step with `free` bytes and this many threads.
    pub fn new(free: usize, threads: usize) -> Self {
        let [window, resident_window] =
            [WINDOW_PER_THREAD, RESIDENT_WINDOW_PER_THREAD].map(|each| (free / WINDOWS).min(each * threads));
        Self { free, window, resident_window }
    }
}

/// Parts of different outputs, which are computed while the same chunks are in memory.
#[derive(Debug)]
pub struct Task {
    /// The parts.
    pub parts: Vec<Part>,
    /// Whether a task that does not follow at once needs some of its chunks too, so that they are worth caching.
    pub shares_chunks: bool,
    /// The times that its chunks are read, because of the cuts that were made for want of memory.
    passes: f64,
}

/// What to do with a task.
#[derive(Debug)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Decision {
    /// Read these chunks, and compute it.
    Run(Task, ChunkSet),
    /// Do one task and then the other. Each comes with the bytes of its chunks.
    Split([(Task, usize); 2]),
    /// Materialise the regions in `first`, in the same pass as the task `along`, which does not need them. Keep them
    /// until the task `after` is done.
    Materialise { first: Vec<(Value, Region)>, along: Task, after: Task },
}

/// Two lists of parts, with the bytes of each one's chunks.
struct Cut {
    parts: [Vec<Part>; 2],
    bytes: [usize; 2],
}

impl Cut {
    fn total(&self) -> usize {
        self.bytes[0].saturating_add(self.bytes[1])
    }
}

impl Task {
    /// A task that nothing has been cut from.
    pub fn new(parts: Vec<Part>) -> Self {
        Self { parts, shares_chunks: false, passes: 1.0 }
    }

    /// The chunks that it reads.
    pub fn chunks(&self, planner: Planner<'_>) -> Result<ChunkSet> {
        Ok(ChunkSet::union(&self.parts.iter().map(|part| part.chunks(planner)).collect::<Result<Vec<_>>>()?))
    }

    /// The best thing to do with it, or `too_large` if it cannot be done in this room.
    pub fn decide(self, room: Room, planner: Planner<'_>) -> Result<Decision> {
        planner.cancel.check()?;
        let each = self.parts.iter().map(|part| part.chunks(planner)).collect::<Result<Vec<_>>>()?;
        let chunks = ChunkSet::union(&each);
        let (bytes, count) = (chunks.bytes(), chunks.count());
        let may_be_long = || {
            self.parts.iter().all(|part| part.follows_chunks(count))
                && chunks.sources().all(|(source, _)| source.is_resident())
        };
        if bytes <= room.window || count == 1 || (bytes <= room.resident_window && may_be_long()) {
            return Ok(Decision::Run(self, chunks));
        }

        // The best cut reads no chunk twice.
        let mut cuts = Vec::new();
        let clean = self.cuts(&each, planner).find_map(|cut| match cut {
            Ok(cut) if cut.total() > bytes => {
                cuts.push(cut);
                None
            }
            clean => Some(clean),
        });
        if let Some(cut) = clean {
            return Ok(self.split(cut?, false, 1.0));
        }
        // Halves that meet within one chunk follow one another, so that it is still in memory for the second.
        let is_smaller = |cut: &Cut| cut.bytes.iter().all(|&half| half < bytes);
        let meets = |cut: &Cut| cut.total() - bytes <= chunks.one_of_each();
        if let Some(at) = cuts.iter().position(|cut| meets(cut) && is_smaller(cut)) {
            return Ok(self.split(cuts.swap_remove(at), false, 1.0));
        }
        if bytes <= (2 * chunks.one_of_each()).min(room.free / 2) {
            return Ok(Decision::Run(self, chunks));
        }
        // Without the mean of `x - x.mean()`, the rest may have a clean cut.
        if let Some(decision) = self.materialise_first(room.free / 4, room.window, true, planner)? {
            return Ok(decision);
        }
        // Chunks that both halves need cost little if they are few, or a small share. Halves that are mostly halo would
        // repeat their work, though.
        let few = room.window.min(bytes / 3).max(bytes / count * 2);
        let is_fair = |cut: &Cut| cut.total() - bytes <= few.max(bytes / 4) && is_smaller(cut);
        cuts.sort_by_key(|cut| (!is_fair(cut), cut.total(), cut.bytes[0].max(cut.bytes[1])));
        let mut best = cuts.into_iter().next();
        if let Some(cut) = best.take_if(|cut| is_fair(cut)) {
            let shares_chunks = cut.total() - bytes > bytes / count * 2;
            return Ok(self.split(cut, shares_chunks, 1.0));
        }

        // Every cut reads much twice, so one is made only if the chunks do not fit.
        let fits = bytes <= room.free / 4 * 3;
        if bytes <= room.free / 4 || (fits && count <= FEW_CHUNKS) {
            return Ok(Decision::Run(self, chunks));
        }
        if self.parts.len() > 1 {
            return Ok(self.split(self.apart(&each), true, 1.0));
        }
        if let Some(decision) = self.materialise_first(room.free / 2, 0, false, planner)? {
            return Ok(decision);
        }
        let passes = best.as_ref().map_or(f64::INFINITY, |cut| cut.total() as f64 / bytes as f64);
        match best {
            _ if fits => Ok(Decision::Run(self, chunks)),
            Some(cut) if self.passes * passes <= MOST_PASSES => Ok(self.split(cut, true, passes)),
            _ => Err(refusal(&self.parts[0].plan(planner)?, room.free / 4 * 3)),
        }
    }

    fn split(
        &self,
        Cut { parts: [first, second], bytes }: Cut,
        shares_chunks: bool,
        passes: f64,
    ) -> Decision {
        let task = |parts| Self {
            parts,
            shares_chunks: self.shares_chunks || shares_chunks,
            passes: self.passes * passes,
        };
        Decision::Split([(task(first), bytes[0]), (task(second), bytes[1])])
    }

    /// The ways to halve the task, given the chunks of `each` part.
    fn cuts(&self, each: &[ChunkSet], planner: Planner<'_>) -> impl Iterator<Item = Result<Cut>> {
        let largest = (0..each.len()).min_by_key(|&at| Reverse(each[at].bytes()));
        let together =
            largest.filter(|_| each.len() <= MOST_CUT_TOGETHER).into_iter().flat_map(move |largest| {
                self.parts[largest].halves().map(move |halves| self.cut_like(largest, halves, each, planner))
            });
        (each.len() > 1).then(|| Ok(self.apart(each))).into_iter().chain(together)
    }

    /// Half of the parts on each side.
    fn apart(&self, each: &[ChunkSet]) -> Cut {
        let halves = [0..each.len() / 2, each.len() / 2..each.len()];
        Cut {
            bytes: halves.clone().map(|half| ChunkSet::union(&each[half]).bytes()),
            parts: halves.map(|half| self.parts[half].to_vec()),
        }
    }

    /// The `halves` of the part at index `cut`, with each other part halved or placed so as to add the fewest chunks.
    fn cut_like(
        &self,
        cut: usize,
        halves: [Part; 2],
        each: &[ChunkSet],
        planner: Planner<'_>,
    ) -> Result<Cut> {
        let mut chunks = [halves[0].chunks(planner)?, halves[1].chunks(planner)?];
        let mut parts = halves.map(|half| vec![half]);
        for (at, part) in self.parts.iter().enumerate().filter(|(at, _)| *at != cut) {
            let whole = Some((part.clone(), each[at].clone()));
            let mut ways = vec![[whole.clone(), None], [None, whole]];
            for [first, second] in part.halves() {
                let (before, after) = (first.chunks(planner)?, second.chunks(planner)?);
                ways.push([Some((first, before)), Some((second, after))]);
            }
            let bytes = |side: usize, added: &Option<(Part, ChunkSet)>| {
                ChunkSet::union(added.iter().map(|(_, more)| more).chain([&chunks[side]])).bytes()
            };
            let best = ways.into_iter().min_by_key(|way| bytes(0, &way[0]).saturating_add(bytes(1, &way[1])));
            for (side, added) in best.into_iter().flatten().enumerate() {
                let Some((part, more)) = added else { continue };
                chunks[side] = ChunkSet::union([&chunks[side], &more]);
                parts[side].push(part);
            }
        }
        Ok(Cut { parts, bytes: chunks.each_ref().map(ChunkSet::bytes) })
    }

    /// Puts off the parts that are made from stages which fit the `room`, if there are any.
    fn materialise_first(
        &self,
        mut room: usize,
        small: usize,
        only_reducing: bool,
        planner: Planner<'_>,
    ) -> Result<Option<Decision>> {
        let mut first = Vec::<(Value, Region)>::new();
        let plans = self.parts.iter().map(|part| part.plan(planner)).collect::<Result<Vec<_>>>()?;
        for (part, plan) in self.parts.iter().zip(&plans) {
            let frontier = Frontier::new(plan);
            let is_chosen = |stage: &Stage| {
                first
                    .iter()
                    .any(|(node, region)| node.id() == stage.node.id() && region.covers(&stage.region))
            };
            let wanted = |at| !only_reducing || frontier.is_reducing(at);
            let chosen = frontier.choose(part.is(plan.last()), small, &mut room, is_chosen, wanted);
            first.extend(chosen.into_iter().map(|stage| (stage.node.clone(), stage.region.clone())));
        }
        // One that is computed from the totals in another would need those again, in a pass of its own.
        let later: Vec<usize> = plans.iter().flat_map(|plan| computed_from_totals(plan, &first)).collect();
        first.retain(|(node, _)| !later.contains(&node.id()));
        let (mut along, mut after) = (Vec::new(), Vec::new());
        for (part, plan) in self.parts.iter().zip(&plans) {
            let waits =
                plan.stages.iter().any(|stage| first.iter().any(|(node, _)| node.id() == stage.node.id()));
            if waits { &mut after } else { &mut along }.push(part.clone());
        }
        let task = |parts| Self { parts, ..*self };
        Ok((!first.is_empty()).then(|| Decision::Materialise {
            first,
            along: task(along),
            after: task(after),
        }))
    }
}

/// Says why a plan cannot be computed a part at a time in `room`.
pub(crate) fn refusal(plan: &Plan, room: usize) -> Error {
    let reason = plan.stages.iter().rev().filter(|stage| stage.node.reads_chunks()).find_map(|stage| {
        let is_large = || stage.operands[0].layout.size() > room / 64;
        match &stage.kernel {
            Kernel::Routine { routine, .. } => {
                Some(format!("a {} needs its lines or matrices whole", routine.name()))
            }
            Kernel::Scan { .. } => Some("a running total needs its lines whole".into()),
            Kernel::MatMul => Some("a matrix product needs its rows and columns whole".into()),
            Kernel::Scatter { .. } => is_large().then(|| "a write by index needs its target whole".into()),
            Kernel::Gather { .. } | Kernel::Search { .. } => {
                is_large().then(|| "a look-up needs its table whole".into())
            }
            Kernel::Moving(_) => Some("a moving window needs all of its rows".into()),
            Kernel::Assemble(_)
            | Kernel::Group { .. }
            | Kernel::Read
            | Kernel::Iota { .. }
            | Kernel::Window(_)
            | Kernel::Fused(_)
            | Kernel::Reduce { .. }
            | Kernel::Band { .. }
            | Kernel::WindowedGather { .. }
            | Kernel::CarriedScan { .. }
            | Kernel::Pack
            | Kernel::Omit { .. }
            | Kernel::Compress { .. }
            | Kernel::Nonzero { .. } => None,
        }
    });
    let reason =
        reason.unwrap_or_else(|| "its elements are needed in an order that runs across the chunks".into());
    let chunks = ChunkSet::of(plan.reads());
    let name = chunks.arrays().max_by_key(|(_, count)| *count).and_then(|(node, _)| node.chunked());
    error!(
        TooLarge,
        "array {:?} cannot be streamed through this program, since {reason}: that takes {} of chunks at once, \
         and there is room for {} (--memory)",
        name.map_or("", |(_, name)| name),
        ByteCount(chunks.bytes()),
        ByteCount(room)
    )
}
