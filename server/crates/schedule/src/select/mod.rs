//! Chooses the stages of a plan to materialise: to compute once, in a step of their own, and keep in a buffer.
//!
//! The choice never changes a result, only how often something is computed and how much memory is held. A stage is
//! materialised for one of these reasons.
//!
//! - It cannot be cut into tiles, or feeds one that cannot: a long sort and its input.
//! - Many tiles would compute it: the mean in `x - x.mean()`.
//! - It is far smaller than the work behind it: the partial sums of a reduction.
//! - Several steps, or the rest of the program, use it, and it is not cheap.
//! - It ends a long chain, or is what a long program reads from storage.
//! - It writes into an array that is materialised, or reads a little of one that is about to be written.
//!
//! These rules see only the plan of the whole. What they miss is found by trial when a step is made: the scheduler plans
//! one tile, slab or half of a task, and materialises a stage of which that does far more than its share.

mod reading;

use arrayd_graph::{Primitive, Region, Value};
use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use self::reading::repeated_by;
use self::reading::{Reading, readings, unit_work};
use crate::cost::{CHAIN, LEAST_IN_PLACE, LINK, RECOMPUTE, REDUCING, SMALL_READ, WRITES};
use crate::frontier::Frontier;
use crate::plan::{Kernel, Plan, Stage};

/// With this many reductions of chunks that each need the one before, each gets a pass of its own. Fewer are left to
/// the out-of-core step, which can often do them in one pass, a box of chunks at a time.
const NESTED_PASSES: usize = 3;

/// A program is long if this many stages follow one another. One op takes up to about ten.
const LONG_PROGRAM: usize = 16;

/// What the choice depends on, beside the plan.
#[derive(Clone, Copy)]
pub(crate) struct Policy<'a> {
    /// The most work that one stage of a tile has.
    pub tile: usize,
    /// The bytes that a buffer may take if it only saves time.
    pub room: usize,
    /// The bytes of arrays in storage that a program may read first, to run in memory.
    pub room_for_reads: usize,
    /// Whether the stages that depend on chunks go to out-of-core steps.
    pub is_out_of_core: bool,
    /// Whether the device can write in place.
    pub writes_in_place: bool,
    /// Whether the table of a gather will be computed a window at a time.
    pub has_windows: bool,
    /// The ids of the nodes that the rest of the program may use.
    pub wanted: &'a FxHashSet<usize>,
}

/// What becomes of a result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Use {
    /// It gets a buffer.
    Materialised,
    /// It is written to memory that the caller has.
    Written,
    /// It is computed and sent a slab at a time.
    Streamed,
}

/// A stage to materialise.
pub(crate) struct Choice {
    /// Its index in the plan.
    pub stage: usize,
    /// The number of the first result before which it is needed.
    pub root: usize,
    /// The number of passes over chunks that must come before it.
    pub pass: usize,
    /// Whether it reads chunks itself.
    pub reads_chunks: bool,
}

/// The step that computes a stage.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    None,
    /// That of the stage at this index. The parts of a large join count as steps of their own, since no tile has two.
    Step(usize, usize),
    Several,
}

/// What a stage is computed from, back to the nearest materialised stages.
#[derive(Clone, Copy, Default)]
struct Behind {
    /// The work of the largest stage.
    work: usize,
    /// The length of the longest chain.
    chain: usize,
    /// The time of all of them.
    time: usize,
    /// The number of writes that follow one another.
    writes: usize,
}

struct Selection<'a> {
    stages: &'a [Stage],
    is_regular: bool,
    policy: Policy<'a>,
    frontier: Option<Frontier<'a>>,
    /// What becomes of each stage that is a result.
    uses: Vec<Option<Use>>,
    /// Whether only streamed results need it.
    is_streamed: Vec<bool>,
    is_chosen: Vec<bool>,
    /// Whether computing it again would cost more than keeping it.
    is_dear: Vec<bool>,
    /// For each node that is written over in a step of its own, by its id: the stage that does so.
    writers: FxHashMap<usize, usize>,
}

/// The stages to materialise, in the order of their steps. `roots` has the stage of each result, and what becomes of it.
pub(crate) fn select(plan: &Plan, roots: &[(usize, Use)], policy: Policy<'_>) -> Vec<Choice> {
    let count = plan.stages.len();
    let mut selection = Selection {
        stages: &plan.stages,
        is_regular: plan.is_regular(),
        policy,
        frontier: policy.is_out_of_core.then(|| Frontier::new(plan)),
        uses: vec![None; count],
        is_streamed: vec![true; count],
        is_chosen: vec![false; count],
        is_dear: vec![false; count],
        writers: FxHashMap::default(),
    };
    for &(at, use_) in roots {
        selection.is_streamed[at] &= use_ == Use::Streamed;
        selection.is_chosen[at] |= use_ == Use::Materialised;
        selection.uses[at] =
            selection.uses[at].filter(|&earlier| earlier == Use::Materialised).or(Some(use_));
    }
    for (at, stage) in plan.stages.iter().enumerate().rev() {
        stage.producers().for_each(|read| selection.is_streamed[read] &= selection.is_streamed[at]);
    }
    let readings = readings(plan, policy.tile, |at| selection.runs_whole(at));
    let reads_first = selection.choose_reads(&readings);
    selection.choose_for_tiles(&readings);
    let mut first_roots = selection.choose_shared(roots);
    reads_first.into_iter().for_each(|at| first_roots[at] = 0);
    selection.in_order(&first_roots)
}

/// The regions to materialise for these stages. An array whose reads overlap so much that they add up to all of it is
/// read whole, once.
pub(crate) fn regions_of<'p>(stages: impl Iterator<Item = &'p Stage> + Clone) -> Vec<(Value, Region)> {
    let mut read = FxHashMap::<usize, usize>::default();
    for stage in stages.clone().filter(|stage| matches!(stage.kernel, Kernel::Read)) {
        let bytes = read.entry(stage.node.id()).or_default();
        *bytes = bytes.saturating_add(stage.bytes());
    }
    let mut whole = FxHashSet::default();
    stages
        .filter_map(|Stage { node, region, .. }| match read.get(&node.id()) {
            Some(&bytes) if bytes >= node.bytes() => {
                whole.insert(node.id()).then(|| (node.clone(), Region::whole(node.shape())))
            }
            _ => Some((node.clone(), region.clone())),
        })
        .collect()
}

/// Whether a stage copies all of its first operand and then writes over a part of it.
pub(crate) fn overwrites(stage: &Stage) -> bool {
    let is_update = matches!((stage.node.primitive(), &stage.kernel), (Primitive::Update(_), Kernel::Assemble(parts))
        if parts.len() == 2 && parts[0].size() == stage.region.size());
    // Rows that are scattered into independently are better shared among the threads, unless they get few updates.
    let is_scatter = matches!(stage.kernel, Kernel::Scatter { .. })
        && (stage.cut_axis(usize::MAX).is_none() || stage.operands[2].bytes() <= stage.bytes() / 16);
    (is_update || is_scatter) && stage.bytes() >= LEAST_IN_PLACE
}

/// Whether a stage only copies a small view of an array that is written over.
fn is_copied_out(stage: &Stage) -> bool {
    matches!(stage.node.primitive(), Primitive::View(_)) && stage.operands.len() == 1 && {
        let old = &stage.node.inputs()[0];
        old.is_overwritten() && stage.bytes() <= old.bytes() / SMALL_READ
    }
}

impl Selection<'_> {
    /// The stage that writes over an array of which the stage at `at` reads a little, and which it can come before.
    fn writer_after(&self, at: usize) -> Option<usize> {
        let stage = &self.stages[at];
        let old = stage.node.inputs().iter().filter(|old| stage.bytes() <= old.bytes() / SMALL_READ);
        let mut writers = old.filter_map(|old| self.writers.get(&old.id()).copied());
        writers
            .find(|&writer| writer > at || is_copied_out(stage))
            .filter(|_| self.uses[at] != Some(Use::Written))
    }

    fn reads_chunks(&self, at: usize) -> bool {
        self.frontier.as_ref().is_some_and(|frontier| frontier.reads_chunks(at))
    }

    fn reduces_chunks(&self, at: usize) -> bool {
        self.frontier.as_ref().is_some_and(|frontier| frontier.reads_chunks(at) && frontier.is_reducing(at))
    }

    fn fits(&self, at: usize) -> bool {
        self.stages[at].bytes() <= self.policy.room
    }

    /// Whether the stage is one large line or matrix. A product can be cut into rows, which is slower.
    fn is_indivisible(&self, at: usize) -> bool {
        let (stage, tile) = (&self.stages[at], self.policy.tile);
        let is_cut_into_rows = matches!(stage.kernel, Kernel::MatMul) && !self.fits(at);
        stage.cut_axis(tile).is_none()
            && unit_work(stage, tile).is_some_and(|unit| unit > tile)
            && !is_cut_into_rows
    }

    fn runs_whole(&self, at: usize) -> bool {
        let is_one_step = self.uses[at].is_some_and(|use_| use_ != Use::Streamed);
        let stage = &self.stages[at];
        self.is_indivisible(at) || (is_one_step && stage.region.outer_axis().is_none())
    }

    /// Goes from the sources to the results, and chooses what tiles need, what writes need, and what the rest of the
    /// program wants.
    fn choose_for_tiles(&mut self, readings: &[Reading]) {
        let Policy { tile, wanted, .. } = self.policy;
        let has_nested_passes = self.policy.has_windows || self.nested_passes(readings) >= NESTED_PASSES;
        let mut last_reader = vec![0; self.stages.len()];
        // A small copy out of an array can be made before any write to it, wherever it stands in the program.
        for (at, stage) in self.stages.iter().enumerate().filter(|(_, stage)| !is_copied_out(stage)) {
            stage.producers().for_each(|read| last_reader[read] = at);
        }
        let mut behind = vec![Behind::default(); self.stages.len()];
        for (at, stage) in self.stages.iter().enumerate() {
            let mut own = Behind { work: stage.work(), chain: 0, time: stage.time(), writes: 0 };
            for read in stage.producers().map(|read| behind[read]) {
                own.work = own.work.max(read.work);
                own.chain = own.chain.max(read.chain);
                own.time = own.time.saturating_add(read.time);
            }
            own.chain = own.chain.saturating_add(LINK + stage.passes());
            self.is_dear[at] = own.time > stage.work().saturating_mul(RECOMPUTE);

            let mut writes_in_place = false;
            if self.policy.writes_in_place && overwrites(stage) {
                let old = &stage.operands[0];
                own.writes = 1 + old.stage().map_or(0, |read| behind[read].writes);
                let is_last_use = |read: usize| {
                    self.is_chosen[read] && last_reader[read] == at && old.is_all_of(&self.stages[read])
                };
                writes_in_place = (old.buffer_id().is_some() || old.stage().is_some_and(is_last_use))
                    && (self.fits(at) || !wanted.contains(&stage.node.inputs()[0].id()));
            }

            let Reading { whole, repeated, shuffled } = readings[at];
            let is_wanted = wanted.contains(&stage.node.id()) && stage.region.size() == stage.node.size();
            self.is_chosen[at] |= if self.uses[at] == Some(Use::Written) {
                false
            } else if self.reads_chunks(at) {
                self.reduces_chunks(at) && self.fits(at) && (is_wanted || (repeated && has_nested_passes))
            } else {
                let (unit, is_heavy) = (unit_work(stage, tile), own.work > tile);
                let has_large_units = unit.is_some_and(|unit| unit > tile);
                let is_reducing = is_heavy && own.work / REDUCING >= stage.bytes();
                // A streamed result leaves these to its slabs, and so starts sooner and holds less.
                // But if only some slabs need a small one, a sample of them would not show what it takes.
                let is_left_to_slabs = self.is_streamed[at] && (self.is_regular || stage.bytes() > tile);
                let shares_threads = !is_left_to_slabs && (has_large_units || is_reducing);
                let saves_time = shares_threads
                    || repeated
                    || (shuffled && unit.is_some() && is_heavy)
                    || (own.chain >= CHAIN && tile < usize::MAX && self.uses[at].is_none())
                    || own.writes >= WRITES
                    || (is_wanted && self.is_dear[at]);
                self.is_indivisible(at)
                    || (whole && is_heavy)
                    || writes_in_place
                    || (saves_time && self.fits(at))
            };
            if !self.is_chosen[at] {
                behind[at] = own;
            } else if self.policy.writes_in_place && overwrites(stage) {
                self.writers.insert(stage.node.inputs()[0].id(), at);
            }
        }
    }

    /// Chooses what a long program reads from storage, if that fits, and returns those stages. The program then runs in
    /// memory. Otherwise each of its passes over the chunks would compute all earlier steps again. So does a program
    /// that would hold all its chunks at once anyway: to write by index, or to reshape what it has transposed.
    fn choose_reads(&mut self, readings: &[Reading]) -> Vec<usize> {
        if self.frontier.is_none() {
            return Vec::new();
        }
        let mut depths = Vec::with_capacity(self.stages.len());
        for (at, stage) in self.stages.iter().enumerate() {
            let before = stage.producers().map(|read| depths[read]).max().unwrap_or(0);
            depths.push(before + usize::from(self.reads_chunks(at)));
        }
        let is_long = depths.iter().any(|&depth| depth >= LONG_PROGRAM)
            || self.nested_passes(readings) >= NESTED_PASSES;
        let needs_all = self.stages.iter().enumerate().any(|(at, stage)| {
            let is_reshaped = matches!(stage.node.primitive(), Primitive::Merge { .. })
                && readings[at].shuffled
                && readings[at].repeated;
            self.reads_chunks(at) && (is_reshaped || (overwrites(stage) && self.is_indivisible(at)))
        });
        let reads: Vec<usize> =
            (0..self.stages.len()).filter(|&at| matches!(self.stages[at].kernel, Kernel::Read)).collect();
        let bytes = regions_of(reads.iter().map(|&at| &self.stages[at]))
            .iter()
            .map(|(node, region)| region.size().saturating_mul(node.dtype().size()))
            .fold(0, usize::saturating_add);
        if !(is_long || needs_all)
            || bytes > self.policy.room_for_reads
            || reads.iter().any(|&at| self.uses[at] == Some(Use::Written))
        {
            return Vec::new();
        }
        reads.iter().for_each(|&at| self.is_chosen[at] = true);
        self.frontier = None;
        reads
    }

    /// The length of the longest chain of reductions of chunks whose results are broadcast.
    fn nested_passes(&self, readings: &[Reading]) -> usize {
        if self.frontier.is_none() {
            return 0;
        }
        let mut depths = Vec::with_capacity(self.stages.len());
        for (at, stage) in self.stages.iter().enumerate() {
            let before = stage.producers().map(|read| depths[read]).max().unwrap_or(0);
            depths.push(before + usize::from(readings[at].repeated && self.reduces_chunks(at)));
        }
        depths.into_iter().max().unwrap_or(0)
    }

    /// Goes from the results to the sources, and chooses what several steps would compute. Returns the number of the
    /// first result that needs each stage.
    fn choose_shared(&mut self, roots: &[(usize, Use)]) -> Vec<usize> {
        let mut owners = vec![Owner::None; self.stages.len()];
        let mut first_roots = vec![usize::MAX; self.stages.len()];
        let add = |known: Owner, owner: Owner| {
            if known == Owner::None || known == owner { owner } else { Owner::Several }
        };
        for (number, &(at, _)) in roots.iter().enumerate() {
            owners[at] = add(owners[at], Owner::Step(at, 0));
            first_roots[at] = first_roots[at].min(number);
        }
        let mut room_for_one_pass = self.policy.room;
        for (at, stage) in self.stages.iter().enumerate().rev() {
            let is_shared = owners[at] == Owner::Several && self.is_dear[at] && self.fits(at);
            if self.reads_chunks(at) {
                let feeds_stream = matches!(owners[at], Owner::Step(by, _) if !self.is_chosen[by] && self.uses[by] == Some(Use::Streamed));
                let is_small = self.reduces_chunks(at) && stage.bytes() <= self.policy.room / 4 * 3;
                self.is_chosen[at] |=
                    is_small && (feeds_stream || (owners[at] == Owner::Several && self.is_streamed[at]));
                // These are all computed at the start, so that they can share a pass.
                if self.is_chosen[at]
                    && let Some(left) = room_for_one_pass.checked_sub(stage.bytes())
                {
                    room_for_one_pass = left;
                    first_roots[at] = 0;
                }
                self.is_chosen[at] |= is_shared && self.uses[at] == Some(Use::Streamed);
            } else {
                self.is_chosen[at] |= is_shared;
            }

            if let Some(writer) = self.writer_after(at).filter(|&writer| owners[at] != Owner::Step(writer, 0))
            {
                self.is_chosen[at] = true;
                first_roots[at] = first_roots[at].min(first_roots[writer]);
            }

            let owner = if self.is_chosen[at] { Owner::Step(at, 0) } else { owners[at] };
            let is_large_join = matches!(stage.node.primitive(), Primitive::Concat { axis, .. }
                if stage.region.outer_axis() == Some(*axis) && stage.work() > self.policy.tile);
            for (part, read) in stage.producers().enumerate() {
                let owner = match owner {
                    Owner::Step(by, _) if is_large_join => Owner::Step(by, part),
                    owner => owner,
                };
                owners[read] = add(owners[read], owner);
                first_roots[read] = first_roots[read].min(first_roots[at]);
            }
        }
        first_roots
    }

    /// The chosen stages. Each comes as late as the results allow, and those that can share a pass over chunks
    /// follow one another.
    fn in_order(&self, first_roots: &[usize]) -> Vec<Choice> {
        // For the readers of each stage: the passes that come before, and whether chunks are read through it.
        let mut after = Vec::<(usize, bool)>::with_capacity(self.stages.len());
        let mut choices = Vec::new();
        for (at, stage) in self.stages.iter().enumerate() {
            let pass = stage.producers().map(|read| after[read].0).max().unwrap_or(0);
            let is_read = self.policy.is_out_of_core && matches!(stage.kernel, Kernel::Read);
            let reads_chunks = is_read || stage.producers().any(|read| after[read].1);
            if self.is_chosen[at] {
                choices.push(Choice { stage: at, root: first_roots[at], pass, reads_chunks });
                after.push((pass + usize::from(reads_chunks), false));
            } else {
                after.push((pass, reads_chunks));
            }
        }
        for choice in &mut choices {
            choice.root = self
                .writer_after(choice.stage)
                .map_or(choice.root, |writer| choice.root.min(first_roots[writer]));
        }
        choices.sort_by_key(|&Choice { stage, root, pass, reads_chunks }| {
            let writer = self.writer_after(stage).filter(|&writer| writer < stage);
            (root, pass, reads_chunks, writer.unwrap_or(stage), writer.is_none())
        });
        choices
    }
}
