//! The one parallel driver: pins what tiles would share, then cuts a region until it is light.

use arrayd_graph::{Computed, Node, PinPolicy, Plan, Region};
use arrayd_kernels::Stores;
use arrayd_tensor::{BufferMut, Cancel, Memory, Result, Tensor};

use crate::Pool;
use crate::scratch::Scratch;
use crate::stages::Worker;

/// The work per stage that tiles are cut to: half of a small L2 cache.
const TILE: usize = 256 << 10;

/// A plan runs as it is up to this work, which leaves room for halos and for uneven cuts.
const LIGHT: usize = TILE + TILE / 2;

/// Parts with more work than this would overstay a worker's turn. They are taken one after another,
/// and each is cut again.
const LONG_TILE: usize = 32 << 20;

/// A plan that cannot be cut would overstay a turn with more work than this in all.
const LONG_STAGE: usize = 256 << 20;

/// An output of this size would not stay in a shared cache, so it is written past the caches.
const UNCACHED: usize = 24 << 20;

/// What all the tiles of a request share.
pub(crate) struct Job {
    pub pool: Pool,
    pub memory: Memory,
    pub cancel: Cancel,
}

impl Job {
    /// Computes a plan's region. The pins that the result reads stay in `computed`, and so do the
    /// others if `more` regions of the same value will follow and there is room.
    pub fn compute(&self, plan: Plan<'_>, computed: &mut Computed<'_>, more: bool) -> Result<BufferMut> {
        let mut out = self.memory.alloc(plan.last().bytes())?;
        let plan = self.pin(plan, computed, more)?;
        self.fill(plan, computed, &Scratch::new(&self.memory), out.len() >= UNCACHED, &mut out)?;
        Ok(out)
    }

    /// Computes the plan's pins, and returns the plan for what is left.
    fn pin<'g>(&self, plan: Plan<'g>, computed: &mut Computed<'_>, more: bool) -> Result<Plan<'g>> {
        if plan.stages.len() == 1 {
            return Ok(plan);
        }
        if let (None, Some(indices)) = (plan.last().cut_axis(LIGHT), plan.unread_indices(self.policy(true))) {
            self.keep(indices.node, &indices.region, computed)?;
            return self.pin(Plan::new(plan.last().node, &plan.last().region, computed), computed, more);
        }
        let pins = plan.pins(self.policy(plan.last().cut_axis(LIGHT).is_none()));
        if pins.is_empty() {
            return Ok(plan);
        }
        let (node, region) = (plan.last().node, plan.last().region.clone());
        drop(plan);
        let mut by_last_reader: Vec<_> = pins.iter().filter(|pin| pin.last_reader.is_some()).collect();
        by_last_reader.sort_by_key(|pin| std::cmp::Reverse(pin.last_reader));
        for (index, pin) in pins.iter().enumerate() {
            // Earlier pins may have taken the room that this one was chosen for.
            let bytes = pin.region.size().saturating_mul(pin.node.dtype().size());
            if pin.needed || bytes <= self.memory.available() / 2 {
                self.keep(pin.node, &pin.region, computed)?;
            }
            let has_room = more && computed.bytes() <= self.memory.available() / 4;
            while let Some(spent) = by_last_reader.pop_if(|pin| !has_room && pin.last_reader <= Some(index)) {
                computed.remove(spent.node, &spent.region);
            }
        }
        Ok(Plan::new(node, &region, computed))
    }

    fn policy(&self, undivided: bool) -> PinPolicy {
        PinPolicy { tile: LIGHT, room: self.memory.available() / 3, undivided }
    }

    /// Computes one pin.
    fn keep(&self, node: &Node, region: &Region, computed: &mut Computed<'_>) -> Result<()> {
        let mut out = self.memory.alloc(region.size().saturating_mul(node.dtype().size()))?;
        self.fill(
            Plan::new(node, region, computed),
            computed,
            &Scratch::new(&self.memory),
            out.len() >= UNCACHED,
            &mut out,
        )?;
        computed.insert(node, region.clone(), Tensor::dense(node.dtype(), &region.shape(), out.freeze())?);
        Ok(())
    }

    fn fill(
        &self,
        plan: Plan<'_>,
        computed: &Computed<'_>,
        scratch: &Scratch<'_>,
        streams: bool,
        out: &mut [u8],
    ) -> Result<()> {
        let work = plan.peak_work();
        if work <= LIGHT && streams {
            return Stores::streaming(|stores| {
                Worker { stores, ..self.worker(scratch, false) }.run(&plan, out)
            });
        } else if work <= LIGHT {
            return self.worker(scratch, false).run(&plan, out);
        }
        let Some(axis) = plan.last().cut_axis(LIGHT) else {
            // One element of a sum, or one long line to sort: only the stage itself can share its work.
            let mut local = Computed::over(computed);
            let plan = self.pin(plan, &mut local, false)?;
            let threads = if plan.total_work() > LONG_STAGE { &self.pool.long } else { &self.pool.threads };
            return threads.install(|| self.worker(&Scratch::new(&self.memory), true).run(&plan, out));
        };
        let (node, region) = (plan.last().node, plan.last().region.clone());
        let len = region.0[axis].len;
        let rows = len.div_ceil(work.div_ceil(TILE).min(len));
        let tile = |index: usize| {
            Plan::new(node, &region.part(axis, index * rows..len.min((index + 1) * rows)), computed)
        };
        let (count, first) = (len.div_ceil(rows), tile(0));
        if let Some(stage) = plan
            .unread_indices(self.policy(false))
            .or_else(|| plan.repeated_by(&first, count, self.policy(false)))
        {
            let mut local = Computed::over(computed);
            self.keep(stage.node, &stage.region, &mut local)?;
            return self.fill(Plan::new(node, &region, &local), &local, scratch, streams, out);
        }
        let in_turn = first.peak_work() > LONG_TILE
            && !self.pool.is_worker()
            && first.last().batch_axes(LIGHT).is_none();
        drop((plan, first));
        let mut tiles = out.chunks_mut(out.len() / len * rows).enumerate();
        let fill = |scratch: &Scratch<'_>, (index, out)| {
            self.cancel.check()?;
            self.fill(tile(index), computed, scratch, streams, out)
        };
        if in_turn {
            return tiles.try_for_each(|each| fill(scratch, each));
        }
        self.pool.share(tiles, || Scratch::new(&self.memory), fill)
    }

    fn worker<'a>(&'a self, scratch: &'a Scratch<'a>, parallel: bool) -> Worker<'a> {
        Worker { level: self.pool.level, cancel: &self.cancel, scratch, stores: Stores::CACHED, parallel }
    }
}
