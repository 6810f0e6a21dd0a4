//! Steps that go through chunks, and the estimate of what they take.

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

/// The number of tasks that are looked at in each pass. The rest are taken to be like them.
const SAMPLED_TASKS: usize = 3;

/// Where cuts share many chunks, as in `m + m.T`, the tasks are not alike. Up to this many branches are then looked at.
const SAMPLED_BRANCHES: usize = 32;

/// Goes down the first few branches of a step's cuts, as the executor will go down them all.
struct Survey<'a> {
    cx: Context<'a>,
    room: usize,
    limits: Limits,
    /// The regions that parts are written to, by the parts' output numbers.
    outputs: Vec<Region>,
    /// The tasks that may still be looked at.
    fuel: usize,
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
            fuel: SAMPLED_TASKS,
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
            survey.visit(Task::new(parts.collect()), all.bytes(), SAMPLED_BRANCHES, &self.buffers)?;

        // One task runs while the chunks of the next ones keep every reader busy.
        let sources = || all.arrays().filter_map(|(node, count)| Some((node.chunked()?.0, count)));
        let readers = sources()
            .try_fold(1, |most, (source, _)| source.threads().map(|threads| threads.count().max(most)))?;
        let task = survey.most_chunks.max(Room::new(room, spare.threads).window.min(all.bytes()));
        let wanted = task.saturating_mul(2).saturating_add(all.one_of_each().saturating_mul(2 * readers));
        let read_ahead = wanted.min(room / 4).max(task).min(all.bytes());
        // Each reader holds a chunk's stored bytes while it decodes them, and so does the thread that waits for it.
        let at_once = (readers + 1)
            .min(read_ahead.div_ceil(all.one_of_each().max(1)) * sources().count())
            .min(all.count());
        let decoding =
            sources().map(|(source, _)| source.read_bytes()).max().unwrap_or(0).saturating_mul(at_once);
        let retained = sources().map(|(source, count)| source.retained_bytes(count));
        let held = retained.chain([survey.most_held, read_ahead, decoding]).fold(0, usize::saturating_add);
        let limits = Limits {
            memory: spare.memory.saturating_sub(survey.most_held).saturating_sub(task),
            ..survey.limits
        };

        self.reads.add(chunks_read, 1.0);
        outputs.iter().for_each(|output| self.declare(output));
        let pass = OutOfCore { outputs, room, read_ahead, reads: chunks_read, limits };
        self.push(Action::OutOfCore(pass), reads, held.saturating_add(survey.most_workspace));
        Ok(())
    }
}

impl Survey<'_> {
    /// About what a task reads, whose chunks have at most `bytes`. It may look at this many `branches`.
    fn visit(&mut self, task: Task, bytes: usize, branches: usize, buffers: &Buffers<'_>) -> Result<Reads> {
        let room = Room::new(self.room.saturating_sub(self.held), self.limits.threads);
        match task.decide(room, self.cx.planner(buffers))? {
            Decision::Run(task, chunks) => {
                self.fuel = self.fuel.saturating_sub(1);
                self.most_chunks = self.most_chunks.max(chunks.bytes());
                self.sample(task, chunks.bytes(), buffers)?;
                Ok(Reads { chunks: chunks.count() as f64, bytes: chunks.decoded_bytes() as f64 })
            }
            Decision::Split([(first, first_bytes), (second, second_bytes)]) => {
                let is_uneven = branches > 1
                    && first_bytes.saturating_add(second_bytes) > bytes.saturating_add(bytes / 8);
                let branches = if is_uneven { branches / 2 } else { branches };
                let mut reads = self.visit(first, first_bytes, branches, buffers)?;
                if is_uneven || self.fuel > 0 || first_bytes < second_bytes / 4 {
                    reads.add(self.visit(second, second_bytes, branches, buffers)?, 1.0);
                } else {
                    reads.add(reads, second_bytes as f64 / first_bytes.max(1) as f64);
                }
                let both = first_bytes.saturating_add(second_bytes).max(1);
                if both.saturating_sub(bytes) <= self.room / 8 {
                    // The few chunks that both halves need stay cached for the second half, so subtract their share.
                    reads.add(reads, -(both.saturating_sub(bytes) as f64) / both as f64);
                }
                Ok(reads)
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
                let fuel = self.fuel;
                let mut reads = self.visit(along, bytes, branches, buffers)?;
                self.fuel = fuel;
                reads.add(self.visit(after, bytes, branches, &with_first)?, 1.0);
                self.outputs.truncate(count);
                self.held = held;
                Ok(reads)
            }
        }
    }

    /// Schedules the first and the largest round of a task that holds `chunk_bytes`.
    fn sample(&mut self, task: Task, chunk_bytes: usize, buffers: &Buffers<'_>) -> Result<()> {
        let mut rounds: Vec<_> = task.parts.into_iter().map(Part::rounds).collect();
        let limits = Limits {
            memory: self.limits.memory.saturating_sub(self.held).saturating_sub(chunk_bytes),
            ..self.limits
        };
        for _ in 0..2 {
            let (mut roots, mut copies) = (Vec::new(), 0);
            for part in rounds.iter_mut().filter_map(Iterator::next) {
                let (node, region) = part.lowered();
                // A part that is not contiguous in its output is computed apart, and copied there.
                if !View::of(&part.target()).within(&self.outputs[part.output]).is_dense() {
                    copies += Memory::footprint(region.size() * node.dtype().size());
                }
                roots.push(Root { node, region, sink: Sink::Caller(roots.len()) });
            }
            if !roots.is_empty() {
                let peak = Schedule::of_part(self.cx, buffers, limits, &roots)?.peak;
                self.most_workspace = self.most_workspace.max(peak.saturating_add(copies));
            }
        }
        Ok(())
    }
}
