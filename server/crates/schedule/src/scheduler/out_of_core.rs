//! Steps that go through chunks, and the estimate of what they take.

use std::cmp::Reverse;

use arrayd_graph::{Region, Value, View};
use arrayd_memory::Memory;
use arrayd_tensor::Result;

use super::{Root, Scheduler, Sink, host_bytes};
use crate::buffers::Buffers;
use crate::chunk_set::ChunkSet;
use crate::device::Context;
use crate::out_of_core::{Decision, Part, Room, Task};
use crate::plan::Plan;
use crate::step::{Action, Limits, OutOfCore, Output, Reads, Schedule};

/// The most tasks that are looked at in one pass, spread evenly over it. The others are taken to be like them.
const SAMPLED_TASKS: usize = 64;

/// The same where tasks differ only in their offsets, and at the edges of the arrays.
const SAMPLED_ALIKE: usize = 2;

/// Goes down some of the branches of a step's cuts, as the executor will go down them all.
struct Survey<'a> {
    cx: Context<'a>,
    room: usize,
    limits: Limits,
    /// The regions that parts are written to, by the parts' output numbers.
    outputs: Vec<Region>,
    /// Whether the outputs' plans move evenly with their regions.
    is_regular: bool,
    /// The bytes of what is materialised between passes: at present, and at most.
    held: usize,
    most_held: usize,
    /// The most bytes of chunks that one task has.
    most_chunks: usize,
    /// The most memory that one task's own schedule takes.
    most_workspace: usize,
}

impl Scheduler<'_> {
    /// Materialises regions that read chunks, in one pass.
    pub(super) fn materialise_together(&mut self, regions: &[(Value, Region)]) -> Result<()> {
        let mut outputs = Vec::new();
        for (node, region) in regions {
            let plan = self.plan(node, region)?;
            outputs.push((self.output(&plan, None, true)?, plan));
        }
        self.add_out_of_core(outputs)
    }

    /// Adds the step that computes these outputs, each of which is the last stage of its plan.
    pub(super) fn add_out_of_core(&mut self, planned: Vec<(Output, Plan)>) -> Result<()> {
        self.can_economise = true;
        let (mut outputs, mut reads, mut sets) = (Vec::new(), Vec::new(), Vec::new());
        let is_regular = planned.iter().all(|(_, plan)| plan.is_regular());
        for (output, plan) in planned {
            reads.extend(self.buffers_read(&plan)?);
            sets.push(ChunkSet::of(plan.reads()));
            self.work = self.work.saturating_add(plan.total_work());
            outputs.push(output);
        }
        reads.sort_unstable();
        reads.dedup();
        let (all, spare) = (ChunkSet::union(&sets), self.spare(&reads, host_bytes(&outputs)));

        let room = spare.memory / self.economy;
        let mut survey = Survey {
            cx: self.cx.on_host(),
            room,
            limits: Limits { chunks_are_read: true, ..spare },
            outputs: outputs.iter().map(|output| output.region.clone()).collect(),
            is_regular,
            held: 0,
            most_held: 0,
            most_chunks: 0,
            most_workspace: 0,
        };
        let parts = outputs
            .iter()
            .enumerate()
            .map(|(number, output)| Part::whole(number, &output.node, &output.region));
        let chunks_read =
            survey.visit(Task::new(parts.collect()), all.bytes(), SAMPLED_TASKS, &self.buffers)?;

        // One task runs while the chunks of the next ones keep every reader busy.
        let task = survey.most_chunks.max(Room::new(room, spare.threads).window.min(all.bytes()));
        let wanted =
            task.saturating_mul(2).saturating_add(all.one_of_each().saturating_mul(2 * readers(&all)?));
        let read_ahead = wanted.min(room / 4).max(task).min(all.bytes());
        let held =
            reader_bytes(&all, read_ahead)?.saturating_add(survey.most_held).saturating_add(read_ahead);
        let limits = Limits {
            memory: spare.memory.saturating_sub(survey.most_held).saturating_sub(task),
            ..survey.limits
        };

        self.reads.add(chunks_read);
        outputs.iter().for_each(|output| self.declare(output));
        let pass = OutOfCore { outputs, room, read_ahead, reads: chunks_read, limits };
        self.push(Action::OutOfCore(pass), reads, held.saturating_add(survey.most_workspace));
        Ok(())
    }
}

/// The most I/O threads that read any of these chunks.
fn readers(all: &ChunkSet) -> Result<usize> {
    all.sources().try_fold(1, |most, (source, _)| source.threads().map(|threads| threads.count().max(most)))
}

/// The memory that it takes to read `all`, up to `read_ahead` bytes at a time, beyond the chunks themselves.
pub(super) fn reader_bytes(all: &ChunkSet, read_ahead: usize) -> Result<usize> {
    // Each reader holds a chunk's stored bytes while it decodes them, and so does the thread that waits for it.
    let at_once = (readers(all)? + 1)
        .min(read_ahead.div_ceil(all.one_of_each().max(1)) * all.sources().count())
        .min(all.count());
    let decoding = all.sources().map(|(source, _)| source.read_bytes()).max().unwrap_or(0);
    let retained = all.sources().map(|(source, count)| source.retained_bytes(count));
    Ok(retained.fold(decoding.saturating_mul(at_once), usize::saturating_add))
}

impl Survey<'_> {
    /// About what a task reads, whose chunks have at most `bytes`. It looks at up to `samples` of its tasks.
    fn visit(&mut self, task: Task, bytes: usize, samples: usize, buffers: &Buffers<'_>) -> Result<Reads> {
        let room = Room::new(self.room.saturating_sub(self.held), self.limits.threads);
        match task.decide(room, self.cx.planner(buffers))? {
            Decision::Run(task, chunks) => {
                self.most_chunks = self.most_chunks.max(chunks.bytes());
                self.sample(&task, chunks.bytes(), buffers)?;
                if !self.is_regular {
                    // A chunk that turns out to be in C order is read in place, which can change what is materialised.
                    let mut in_place = Buffers::over(buffers);
                    chunks.chunks().for_each(|(node, index)| in_place.insert_chunk(node, index, None));
                    self.sample(&task, chunks.bytes(), &in_place)?;
                }
                Ok(Reads { chunks: chunks.count() as f64, bytes: chunks.decoded_bytes() as f64 })
            }
            Decision::Split(mut halves) => {
                halves.sort_by_key(|&(_, bytes)| Reverse(bytes));
                let [(larger, larger_bytes), (smaller, smaller_bytes)] = halves;
                let both = larger_bytes.saturating_add(smaller_bytes).max(1);
                let shared = both.saturating_sub(bytes);
                let are_alike = self.is_regular && shared == 0 && larger.parts.len() == smaller.parts.len();
                let samples = if are_alike { samples.min(SAMPLED_ALIKE) } else { samples };
                let mut reads = self.visit(larger, larger_bytes, samples.div_ceil(2), buffers)?;
                if samples > 1 {
                    reads.add(self.visit(smaller, smaller_bytes, samples / 2, buffers)?);
                } else {
                    reads = reads.times(both as f64 / larger_bytes.max(1) as f64);
                }
                // A few chunks that both halves need are still in memory for the second.
                Ok(if shared <= self.room / 8 {
                    reads.times((both - shared) as f64 / both as f64)
                } else {
                    reads
                })
            }
            Decision::Materialise { first, mut along, after } => {
                let (mut with_first, count, held) =
                    (Buffers::of_intermediates(buffers), self.outputs.len(), self.held);
                for (node, region) in first {
                    along.parts.push(Part::whole(self.outputs.len(), &node, &region));
                    self.held += Memory::footprint(region.size() * node.dtype().size());
                    self.outputs.push(region.clone());
                    let id = with_first.new_id();
                    with_first.insert(id, &node, region, None);
                }
                self.most_held = self.most_held.max(self.held);
                let mut reads = self.visit(along, bytes, samples, buffers)?;
                reads.add(self.visit(after, bytes, samples, &with_first)?);
                self.outputs.truncate(count);
                self.held = held;
                Ok(reads)
            }
        }
    }

    /// Schedules each round of a task that holds `chunk_bytes`.
    fn sample(&mut self, task: &Task, chunk_bytes: usize, buffers: &Buffers<'_>) -> Result<()> {
        let mut rounds: Vec<_> = task.parts.iter().cloned().map(Part::rounds).collect();
        let limits = Limits {
            memory: self.limits.memory.saturating_sub(self.held).saturating_sub(chunk_bytes),
            ..self.limits
        };
        loop {
            let (mut roots, mut copies) = (Vec::new(), 0);
            for part in rounds.iter_mut().filter_map(Iterator::next) {
                let (node, region) = part.lowered();
                // A part that is not contiguous in its output is computed apart, and copied there.
                if !View::of(&part.target()).within(&self.outputs[part.output]).is_dense() {
                    copies += Memory::footprint(region.size() * node.dtype().size());
                }
                roots.push(Root { node, region, sink: Sink::Caller(roots.len()) });
            }
            if roots.is_empty() {
                return Ok(());
            }
            let peak = Schedule::of_part(self.cx, buffers, limits, &roots)?.peak;
            self.most_workspace = self.most_workspace.max(peak.saturating_add(copies));
        }
    }
}
