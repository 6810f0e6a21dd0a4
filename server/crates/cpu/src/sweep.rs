//! Carries out a sweep: reads the chunks of the next few tasks while the workers compute the oldest.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrayd_graph::{Computed, Goal, Move, Needs, Piece, Plan, Room, Task};
use arrayd_kernels::{Stores, copy};
use arrayd_tensor::{BufferMut, ByteCount, Code, Error, Layout, Result, Tensor, error};

use crate::chunks::Chunk;
use crate::tiles::Job;

/// The chunks of a task take about this much for each thread, and at most a 16th of the free memory.
const WINDOW_PER_THREAD: usize = 4 << 20;
const WINDOWS_IN_ROOM: usize = 16;

/// The planner searches chunks one by one, so a task with more than this has its tiles copied from them.
const MOST_LENT: usize = 32;

/// What the free memory is divided by in each try.
const THRIFT: [usize; 3] = [1, 2, 6];

/// What is left to do, last first.
enum Step<'g> {
    Judge(Task<'g>),
    /// The goals with these numbers are done, and are wanted by the next task.
    Keep(Range<usize>),
    /// That task is done too.
    Forget(Range<usize>),
}

/// A task whose chunks are on their way.
struct Waiting<'g> {
    pieces: Vec<Piece<'g>>,
    needs: Needs<'g>,
    /// One for each that `needs` lists.
    chunks: Vec<Arc<Chunk>>,
}

struct Sweep<'a, 'g> {
    job: &'a Job,
    computed: Computed<'a>,
    /// With their buffers, while those are being filled.
    goals: Vec<(Goal<'g>, Option<BufferMut>)>,
    waiting: VecDeque<Waiting<'g>>,
    /// The chunks of the last task that ran, of which the next may need some.
    previous: Vec<Arc<Chunk>>,
    worth_keeping: bool,
    /// What the free memory is divided by.
    thrift: usize,
}

impl Job {
    /// Computes goals that read chunks, all in one pass where that can be done. The chunks go to the
    /// server's cache if the request reads at most `total` bytes of them, or just theirs, and that would fit.
    pub fn sweep(
        &self,
        goals: Vec<Goal<'_>>,
        total: usize,
        computed: &mut Computed<'_>,
    ) -> Result<Vec<Tensor>> {
        let mut needs = Vec::new();
        for goal in &goals {
            let plan = Plan::new(goal.node, &goal.region, computed);
            plan.buffers().try_for_each(|buffer| buffer.fetch_for(&self.memory))?;
            needs.push(Needs::of(plan.reads()));
            self.pin_all_but_chunks(&plan, computed)?;
        }
        let needs: Needs<'_> = needs.into_iter().collect();
        let sources = || needs.arrays().filter_map(|(node, count)| Some((node.chunked()?.0, count)));
        sources().try_for_each(|(source, count)| source.expect(count, &self.cancel))?;

        let worth_keeping = total.max(needs.bytes()) <= self.cached_bytes();
        let results = self.sweep_until_it_fits(&goals, worth_keeping, computed)?;
        sources().try_for_each(|(source, _)| source.verify(&self.cancel)).map(|()| results)
    }

    /// A sweep budgets for chunks, and not for all that is made of them. One that runs short begins
    /// again, with less of the memory for chunks.
    fn sweep_until_it_fits(
        &self,
        goals: &[Goal<'_>],
        worth_keeping: bool,
        computed: &Computed<'_>,
    ) -> Result<Vec<Tensor>> {
        let (memory, mut shortage) = (&self.memory, None);
        for thrift in THRIFT {
            let (goals_so_far, waiting, previous) = Default::default();
            let (computed, shortages) = (Computed::over(computed), memory.shortages());
            let mut sweep =
                Sweep { job: self, computed, goals: goals_so_far, waiting, previous, worth_keeping, thrift };
            let outcome = sweep.run(goals.to_vec());
            drop(sweep);
            self.chunks.clear();
            let ran_short = |error: &Error| match error.code() {
                Code::Unavailable => memory.shortages() != shortages && memory.shortfall() > 0,
                code => code == Code::TooLarge,
            };
            match outcome {
                Ok(Ok(results)) => {
                    memory.take_shortfall();
                    return Ok(results);
                }
                Ok(Err(refusal)) if shortage.is_none() => return Err(self.unless_crowded(refusal)),
                Ok(Err(_)) => break,
                Err(error) if ran_short(&error) => shortage = shortage.or(Some(error)),
                Err(error) => return Err(error),
            }
        }
        // Cached chunks are not charged to the request that holds them, so it can run short all alone.
        let is_alone = memory.used().saturating_sub(memory.held()) <= memory.limit() / 16;
        Err(shortage.filter(|error| !is_alone || error.code() == Code::TooLarge).unwrap_or_else(|| {
            let limit = ByteCount(memory.limit());
            error!(TooLarge, "the chunks that are needed at once, with what is made of them, take more than {limit} (--memory)")
        }))
    }

    /// `refusal`, unless it is other requests that have the memory. Then the request should wait for it.
    fn unless_crowded(&self, refusal: Error) -> Error {
        let alone = self.memory.limit().saturating_sub(self.memory.held());
        if self.memory.available() >= alone / 3 {
            refusal
        } else {
            self.memory.charge(alone / 2).err().unwrap_or(refusal)
        }
    }

    /// The most bytes of chunks that one request leaves in the cache. More would only push out their own first.
    pub fn cached_bytes(&self) -> usize {
        self.memory.limit() / 2
    }
}

impl<'g> Sweep<'_, 'g> {
    /// The inner error says that the goals cannot be streamed at all.
    fn run(&mut self, goals: Vec<Goal<'g>>) -> Result<Result<Vec<Tensor>>> {
        let mut task = Task::new(Vec::new());
        let numbers = self.begin(goals, &mut task)?;
        let mut steps = vec![Step::Judge(task)];
        while let Some(step) = steps.pop() {
            self.job.cancel.check()?;
            match step {
                Step::Judge(task) => match task.judge(self.room(), &self.computed) {
                    Move::Run(task, needs) => self.enqueue(task, needs)?,
                    Move::Split([first, second]) => steps.extend([Step::Judge(second), Step::Judge(first)]),
                    Move::Defer { goals, mut along, after } => {
                        let numbers = self.begin(goals, &mut along)?;
                        let (keep, forget) = (Step::Keep(numbers.clone()), Step::Forget(numbers));
                        steps.extend([forget, Step::Judge(after), keep, Step::Judge(along)]);
                    }
                    Move::Refuse(error) => return Ok(Err(error)),
                },
                Step::Keep(numbers) => {
                    for (number, tensor) in numbers.clone().zip(self.finish(numbers)?) {
                        let goal = &self.goals[number].0;
                        self.computed.insert(goal.node, goal.region.clone(), tensor);
                    }
                }
                Step::Forget(numbers) => {
                    self.drain()?;
                    self.goals
                        .drain(numbers)
                        .for_each(|(goal, _)| self.computed.remove(goal.node, &goal.region));
                }
            }
        }
        self.finish(numbers).map(Ok)
    }

    /// Gives each goal a buffer and a number, and adds it to `task`.
    fn begin(&mut self, goals: Vec<Goal<'g>>, task: &mut Task<'g>) -> Result<Range<usize>> {
        let first = self.goals.len();
        for goal in goals {
            task.pieces.push(goal.piece(self.goals.len()));
            let out = self.job.memory.alloc(goal.bytes())?;
            self.goals.push((goal, Some(out)));
        }
        Ok(first..self.goals.len())
    }

    /// The elements of goals whose tasks have all been judged.
    fn finish(&mut self, numbers: Range<usize>) -> Result<Vec<Tensor>> {
        self.drain()?;
        let done = self.goals[numbers].iter_mut().filter_map(|(goal, out)| Some((&*goal, out.take()?)));
        done.map(|(goal, out)| Tensor::dense(goal.node.dtype(), &goal.region.shape(), out.freeze())).collect()
    }

    fn room(&self) -> Room {
        let memory = &self.job.memory;
        let waiting = self.waiting.iter().flat_map(|task| &task.chunks);
        let own: usize = waiting.chain(&self.previous).map(|chunk| chunk.bytes_at_hand()).sum();
        let free = (memory.available() + own).min(memory.limit()) / self.thrift;
        Room { free, window: (free / WINDOWS_IN_ROOM).min(WINDOW_PER_THREAD * self.job.pool.size()) }
    }

    /// Has a task's chunks read, after running as many earlier tasks as must make way.
    fn enqueue(&mut self, task: Task<'g>, needs: Needs<'g>) -> Result<()> {
        let Job { pool, memory, cancel, chunks, .. } = self.job;
        let (room, bytes) = (self.room(), needs.bytes());
        let [all, new] = chunks.hold(&needs, self.worth_keeping || task.shares_chunks)?;
        // One task runs while the others keep every reader busy.
        let readers =
            all.iter().try_fold(pool.size(), |most, chunk| chunk.readers().map(|count| count.max(most)))?;
        loop {
            let held = self.waiting.iter().map(|task| task.needs.bytes()).fold(bytes, usize::saturating_add);
            let ahead: usize = self.waiting.iter().skip(1).map(|task| task.chunks.len().max(1)).sum();
            if self.waiting.is_empty() || (held <= room.free / 4 && ahead < 2 * readers) {
                break;
            }
            self.run_oldest()?;
        }
        self.previous.clear();
        new.iter().try_for_each(|chunk| chunk.prefetch(memory, cancel))?;
        self.waiting.push_back(Waiting { pieces: task.pieces, needs, chunks: all });
        Ok(())
    }

    fn drain(&mut self) -> Result<()> {
        while !self.waiting.is_empty() {
            self.run_oldest()?;
        }
        Ok(())
    }

    fn run_oldest(&mut self) -> Result<()> {
        let Some(Waiting { pieces, needs, chunks }) = self.waiting.pop_front() else { return Ok(()) };
        self.previous = chunks;
        let (job, mut at_hand) = (self.job, Computed::over(&self.computed));
        for ((node, _), chunk) in needs.chunks().zip(&self.previous) {
            // Here and not in a tile, so that no worker waits for storage.
            let tensor = chunk.get(&job.memory, &job.cancel)?;
            // A tile that lies within such a chunk then reads it without a copy.
            if self.previous.len() <= MOST_LENT && tensor.layout().is_dense() && tensor.layout().offset == 0 {
                at_hand.insert(node, chunk.region(), tensor.clone());
            }
        }
        let mut steps: Vec<_> = pieces.into_iter().map(Piece::steps).collect();
        loop {
            let mut round: Vec<_> = steps.iter_mut().filter_map(Iterator::next).collect();
            if round.is_empty() {
                break;
            }
            round.sort_unstable_by_key(|piece| piece.goal);
            job.compute_round(&round, &mut self.goals, &at_hand)?;
        }
        job.chunks.tidy();
        Ok(())
    }
}

impl Job {
    /// Computes a step of each of several goals, in the order of their numbers.
    fn compute_round(
        &self,
        pieces: &[Piece<'_>],
        goals: &mut [(Goal<'_>, Option<BufferMut>)],
        computed: &Computed<'_>,
    ) -> Result<()> {
        let (mut spares, mut together) = (vec![None; pieces.len()], Vec::new());
        let mut goals = goals.iter_mut().enumerate();
        for (piece, spare) in pieces.iter().zip(&mut spares) {
            let Some((_, (goal, Some(out)))) = goals.find(|(number, _)| *number == piece.goal) else {
                unreachable!("a goal outlasts its pieces")
            };
            let (node, region) = piece.lowered(spare);
            let (plan, place) = (Plan::new(node, &region, computed), goal.place(&piece.target()));
            let (width, bytes) = (node.dtype().size(), plan.last().bytes());
            if place.is_dense() {
                together.push((plan, &mut out[place.offset * width..][..bytes]));
                continue;
            }
            let (mut part, dense) = (self.memory.alloc(bytes)?, Layout::dense(&place.shape));
            if piece.resumes() {
                copy::strided(self.pool.level(), Stores::CACHED, width, out, &place, &mut part, &dense);
            }
            self.compute_into(plan, &mut Computed::over(computed), false, &mut part)?;
            copy::strided(self.pool.level(), Stores::CACHED, width, &part, &dense, out, &place);
        }
        self.compute_together(together, computed)
    }
}
