//! Runs an out-of-core step: reads the chunks of the next few tasks while the workers compute the oldest.

use std::collections::VecDeque;
use std::sync::Arc;

use arrayd_graph::{Region, Value, View};
use arrayd_kernels::{Stores, copy};
use arrayd_memory::Memory;
use arrayd_schedule::out_of_core::{Decision, Part, Room, Task};
use arrayd_schedule::{BufferId, Buffers, ChunkSet, OutOfCore, Root, Sink};
use arrayd_tensor::{BufferMut, Layout, Result, error};

use super::Runner;
use crate::chunks::{Chunk, Chunks};

/// What is left to do, last first.
enum Todo {
    Decide(Task),
    /// The intermediates from this number on are complete, and the next task reads them.
    Publish(usize),
    /// That task is done too.
    Free(usize),
}

/// A region that is materialised in one pass for the next.
struct Intermediate {
    node: Value,
    region: Region,
    /// Its memory while it is being computed, and then its id among the buffers.
    out: Option<BufferMut>,
    id: Option<BufferId>,
}

/// A task whose chunks are being read.
struct Waiting {
    parts: Vec<Part>,
    chunks: Vec<Arc<Chunk>>,
    bytes: usize,
}

struct Pass<'a, 'o> {
    runner: Runner<'a>,
    step: &'a OutOfCore,
    buffers: Buffers<'a>,
    /// The memory of the step's outputs. The parts' output numbers count those first, and then the intermediates.
    outs: &'a mut [&'o mut [u8]],
    intermediates: Vec<Intermediate>,
    chunks: Chunks,
    waiting: VecDeque<Waiting>,
    /// The chunks of the last task that ran, of which the next may need some.
    previous: Vec<Arc<Chunk>>,
    worth_caching: bool,
}

impl Runner<'_> {
    /// Whether the cache should keep these chunks. More would only push their own first ones out of it.
    pub fn is_worth_caching(self, chunks: &ChunkSet) -> bool {
        self.env.chunk_bytes.max(chunks.bytes()) <= self.env.memory.limit() / 2
    }

    /// A layer over `buffers` that has these chunks. This thread waits for storage, so that no worker has to.
    pub fn with_chunks<'b>(self, chunks: &[Arc<Chunk>], buffers: &'b Buffers<'b>) -> Result<Buffers<'b>> {
        let mut buffers = Buffers::over(buffers);
        for chunk in chunks {
            let elements = chunk.get(&self.env.memory, &self.env.cancel)?;
            buffers.insert_chunk(&chunk.node, chunk.index.clone(), Some(elements));
        }
        Ok(buffers)
    }

    /// Computes the outputs of `step` into `outs`.
    pub(super) fn out_of_core(
        self,
        step: &OutOfCore,
        buffers: &Buffers<'_>,
        outs: &mut [&mut [u8]],
    ) -> Result<()> {
        let parts = step
            .outputs
            .iter()
            .enumerate()
            .map(|(number, output)| Part::whole(number, &output.node, &output.region));
        let task = Task::new(parts.collect());
        let all = task.chunks(self.context().planner(buffers))?;
        all.sources().try_for_each(|(source, count)| source.expect(count, &self.env.cancel))?;

        let mut pass = Pass {
            runner: Runner { caller_streams: false, ..self },
            step,
            buffers: Buffers::of_intermediates(buffers),
            outs,
            intermediates: Vec::new(),
            chunks: Chunks::default(),
            waiting: VecDeque::new(),
            previous: Vec::new(),
            worth_caching: self.is_worth_caching(&all),
        };
        pass.run(task)?;
        all.sources().try_for_each(|(source, _)| source.verify(&self.env.cancel))
    }
}

impl Pass<'_, '_> {
    fn run(&mut self, task: Task) -> Result<()> {
        let mut todo = vec![Todo::Decide(task)];
        while let Some(next) = todo.pop() {
            match next {
                Todo::Decide(task) => match task
                    .decide(self.room(), self.runner.context().planner(&self.buffers))?
                {
                    Decision::Run(task, chunks) => self.enqueue(task, &chunks)?,
                    Decision::Split([(first, _), (second, _)]) => {
                        todo.extend([Todo::Decide(second), Todo::Decide(first)])
                    }
                    Decision::Materialise { first, mut along, after } => {
                        let start = self.intermediates.len();
                        for (node, region) in first {
                            along.parts.push(Part::whole(
                                self.outs.len() + self.intermediates.len(),
                                &node,
                                &region,
                            ));
                            let out = self.runner.env.memory.alloc(region.size() * node.dtype().size())?;
                            self.intermediates.push(Intermediate { node, region, out: Some(out), id: None });
                        }
                        todo.extend([
                            Todo::Free(start),
                            Todo::Decide(after),
                            Todo::Publish(start),
                            Todo::Decide(along),
                        ]);
                    }
                },
                Todo::Publish(start) => {
                    self.drain()?;
                    for Intermediate { node, region, out, id } in &mut self.intermediates[start..] {
                        let id = *id.insert(self.buffers.new_id());
                        self.buffers.insert(id, node, region.clone(), out.take().map(BufferMut::freeze));
                    }
                }
                Todo::Free(start) => {
                    self.drain()?;
                    self.intermediates
                        .drain(start..)
                        .filter_map(|done| done.id)
                        .for_each(|id| _ = self.buffers.remove(id));
                }
            }
        }
        self.drain()
    }

    fn room(&self) -> Room {
        let held = self
            .intermediates
            .iter()
            .map(|each| Memory::footprint(each.region.size() * each.node.dtype().size()));
        Room::new(self.step.room.saturating_sub(held.sum()), self.step.limits.threads)
    }

    /// Has a task's chunks read, after running as many earlier tasks as must make way.
    fn enqueue(&mut self, task: Task, set: &ChunkSet) -> Result<()> {
        let [chunks, new] = self.chunks.hold(set, self.worth_caching || task.shares_chunks)?;
        // A task with no chunks counts for something, so that the queue stays short.
        let bytes = set.bytes().max(self.step.read_ahead / 64).max(1);
        while !self.waiting.is_empty()
            && self.waiting.iter().map(|task| task.bytes).fold(bytes, usize::saturating_add)
                > self.step.read_ahead
        {
            self.run_oldest()?;
        }
        self.previous.clear();
        new.iter()
            .try_for_each(|chunk| chunk.read_ahead(&self.runner.env.memory, &self.runner.env.cancel))?;
        self.waiting.push_back(Waiting { parts: task.parts, chunks, bytes });
        Ok(())
    }

    fn drain(&mut self) -> Result<()> {
        while !self.waiting.is_empty() {
            self.run_oldest()?;
        }
        Ok(())
    }

    fn run_oldest(&mut self) -> Result<()> {
        let Some(Waiting { parts, chunks, .. }) = self.waiting.pop_front() else { return Ok(()) };
        self.previous = chunks;
        let buffers = self.runner.with_chunks(&self.previous, &self.buffers)?;
        let own = self
            .step
            .outputs
            .iter()
            .map(|output| &output.region)
            .zip(self.outs.iter_mut().map(|out| &mut **out));
        let others = self
            .intermediates
            .iter_mut()
            .map(|each| (&each.region, each.out.as_deref_mut().unwrap_or_default()));
        let mut outputs: Vec<(&Region, &mut [u8])> = own.chain(others).collect();
        let mut rounds: Vec<_> = parts.into_iter().map(Part::rounds).collect();
        loop {
            let mut round: Vec<_> = rounds.iter_mut().filter_map(Iterator::next).collect();
            if round.is_empty() {
                return Ok(());
            }
            round.sort_unstable_by_key(|part| part.output);
            run_round(self.runner, self.step, &round, &mut outputs, &buffers)?;
        }
    }
}

/// Computes one part of each of several outputs, which are in the order of their numbers.
fn run_round(
    runner: Runner<'_>,
    step: &OutOfCore,
    parts: &[Part],
    outputs: &mut [(&Region, &mut [u8])],
    buffers: &Buffers<'_>,
) -> Result<()> {
    let level = runner.env.pool.level();
    let (mut roots, mut places) = (Vec::new(), Vec::new());
    let mut outputs = outputs.iter_mut().enumerate();
    for part in parts {
        let found = outputs.find(|(number, _)| *number == part.output);
        let (_, (whole, out)) = found.ok_or_else(|| error!(Internal, "a part has outlived its output"))?;
        let (node, region) = part.lowered();
        let (place, width) = (View::of(&part.target()).within(whole), node.dtype().size());
        // A part that is not contiguous in its output is computed apart, and copied there.
        let mut apart =
            (!place.is_dense()).then(|| runner.env.memory.alloc(place.size() * width)).transpose()?;
        if let Some(apart) = apart.as_mut().filter(|_| part.resumes()) {
            copy::strided(level, Stores::CACHED, width, out, &place, apart, &Layout::dense(&place.shape));
        }
        roots.push(Root { node, region, sink: Sink::Caller(roots.len()) });
        places.push((&mut **out, place, width, apart));
    }
    let mut outs: Vec<&mut [u8]> = (places.iter_mut())
        .map(|(out, place, width, apart)| match apart {
            Some(apart) => &mut **apart,
            None => &mut out[place.offset * *width..][..place.size() * *width],
        })
        .collect();
    runner.parts(&roots, step.limits, buffers, &mut outs)?;
    for (out, place, width, apart) in places {
        if let Some(apart) = apart {
            copy::strided(level, Stores::CACHED, width, &apart, &Layout::dense(&place.shape), out, &place);
        }
    }
    Ok(())
}
