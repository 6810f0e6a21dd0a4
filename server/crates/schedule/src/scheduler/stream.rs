//! Steps that deliver a result a slab at a time.

use arrayd_graph::{Region, Value};
use arrayd_memory::Memory;
use arrayd_tensor::Result;

use super::compute::Offered;
use super::held::Held;
use super::tiles::spread;
use super::{Scheduler, Sink};
use crate::buffers::BufferId;
use crate::cost::{CHUNKED_SLAB, LIGHT, STREAMS, WINDOWS, batches_in_flight};
use crate::frontier::Frontier;
use crate::out_of_core::refusal;
use crate::plan::{Kernel, Place, Plan};
use crate::select::repeated_by;
use crate::slabs::{Slabs, middle, next_run};
use crate::step::{Action, Delivery, Limits, Slab};

/// The most slabs that are all sampled.
const FEW_SLABS: usize = 6;

/// The most slabs that are sampled if they differ.
const UNLIKE_SLABS: usize = 32;

impl Scheduler<'_> {
    /// Adds the delivery of `node` in C order, from the element `first` on, up to `batch` bytes at a time.
    pub(super) fn stream_runs(
        &mut self,
        node: &Value,
        first: usize,
        batch: usize,
        plan: Option<Plan>,
    ) -> Result<()> {
        let (whole, width) = (Region::whole(node.shape()), node.dtype().size());
        let mut plan = plan.map_or_else(|| self.plan(node, &whole), Ok)?;
        if plan.in_memory().is_none() && node.bytes() > batch {
            plan = self.materialise_repeated(node, plan, batch)?;
        }
        let in_memory = match plan.in_memory() {
            Some((place, bytes)) => Some((place.clone(), bytes)),
            None if node.bytes() <= batch => {
                let place = Place::Buffer(self.materialise(node, &whole, Some(plan))?);
                return self.stream_from(place, first * width..node.bytes(), batch);
            }
            None => None,
        };
        if let Some((place, bytes)) = in_memory {
            return self.stream_from(place, bytes.start + first * width..bytes.end, batch);
        }

        let reads = self.buffers_read(&plan)?;
        let limits = self.spare(&reads, batches_in_flight(batch) * Memory::footprint(batch));
        let slabs = self.slabs(node, &plan, batch, limits);
        // Each slab of a windowed gather goes through its whole table.
        let is_windowed =
            plan.stages.iter().any(|stage| matches!(stage.kernel, Kernel::WindowedGather { .. }));
        let (line_peak, line_elements) = self.sample_lines(&plan, limits)?;
        let most = (slabs.most / width).min(node.size());
        let mut elements =
            if is_windowed { most } else { slabs.run_elements()?.max(line_elements.min(most)) };
        if slabs.counts_chunks {
            let reading = plan.stages.iter().filter(|stage| stage.node.reads_chunks());
            if reading.filter_map(|stage| stage.unit_bytes()).any(|bytes| bytes > 2 * slabs.most) {
                return Err(refusal(&plan, 2 * slabs.most));
            }
            let least = (slabs.least / width).max(line_elements).clamp(1, elements);
            if let Some((elements, held)) = self.held_runs(node, &plan, least, elements, limits)? {
                let slab =
                    Slab::Runs { first, elements, batch, copies: elements * width > self.usual_slab(batch) };
                self.stream_held(node, &plan, slab, held, reads, limits);
                return Ok(());
            }
            let check = |elements| {
                let slab = Region::run(node.shape(), middle(node, elements), elements);
                slabs.check_passes(&slab, self.cached_bytes())
            };
            // A larger slab may gain nothing until it holds several lines, so the largest is tried too.
            if check(elements).is_err() {
                check(most)?;
                elements = most;
            }
        }
        // A slab that is far larger than the usual one should not outlive its turn in batches that are being sent.
        let copies = !self.cx.device.is_host() || elements * width > self.usual_slab(batch);

        // All slabs are sampled if they are few, and otherwise the first, a middle one and the last, and more if they differ.
        let after = |&position: &usize| {
            Some(position + next_run(node, position, elements).size()).filter(|&next| next < node.size())
        };
        let mut positions: Vec<_> = std::iter::successors(Some(0), after).take(FEW_SLABS + 1).collect();
        let mut typical = positions.len();
        if positions.len() > FEW_SLABS {
            // The run after the middle one starts at a chunk boundary, as real slabs do. The last may not.
            let middle = middle(node, elements);
            let aligned = after(&middle).filter(|_| slabs.counts_chunks).unwrap_or(middle);
            positions = vec![0, aligned, node.size() - Region::run(node.shape(), 0, elements).size()];
            typical = 2;
        }
        if typical < positions.len() && !plan.is_regular() {
            let first = Region::run(node.shape(), 0, elements).size();
            let starts = spread(node.size().div_ceil(first), UNLIKE_SLABS).map(|number| number * first);
            positions.extend(starts.filter(|&start| start > 0));
        }
        let samples: Vec<_> =
            positions.into_iter().map(|position| next_run(node, position, elements)).collect();
        let with_line =
            if line_peak > 0 { line_peak.saturating_add(Memory::footprint(elements * width)) } else { 0 };
        let workspace = self.sample_slabs(node, &samples, typical, limits)?.max(with_line);
        self.work = self.work.saturating_add(plan.total_work());
        let slab = Slab::Runs { first, elements, batch, copies };
        self.push(
            Action::Deliver(Delivery::Slabs { node: node.clone(), slab, held: 0, limits }),
            reads,
            workspace,
        );
        Ok(())
    }

    /// Adds the delivery of `node`, which has this `plan`, in slabs that hold their chunks.
    fn stream_held(
        &mut self,
        node: &Value,
        plan: &Plan,
        slab: Slab,
        held: Held,
        reads: Vec<BufferId>,
        limits: Limits,
    ) {
        self.reads.add(held.reads);
        self.work = self.work.saturating_add(plan.total_work());
        let delivery = Delivery::Slabs { node: node.clone(), slab, held: held.chunk_bytes, limits };
        self.push(Action::Deliver(delivery), reads, held.workspace);
    }

    fn stream_from(&mut self, place: Place, bytes: std::ops::Range<usize>, batch: usize) -> Result<()> {
        // What is on a device is downloaded into each batch.
        let copies = !self.cx.device.is_host()
            && place.buffer(&self.buffers).is_none_or(|buffer| buffer.resident().is_none());
        self.hand_over(Delivery::Bytes { place, bytes, batch, copies });
        Ok(())
    }

    /// Adds the delivery of `node` in boxes of whole chunks of the shape `chunk`.
    pub(super) fn stream_boxes(&mut self, node: &Value, chunk: &[usize], workspace: usize) -> Result<()> {
        let plan = self.plan(node, &Region::whole(node.shape()))?;
        let plan = self.materialise_repeated(node, plan, self.chunked_slab())?;
        let reads = self.buffers_read(&plan)?;
        let limits = self.spare(&reads, 0);
        let slabs = self.slabs(node, &plan, self.chunked_slab(), limits);
        let shape = slabs.box_shape(chunk)?;
        let first = Region::whole(&shape);
        let writing = Memory::footprint(first.size() * node.dtype().size()).saturating_add(workspace);
        if slabs.counts_chunks {
            slabs.check_passes(&first, self.cached_bytes())?;
            if let Some((axis, held)) = self.held_boxes(node, &plan, &shape, writing, limits)? {
                self.stream_held(node, &plan, Slab::Boxes { shape, axis }, held, reads, limits);
                return Ok(());
            }
        }
        // Some boxes along the diagonal, which meet the chunks that they read at different offsets.
        let diagonal = (0..FEW_SLABS).map(|step| {
            let spans = node.shape().iter().zip(&shape).map(|(&len, &side)| {
                let start = (len.div_ceil(side) - 1) * step / (FEW_SLABS - 1) * side;
                (start..len.min(start + side)).into()
            });
            Region(spans.collect())
        });
        let computing = self.sample_slabs(node, &diagonal.collect::<Vec<_>>(), 1, limits)?;
        self.work = self.work.saturating_add(plan.total_work());
        let slab = Slab::Boxes { axis: shape.len().saturating_sub(1), shape };
        let delivery = Delivery::Slabs { node: node.clone(), slab, held: 0, limits };
        self.push(Action::Deliver(delivery), reads, computing.max(writing));
        Ok(())
    }

    /// The most bytes of chunks that the server's cache keeps for one request.
    fn cached_bytes(&self) -> usize {
        self.limits.memory / 2
    }

    fn chunked_slab(&self) -> usize {
        CHUNKED_SLAB.min(self.limits.memory / WINDOWS)
    }

    /// The slab of a result that repeats nothing: one batch, or enough to keep a large device busy.
    fn usual_slab(&self, batch: usize) -> usize {
        let busy = self.cx.device.slab_bytes(self.limits.threads);
        batch.max(if !self.cx.device.is_host() { busy } else { busy.min(self.limits.memory / STREAMS) })
    }

    fn slabs<'s>(&'s self, node: &'s Value, plan: &Plan, batch: usize, limits: Limits) -> Slabs<'s> {
        let counts_chunks = self.is_out_of_core(plan);
        let least =
            self.usual_slab(batch).max(if counts_chunks { self.chunked_slab() / self.economy } else { 0 });
        let most =
            if !self.cx.device.is_host() { least } else { least.max(limits.memory / 2 / self.economy) };
        Slabs { planner: self.planner(), node, least, most, counts_chunks }
    }

    /// Materialises the stages that each slab of about `bytes` would compute again, as far as there is room. Returns
    /// the plan for what is left of `node`.
    fn materialise_repeated(&mut self, node: &Value, mut plan: Plan, bytes: usize) -> Result<Plan> {
        let mut offered = Offered::default();
        while plan.stages.len() > 1 || plan.last().unit_bytes().is_some() {
            let elements = self.slabs(node, &plan, bytes, self.limits).least / node.dtype().size();
            let slab = Region::run(node.shape(), middle(node, elements), elements);
            let is_repeated = repeated_by(&self.plan(node, &slab)?, node.size() / slab.size());
            let is_wanted = |at: usize| is_repeated(&plan.stages[at]) && offered.is_new(&plan.stages[at]);

            let frontier = self.is_out_of_core(&plan).then(|| Frontier::new(&plan));
            let in_memory = (0..plan.stages.len()).rfind(|&at| {
                let stage = &plan.stages[at];
                let reads_chunks = frontier.as_ref().is_some_and(|frontier| frontier.reads_chunks(at));
                !reads_chunks && stage.work() > LIGHT && stage.bytes() <= self.room() && is_wanted(at)
            });
            let chosen = match (in_memory, &frontier) {
                (Some(at), _) => vec![&plan.stages[at]],
                (None, Some(frontier)) => {
                    frontier.choose(false, 0, &mut (self.room() / 2 * 3), |_| false, is_wanted)
                }
                (None, None) => Vec::new(),
            };
            let regions: Vec<_> =
                chosen.into_iter().map(|stage| (stage.node.clone(), stage.region.clone())).collect();
            match &regions[..] {
                [] => break,
                [(node, region)] => _ = self.materialise(node, region, None)?,
                _ => self.materialise_together(&regions)?,
            }
            regions.iter().for_each(|(node, region)| offered.add(node, region));
            plan = self.plan(node, &Region::whole(node.shape()))?;
        }
        self.can_economise = true;
        Ok(plan)
    }

    /// The most memory that computing one of these slabs of `node` takes. The reads of the first `typical` ones
    /// stand for those of all slabs.
    fn sample_slabs(
        &mut self,
        node: &Value,
        slabs: &[Region],
        typical: usize,
        limits: Limits,
    ) -> Result<usize> {
        let mut slabs: Vec<&Region> = slabs.iter().collect();
        slabs.dedup();
        let (mut peak, sampled) = (0, slabs.iter().take(typical).map(|slab| slab.size() as f64).sum::<f64>());
        for (at, slab) in slabs.into_iter().enumerate() {
            let sample = self.sample(node, slab.clone(), Sink::Whole, limits)?;
            if at < typical {
                self.reads.add(sample.reads.times(node.size() as f64 / sampled));
            }
            peak = sample.peak.max(peak);
        }
        Ok(peak)
    }
}
