//! Makes a schedule: selects the stages to materialise, gives each a step, and then delivers each result.

mod compute;
mod held;
mod out_of_core;
mod sequential;
mod statistics;
mod stream;
mod tiles;

use std::borrow::Cow;

use arrayd_graph::{Primitive, Region, Value};
use arrayd_memory::Memory;
use arrayd_tensor::{Buffer, ByteCount, Code, Error, Result, Shape, bail, error};
use rustc_hash::FxHashSet;

use crate::buffers::{BufferId, Buffers};
use crate::chunk_set::ChunkSet;
use crate::cost::{ECONOMIES, LIGHT, ROOM_DIVISOR};
use crate::device::Context;
use crate::lifetimes;
use crate::plan::{Kernel, Place, Plan};
use crate::planner::Planner;
use crate::select::{Policy, Use, regions_of, select};
use crate::step::{Action, Delivery, Limits, Output, Reads, Schedule, Step, Target};
use crate::uses::Uses;

/// A look retains a part of a node only while the node has fewer buffers than this, since finding one is a search.
const MOST_PARTS_RETAINED: usize = 8;

/// The most parts that lie within one another. Each has its frames on the stack.
const MOST_DEPTH: usize = 64;

/// The number of a plan's longest lines or matrices that are sampled.
const MOST_LINES_SAMPLED: usize = 2;

/// A region that is wanted, and what becomes of it.
#[derive(Clone, Debug)]
pub struct Root {
    /// The node.
    pub node: Value,
    /// The part of it. It is all of a node that is streamed.
    pub region: Region,
    /// Where it goes.
    pub sink: Sink,
}

impl Root {
    /// All of `node`.
    pub fn whole(node: &Value, sink: Sink) -> Self {
        Self { node: node.clone(), region: Region::whole(node.shape()), sink }
    }

    fn use_(&self) -> Use {
        match self.sink {
            Sink::Whole | Sink::Held => Use::Materialised,
            Sink::Runs { batch, .. } if self.node.bytes() <= batch => Use::Materialised,
            Sink::Caller(_) => Use::Written,
            Sink::Runs { .. } | Sink::Boxes { .. } => Use::Streamed,
        }
    }
}

/// Where a result goes.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Sink {
    /// To the caller, as one compact tensor.
    Whole,
    /// To a buffer, for later steps of the program.
    Held,
    /// To the slice with this number among those that the caller gives.
    Caller(usize),
    /// To the caller in C order from the element `first` on, up to `batch` bytes at a time.
    Runs { first: usize, batch: usize },
    /// To the caller in boxes of whole chunks of the shape `chunk`, which take it `workspace` bytes to write.
    Boxes { chunk: Shape, workspace: usize },
}

/// What a schedule may do with the buffers that exist before it. That also says which kind of schedule it is: only that
/// of a part leaves the fetching of sources to the step around it.
#[derive(Clone, Copy)]
pub(crate) enum Existing<'a> {
    /// Only read them: it is the schedule of a part, within a step of another.
    Shared,
    /// Free them or write over them: it is a request's last.
    Consumed,
    /// The same for those that the rest of the program cannot use. It may leave more for that.
    Look(&'a Uses<'a>),
}

struct Scheduler<'a> {
    cx: Context<'a>,
    limits: Limits,
    existing: Existing<'a>,
    /// One of the [`ECONOMIES`].
    economy: usize,
    /// Whether a greater economy could change the schedule: it has a buffer that only saves time, a slab, or chunks.
    can_economise: bool,
    /// The buffers that it declares, over those that exist.
    buffers: Buffers<'a>,
    steps: Vec<Step>,
    reads: Reads,
    work: usize,
    chunk_bytes: usize,
    /// The sources that the next step reads and that have yet to be fetched.
    fetches: Vec<Buffer>,
    /// The host's memory that it takes throughout, beside its steps.
    overhead: usize,
}

impl Schedule {
    /// The schedule of a request's results, which may free or write over any of `buffers`.
    pub fn of_results(
        cx: Context<'_>,
        buffers: &Buffers<'_>,
        limits: Limits,
        roots: &[Root],
    ) -> Result<Self> {
        let roots: Vec<Root> = roots.iter().flat_map(split_join).collect();
        Self::with(cx, buffers, limits, &roots, Existing::Consumed)
    }

    /// The schedule of a part of a step, which leaves `buffers` as they are.
    pub fn of_part(cx: Context<'_>, buffers: &Buffers<'_>, limits: Limits, roots: &[Root]) -> Result<Self> {
        if limits.depth >= MOST_DEPTH {
            bail!(
                TooLarge,
                "over {MOST_DEPTH} values that do not fit in memory are each needed in parts by the next (--memory)"
            );
        }
        Self::with(cx, buffers, Limits { depth: limits.depth + 1, ..limits }, roots, Existing::Shared)
    }

    /// The quickest schedule that fits the limits, or `too_large` with the need of the quickest.
    pub(crate) fn with(
        cx: Context<'_>,
        buffers: &Buffers<'_>,
        limits: Limits,
        roots: &[Root],
        existing: Existing<'_>,
    ) -> Result<Self> {
        let mut refusal = None;
        for economy in ECONOMIES {
            let mut scheduler = Scheduler {
                cx,
                limits,
                existing,
                economy,
                can_economise: false,
                buffers: Buffers::over(buffers),
                steps: Vec::new(),
                reads: Reads::default(),
                work: 0,
                chunk_bytes: 0,
                fetches: Vec::new(),
                overhead: 0,
            };
            match scheduler.add(roots).and_then(|()| scheduler.finish()) {
                Err(error) if error.code() == Code::TooLarge => refusal = refusal.or(Some(error)),
                outcome => return outcome,
            }
            if !scheduler.can_economise {
                break;
            }
        }
        Err(refusal.unwrap_or_else(|| error!(Internal, "no schedule was tried")))
    }
}

/// The large parts of a streamed join, as results of their own. What only one part needs is then freed before the
/// next is computed.
fn split_join(root: &Root) -> Vec<Root> {
    let beneath =
        std::iter::successors(Some(&root.node), |node| node.reshaped()).last().unwrap_or(&root.node);
    if let (&Sink::Runs { first: 0, batch }, Primitive::Concat { axis, ends }) =
        (&root.sink, beneath.primitive())
        && beneath.shape()[..*axis].iter().all(|&len| len == 1)
        && beneath.bytes() > batch.max(ends.len().saturating_mul(batch / 16))
        && !beneath.reads_chunks()
    {
        return beneath.inputs().iter().map(|part| Root::whole(part, root.sink.clone())).collect();
    }
    vec![root.clone()]
}

impl Scheduler<'_> {
    fn planner(&self) -> Planner<'_> {
        self.cx.planner(&self.buffers)
    }

    fn plan(&self, node: &Value, region: &Region) -> Result<Plan> {
        self.cx.cancel.check()?;
        self.planner().plan(node, region)
    }

    /// The bytes that a buffer may take if it only saves time.
    fn room(&self) -> usize {
        self.cx.device.memory().map_or(self.limits.memory / ROOM_DIVISOR, |own| own / (ROOM_DIVISOR + 1))
            / self.economy
    }

    /// Whether `plan` reads chunks that have yet to be read, on a device that can go through them itself.
    fn is_out_of_core(&self, plan: &Plan) -> bool {
        self.cx.device.is_host() && self.must_read(plan)
    }

    fn must_read(&self, plan: &Plan) -> bool {
        !self.limits.chunks_are_read && plan.reads().next().is_some()
    }

    /// The limits for the parts of a step that reads the buffers `reads`, and itself holds `bytes`.
    fn spare(&self, reads: &[BufferId], bytes: usize) -> Limits {
        let is_on_host = self.cx.device.is_host();
        let own = reads
            .iter()
            .filter(|&&id| is_on_host && self.buffers.owns(id))
            .map(|&id| self.buffers.len_of(id));
        let fetched = self.fetches.iter().map(|source| (source.id(), source.len())).collect::<FxHashSet<_>>();
        let own = own.chain(fetched.into_iter().map(|(_, len)| len));
        let held = own.fold(bytes.saturating_add(self.overhead), usize::saturating_add);
        Limits { memory: self.limits.memory.saturating_sub(held), ..self.limits }
    }

    /// The schedule that a part would have, to learn what it takes.
    fn sample(&self, node: &Value, region: Region, sink: Sink, limits: Limits) -> Result<Schedule> {
        Schedule::of_part(self.cx, &self.buffers, limits, &[Root { node: node.clone(), region, sink }])
    }

    /// The most memory that one line or matrix of a stage of `plan` takes, and the most elements that one has. Parts
    /// that were sampled may have missed such a stage, as when it is the middle of a join.
    fn sample_lines(&self, plan: &Plan, limits: Limits) -> Result<(usize, usize)> {
        let (mut peak, mut elements) = (0, 0);
        if plan.is_regular() {
            return Ok((peak, elements));
        }
        let mut stages: Vec<_> =
            plan.stages.iter().filter_map(|stage| Some((stage.unit_bytes()?, stage))).collect();
        stages.sort_by_key(|&(bytes, _)| std::cmp::Reverse(bytes));
        for (_, stage) in stages.into_iter().take_while(|&(bytes, _)| bytes > LIGHT).take(MOST_LINES_SAMPLED)
        {
            let batch = stage.batch_axes(usize::MAX).unwrap_or(0);
            let line = (0..batch).fold(stage.region.clone(), |line, axis| line.part(axis, 0..1));
            elements = elements.max(line.size());
            peak = peak.max(self.sample(&stage.node, line, Sink::Whole, limits)?.peak);
        }
        Ok((peak, elements))
    }

    /// Notes that the next step reads what is at `place`, in case that has to be fetched.
    fn note_read(&mut self, place: &Place) {
        let is_ours = self.cx.device.is_host() && !matches!(self.existing, Existing::Shared);
        if let (Place::Source(_), true) = (place, is_ours) {
            self.fetches
                .extend(place.buffer(&self.buffers).filter(|source| source.resident().is_none()).cloned());
        }
    }

    /// The buffers that the next step reads for `plan`, with those behind the tables of its windowed gathers.
    fn buffers_read(&mut self, plan: &Plan) -> Result<Vec<BufferId>> {
        let (mut ids, mut seen) = (Vec::new(), FxHashSet::default());
        let mut plans = vec![Cow::Borrowed(plan)];
        while let Some(plan) = plans.pop() {
            plan.operands().for_each(|operand| self.note_read(&operand.place));
            ids.extend(plan.operands().filter_map(|operand| operand.buffer_id()));
            let windowed =
                plan.stages.iter().filter(|stage| matches!(stage.kernel, Kernel::WindowedGather { .. }));
            for table in windowed.map(|stage| &stage.node.inputs()[0]).filter(|table| seen.insert(table.id()))
            {
                plans.push(Cow::Owned(self.plan(table, &Region::whole(table.shape()))?));
            }
        }
        ids.sort_unstable();
        ids.dedup();
        Ok(ids)
    }

    fn push(&mut self, action: Action, reads: Vec<BufferId>, workspace: usize) {
        let mut fetches = std::mem::take(&mut self.fetches);
        fetches.sort_unstable_by_key(Buffer::id);
        fetches.dedup_by_key(|source| source.id());
        self.steps.push(Step { action, frees: Vec::new(), workspace, fetches, reads });
    }

    /// Lets later plans find an output.
    fn declare(&mut self, output: &Output) {
        if let Some(id) = output.target.buffer() {
            self.buffers.insert(id, &output.node, output.region.clone(), None);
        }
    }

    /// Adds the steps for `roots`.
    fn add(&mut self, roots: &[Root]) -> Result<()> {
        let nothing = FxHashSet::default();
        let wanted = if let Existing::Look(uses) = self.existing { &uses.wanted } else { &nothing };
        let lazy: Vec<usize> = (0..roots.len()).filter(|&at| roots[at].node.resident().is_none()).collect();
        let regions: Vec<_> = lazy.iter().map(|&at| (&roots[at].node, roots[at].region.clone())).collect();
        let (plan, stages) = loop {
            let (plan, stages) =
                self.planner().plan_all(&regions, |stage| wanted.contains(&stage.node.id()))?;
            if !self.mark_scans(&plan) {
                break (plan, stages);
            }
        };

        if plan.total_work() > self.cx.most_work && !matches!(self.existing, Existing::Shared) {
            bail!(Unavailable, "the program is too much work for this thread");
        }
        self.chunk_bytes = ChunkSet::of(plan.reads()).bytes();
        let scattered = self.scattered_gathers(&plan);
        let mut choices = Vec::new();
        if plan.stages.len() > 1 {
            let uses: Vec<_> =
                stages.iter().zip(&lazy).map(|(&stage, &at)| (stage, roots[at].use_())).collect();
            let policy = Policy {
                tile: self.cx.device.tile(&plan, &self.buffers).unwrap_or(usize::MAX),
                room: self.room(),
                room_for_reads: self.room().saturating_mul(self.economy.min(2)),
                is_out_of_core: self.is_out_of_core(&plan),
                writes_in_place: self.cx.device.is_host(),
                has_windows: !scattered.is_empty(),
                wanted,
            };
            choices = select(&plan, &uses, policy);
            self.can_economise |=
                choices.iter().any(|choice| !stages.contains(&choice.stage) || lazy.len() > 1);
        }
        // Gathers become windowed only after `select`, which must still see the stages that feed their tables. In
        // `(a - a.max())[at]` it materialises the maximum, which each window would otherwise compute again.
        let chosen: FxHashSet<usize> =
            choices.iter().map(|choice| choice.stage).filter(|_| !scattered.is_empty()).collect();
        for gather in scattered
            .iter()
            .filter(|gather| gather.operands[0].stage().is_some_and(|table| !chosen.contains(&table)))
        {
            self.buffers.mark_sequential(&gather.node, 0);
        }
        // Most requests are one result and nothing else, whose plan this is.
        if let ([root], [0]) = (roots, &lazy[..])
            && wanted.is_empty()
            && scattered.is_empty()
            && (choices.is_empty() || (choices.len() == 1 && root.use_() == Use::Materialised))
        {
            return self.deliver(root, Some(plan));
        }

        let passes =
            choices.chunk_by(|a, b| a.reads_chunks && b.reads_chunks && (a.root, a.pass) == (b.root, b.pass));
        let passes: Vec<(usize, Vec<_>)> = passes
            .map(|pass| {
                (lazy[pass[0].root], regions_of(pass.iter().map(|choice| &plan.stages[choice.stage])))
            })
            .collect();
        drop(scattered);
        drop(plan);
        let mut passes = passes.into_iter().peekable();
        for (number, root) in roots.iter().enumerate() {
            while let Some((_, regions)) = passes.next_if(|(before, _)| *before <= number) {
                match &regions[..] {
                    [(node, region)] => _ = self.place(node, region, None)?,
                    _ => self.materialise_together(&regions)?,
                }
            }
            self.deliver(root, None)?;
        }
        Ok(())
    }

    /// The place of a buffer that holds just `region` of `node`, which is materialised unless there is one.
    fn place(&mut self, node: &Value, region: &Region, plan: Option<Plan>) -> Result<Place> {
        let plan = plan.map_or_else(|| self.plan(node, region), Ok)?;
        let len = |place: &Place| match place {
            Place::Buffer(id) => self.buffers.len_of(*id),
            Place::Source(_) | Place::Stage(_) => {
                place.buffer(&self.buffers).map_or(0, |buffer| buffer.len())
            }
        };
        match plan.in_memory() {
            Some((place, bytes)) if bytes == (0..len(place)) => Ok(place.clone()),
            _ => self.materialise(node, region, Some(plan)).map(Place::Buffer),
        }
    }

    /// Adds the step that hands over a result, after any that compute it.
    fn deliver(&mut self, root: &Root, plan: Option<Plan>) -> Result<()> {
        let Root { node, region, sink } = root;
        match *sink {
            Sink::Whole if node.size() == 0 => {
                self.hand_over(Delivery::Whole { place: Place::Source(node.clone()) })
            }
            Sink::Whole => {
                let place = self.place(node, region, plan)?;
                // A look at a large value leaves it on the device.
                let is_small_look =
                    matches!(self.existing, Existing::Look(_)) && node.bytes() <= self.limits.memory / 16;
                if (matches!(self.existing, Existing::Consumed) || is_small_look) && !self.cx.device.is_host()
                {
                    // It has yet to be copied to the host.
                    self.overhead += Memory::footprint(node.bytes()) * usize::from(node.resident().is_none());
                }
                self.hand_over(Delivery::Whole { place });
            }
            Sink::Held => _ = self.place(node, region, plan)?,
            Sink::Caller(number) => _ = self.compute(node, region, Some(number), plan)?,
            Sink::Runs { first, .. } if first == node.size() => {}
            Sink::Runs { first, batch } => self.stream_runs(node, first, batch, plan)?,
            Sink::Boxes { .. } if node.size() == 0 => {}
            Sink::Boxes { ref chunk, workspace } => self.stream_boxes(node, chunk, workspace)?,
        }
        Ok(())
    }

    /// Adds the delivery of a result that is in memory.
    fn hand_over(&mut self, delivery: Delivery) {
        let mut reads = Vec::new();
        if let Delivery::Whole { place } | Delivery::Bytes { place, .. } = &delivery {
            self.note_read(place);
            reads.extend(if let Place::Buffer(id) = place { Some(*id) } else { None });
        }
        self.push(Action::Deliver(delivery), reads, 0);
    }

    /// Works out the lifetimes and the peak.
    fn finish(&mut self) -> Result<Schedule> {
        let mut steps = std::mem::take(&mut self.steps);
        let buffers = &self.buffers;
        match self.existing {
            Existing::Shared => lifetimes::assign(&mut steps, buffers, |id| buffers.owns(id)),
            Existing::Consumed => lifetimes::assign(&mut steps, buffers, |_| true),
            Existing::Look(uses) => {
                let is_retained = self.retained(uses, &steps);
                lifetimes::assign(&mut steps, buffers, |id| !is_retained(id));
            }
        }
        let is_on_host = self.cx.device.is_host();
        let existing = |id| if is_on_host { Memory::footprint(buffers.len_of(id)) } else { 0 };
        let peak = lifetimes::peak(&steps, existing).saturating_add(self.overhead);
        if peak > self.limits.memory {
            return Err(self.too_large(peak));
        }
        let Self { reads, work, chunk_bytes, .. } = *self;
        Ok(Schedule {
            steps,
            peak,
            reads,
            work,
            chunk_bytes,
            ids: buffers.ids(),
            sequential: buffers.marks(),
        })
    }

    /// Says which buffers outlive a look: its result, and those that the rest of the program may read, as far as there
    /// is room for the new ones.
    fn retained<'s>(&'s self, uses: &Uses<'_>, steps: &[Step]) -> impl Fn(BufferId) -> bool + use<'s> {
        let buffers: &'s Buffers<'s> = &self.buffers;
        let mut retained = FxHashSet::default();
        if let Some(Step { action: Action::Deliver(Delivery::Whole { place: Place::Buffer(id) }), .. }) =
            steps.last()
        {
            let node = buffers.holds(*id).map_or(0, |(node, _)| node);
            retained.extend((buffers.count_for(node) <= MOST_PARTS_RETAINED).then_some(*id));
        }
        let mut room = self.room();
        let needed = uses.needed(|node| {
            let Some(id) = buffers.whole(node) else { return false };
            let is_free = !buffers.owns(id) || retained.contains(&id);
            let fits = is_free || room.checked_sub(node.bytes()).map(|left| room = left).is_some();
            retained.extend(fits.then_some(id));
            fits
        });
        let visited: FxHashSet<usize> = uses.nodes.iter().map(|node| node.id()).collect();
        move |id| {
            let may_be_needed =
                |(node, _): (usize, &Region)| needed.contains(&node) || !visited.contains(&node);
            retained.contains(&id) || (!buffers.owns(id) && buffers.holds(id).is_some_and(may_be_needed))
        }
    }

    fn too_large(&self, bytes: usize) -> Error {
        let (needed, room) = (ByteCount(bytes), ByteCount(self.limits.memory));
        error!(
            TooLarge,
            "{needed} are needed at once, and the memory limit leaves room for {room} (--memory)"
        )
    }

    /// The output of a step that computes the last stage of `plan`, for the caller's slice with this number if any.
    fn output(&mut self, plan: &Plan, caller: Option<usize>, is_on_host: bool) -> Result<Output> {
        let (last, bytes) = (plan.last(), plan.last().bytes());
        let fits_device =
            !is_on_host && self.cx.device.memory().is_some_and(|own| bytes <= own / ROOM_DIVISOR);
        let target = match caller {
            Some(number) => Target::Caller(number),
            None if fits_device => Target::Device(self.buffers.new_id()),
            None if bytes > self.limits.memory => return Err(self.too_large(bytes)),
            None => Target::Host(self.buffers.new_id()),
        };
        Ok(Output { node: last.node.clone(), region: last.region.clone(), target })
    }
}

/// The host's memory that a step's outputs take.
fn host_bytes<'o>(outputs: impl IntoIterator<Item = &'o Output>) -> usize {
    let on_host = outputs.into_iter().filter(|output| matches!(output.target, Target::Host(_)));
    on_host.map(|output| Memory::footprint(output.bytes())).fold(0, usize::saturating_add)
}
