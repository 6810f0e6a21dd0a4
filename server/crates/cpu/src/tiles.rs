//! The one parallel driver: pins what tiles would share, then cuts a region until it is light.

use std::ops::Range;

use arrayd_graph::{Computed, Node, PinPolicy, Plan, Region};
use arrayd_kernels::Stores;
use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Result, Tensor};

use crate::Pool;
use crate::chunks::Chunks;
use crate::cuts::{self, TILE, rows_per_tile};
use crate::scratch::Scratch;
use crate::stages::Worker;
use crate::straight;

/// A plan runs as it is up to this work, which leaves room for halos and for uneven cuts.
const LIGHT: usize = TILE + TILE / 2;

/// Up to this total work, a few tenths of a millisecond, waking another thread would cost more than it saves.
pub const SOLO: usize = 8 << 20;

/// Parts with more work than this would overstay a worker's turn. They are taken one after another,
/// and each is cut again.
const LONG_TILE: usize = 32 << 20;

/// A pin of this size would not stay in a shared cache, so it is written past the caches.
const STREAMED_PIN: usize = 24 << 20;

/// So is a result of this size, since nothing reads it at once.
const STREAMED_RESULT: usize = 8 << 20;

/// What all the tiles of a request share.
pub(crate) struct Job {
    pub pool: Pool,
    pub memory: Memory,
    pub cancel: Cancel,
    pub chunks: Chunks,
}

impl Job {
    /// Computes a plan's region. The pins that the result reads stay in `computed`, and so do the
    /// others if `more` regions of the same value will follow and there is room.
    pub fn compute(&self, plan: Plan<'_>, computed: &mut Computed<'_>, more: bool) -> Result<BufferMut> {
        let mut out = self.memory.alloc(plan.last().bytes())?;
        self.compute_into(plan, computed, more, &mut out).map(|()| out)
    }

    /// As [`compute`](Self::compute), into a buffer of the region's size.
    pub fn compute_into(
        &self,
        plan: Plan<'_>,
        computed: &mut Computed<'_>,
        more: bool,
        out: &mut [u8],
    ) -> Result<()> {
        let plan = self.pin(plan, computed, more)?;
        self.fill(plan, computed, &Scratch::new(&self.memory), out.len() >= STREAMED_RESULT, out)
    }

    /// Computes each plan into its buffer. If they can be cut alike, a tile of each follows the same tile of
    /// the others, so that what they all read passes through memory once.
    pub fn compute_together(
        &self,
        mut all: Vec<(Plan<'_>, &mut [u8])>,
        computed: &Computed<'_>,
    ) -> Result<()> {
        let Some((axis, rows)) = self.common_cut(&all, computed) else {
            let alone = |(plan, out)| self.compute_into(plan, &mut Computed::over(computed), false, out);
            return all.into_iter().try_for_each(alone);
        };
        let len = all[0].0.last().region.0[axis].len;
        let mut parts: Vec<_> =
            all.iter_mut().map(|(plan, out)| (plan.last(), out.chunks_mut(out.len() / len * rows))).collect();
        let tiles = (0..len).step_by(rows).map(|first| {
            let outs = parts.iter_mut().filter_map(|(stage, outs)| Some((*stage, outs.next()?)));
            (first..len.min(first + rows), outs.collect::<Vec<_>>())
        });
        self.share(tiles, |scratch, (rows, outs)| {
            self.cancel.check()?;
            outs.into_iter().try_for_each(|(stage, out)| {
                let tile = Plan::new(stage.node, &stage.region.part(axis, rows.clone()), computed);
                self.fill(tile, computed, scratch, false, out)
            })
        })
    }

    /// The axis and the length of light tiles that suit all of several plans, none of which needs a pin.
    fn common_cut(&self, all: &[(Plan<'_>, &mut [u8])], computed: &Computed<'_>) -> Option<(usize, usize)> {
        let [(lead, _), _, ..] = all else { return None };
        let (axis, shape) = (lead.last().cut_axis(LIGHT)?, lead.last().region.shape());
        let work = all.iter().map(|(plan, _)| plan.peak_work()).max().filter(|&work| work > LIGHT)?;
        let rows = rows_per_tile(shape[axis], work, TILE);
        let suits = |plan: &Plan<'_>| {
            let last = plan.last();
            (last.region.shape() == shape && last.cut_axis(LIGHT) == Some(axis))
                && plan.pins(self.policy(false)).is_empty()
                && Plan::new(last.node, &last.region.part(axis, 0..rows), computed).peak_work() <= LIGHT
        };
        all.iter().all(|(plan, _)| suits(plan)).then_some((axis, rows))
    }

    /// Computes the pins that need no chunks, which each task of a sweep would otherwise compute again.
    pub fn pin_all_but_chunks(&self, plan: &Plan<'_>, computed: &mut Computed<'_>) -> Result<()> {
        for pin in plan.pins(self.policy(false)).iter().filter(|pin| !pin.node.reads_chunks()) {
            if pin.region.size().saturating_mul(pin.node.dtype().size()) <= self.memory.available() / 3 {
                self.keep(pin.node, &pin.region, computed)?;
            }
        }
        Ok(())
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
            out.len() >= STREAMED_PIN,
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
        if work <= LIGHT {
            return self.run(&plan, scratch, streams, out);
        }
        let (is_solo, is_straight) = (plan.total_work() <= SOLO, straight::is_straight(&plan));
        if is_solo && (is_straight || plan.last().cut_axis(LIGHT).is_none()) {
            return self.run(&plan, scratch, streams, out);
        }
        let Some(axis) = plan.last().cut_axis(LIGHT) else {
            // One element of a sum, or one long line to sort: only the stage itself can share its work.
            let mut local = Computed::over(computed);
            let plan = self.pin(plan, &mut local, false)?;
            let run = || self.worker(&Scratch::new(&self.memory), true).run(&plan, out);
            return self.pool.install(&self.cancel, run);
        };
        let (node, region) = (plan.last().node, plan.last().region.clone());
        let (len, cuts) = (region.0[axis].len, cuts::of(&plan, axis, is_straight, self.pool.size()));
        let tile = |rows: Range<usize>| Plan::new(node, &region.part(axis, rows), computed);
        let (count, first) = (cuts.len(), tile(cuts.clone().next().unwrap_or_default()));
        if let Some(stage) = plan
            .unread_indices(self.policy(false))
            .or_else(|| plan.repeated_by(&first, count, self.policy(false)))
        {
            let mut local = Computed::over(computed);
            self.keep(stage.node, &stage.region, &mut local)?;
            return self.fill(Plan::new(node, &region, &local), &local, scratch, streams, out);
        }
        let in_turn = is_solo
            || first.peak_work() > LONG_TILE
                && !self.pool.is_worker()
                && first.last().batch_axes(LIGHT).is_none();
        let is_final = is_straight && first.peak_work() <= LONG_TILE / 4 && count >= self.pool.size();
        drop((plan, first));
        let (row_bytes, mut rest) = (out.len() / len, out);
        let mut tiles = cuts.map(|rows| {
            let out = rest.split_off_mut(..rows.len() * row_bytes).expect("the cuts add up to the whole");
            (rows, out)
        });
        let fill = |scratch: &Scratch<'_>, (rows, out)| {
            crate::pool::checkpoint(&self.cancel)?;
            match tile(rows) {
                tile if is_final && straight::is_straight(&tile) => self.run(&tile, scratch, streams, out),
                tile => self.fill(tile, computed, scratch, streams, out),
            }
        };
        if in_turn {
            return tiles.try_for_each(|each| fill(scratch, each));
        }
        self.share(tiles, fill)
    }

    /// Runs `work` for each of `tiles` on the pool.
    fn share<T>(
        &self,
        tiles: impl ExactSizeIterator<Item = T> + Send,
        work: impl Fn(&Scratch<'_>, T) -> Result<()> + Sync,
    ) -> Result<()> {
        let count = tiles.len();
        let tiles = parking_lot::Mutex::new(tiles);
        let next = || tiles.lock().next();
        let scratch = || Ok(Scratch::new(&self.memory));
        let each = |scratch: &mut Scratch<'_>, _| next().map_or(Ok(()), |tile| work(scratch, tile));
        self.pool.for_each(count, self.pool.size(), &self.cancel, scratch, each)
    }

    /// Runs a plan as it is, on this thread.
    fn run(&self, plan: &Plan<'_>, scratch: &Scratch<'_>, streams: bool, out: &mut [u8]) -> Result<()> {
        let worker = self.worker(scratch, false);
        match streams {
            true => Stores::streaming(self.pool.level(), |stores| Worker { stores, ..worker }.run(plan, out)),
            false => worker.run(plan, out),
        }
    }

    fn worker<'a>(&'a self, scratch: &'a Scratch<'a>, parallel: bool) -> Worker<'a> {
        let Self { pool, cancel, chunks, .. } = self;
        Worker { level: pool.level(), cancel, scratch, chunks, stores: Stores::CACHED, parallel }
    }
}
