//! The one parallel driver: pins what tiles would share, then cuts a region until it is light.

use arrayd_graph::{Node, PinPolicy, Plan, Region};
use arrayd_kernels::Stores;
use arrayd_tensor::{Cancel, Memory, Result, Tensor};
use rayon::prelude::*;

use crate::Pool;
use crate::cache::Computed;
use crate::scratch::Scratch;
use crate::stages::Worker;

/// The work per stage that tiles are cut to: half of a small L2 cache.
const TILE: usize = 256 << 10;

/// A plan runs as it is up to this work, which leaves room for halos and for uneven cuts.
const LIGHT: usize = TILE + TILE / 2;

/// An output of this size would not stay in a shared cache, so it is written past the caches.
const UNCACHED: usize = 24 << 20;

/// What all the tiles of a request share.
pub(crate) struct Job {
    pub pool: Pool,
    pub memory: Memory,
    pub cancel: Cancel,
}

impl Job {
    /// Computes `region` of `node`, given its plan. The pins that the result reads stay in `computed`.
    pub fn compute<'g>(
        &self,
        node: &'g Node,
        region: &Region,
        plan: Plan<'g>,
        computed: &mut Computed<'_>,
    ) -> Result<Tensor> {
        let mut out = self.memory.alloc(region.size().saturating_mul(node.dtype().size()))?;
        let plan = self.pin(node, region, plan, computed)?;
        self.fill(
            node,
            region,
            plan,
            computed,
            &Scratch::new(&self.memory),
            out.len() >= UNCACHED,
            &mut out,
        )?;
        Tensor::dense(node.dtype(), &region.shape(), out.freeze())
    }

    /// Computes the plan's pins, and returns the plan for what is left.
    fn pin<'g>(
        &self,
        node: &'g Node,
        region: &Region,
        plan: Plan<'g>,
        computed: &mut Computed<'_>,
    ) -> Result<Plan<'g>> {
        if plan.stages.len() == 1 {
            return Ok(plan);
        }
        let undivided = cut_axis(region, &plan).is_none();
        let pins = plan.pins(self.policy(undivided));
        if pins.is_empty() {
            return Ok(plan);
        }
        drop(plan);
        let mut by_last_reader: Vec<_> = pins.iter().filter(|pin| pin.last_reader.is_some()).collect();
        by_last_reader.sort_by_key(|pin| std::cmp::Reverse(pin.last_reader));
        for (index, pin) in pins.iter().enumerate() {
            // Earlier pins may have taken the room that this one was chosen for.
            let bytes = pin.region.size().saturating_mul(pin.node.dtype().size());
            if pin.needed || bytes <= self.memory.available() / 2 {
                self.keep(pin.node, &pin.region, computed)?;
            }
            while let Some(spent) = by_last_reader.pop_if(|pin| pin.last_reader == Some(index)) {
                computed.remove(spent.node, &spent.region);
            }
        }
        Ok(Plan::new(node, region, computed))
    }

    fn policy(&self, undivided: bool) -> PinPolicy {
        PinPolicy { tile: LIGHT, room: self.memory.available() / 3, undivided }
    }

    /// Computes one pin.
    fn keep(&self, node: &Node, region: &Region, computed: &mut Computed<'_>) -> Result<()> {
        let mut out = self.memory.alloc(region.size().saturating_mul(node.dtype().size()))?;
        self.fill(
            node,
            region,
            Plan::new(node, region, computed),
            computed,
            &Scratch::new(&self.memory),
            out.len() >= UNCACHED,
            &mut out,
        )?;
        computed.insert(node, region.clone(), Tensor::dense(node.dtype(), &region.shape(), out.freeze())?);
        Ok(())
    }

    fn fill<'g>(
        &self,
        node: &'g Node,
        region: &Region,
        plan: Plan<'g>,
        computed: &Computed<'_>,
        scratch: &Scratch<'_>,
        streams: bool,
        out: &mut [u8],
    ) -> Result<()> {
        let worker = Worker { level: self.pool.level, cancel: &self.cancel, scratch, stores: Stores::CACHED };
        let work = plan.peak_work();
        if work <= LIGHT && streams {
            return Stores::streaming(|stores| Worker { stores, ..worker }.run(&plan, out));
        } else if work <= LIGHT {
            return worker.run(&plan, out);
        }
        let Some(axis) = cut_axis(region, &plan) else {
            // As for one element of a sum: the parallel work, if any, lies in earlier stages.
            let mut local = Computed::over(computed);
            return worker.run(&self.pin(node, region, plan, &mut local)?, out);
        };
        let len = region.0[axis].len;
        let rows = len.div_ceil(work.div_ceil(TILE).min(len));
        let tile = |index: usize| region.part(axis, index * rows..len.min((index + 1) * rows));
        if plan.stages.len() > 1
            && let Some(stage) =
                plan.repeated_by(&Plan::new(node, &tile(0), computed), len.div_ceil(rows), self.policy(false))
        {
            let mut local = Computed::over(computed);
            self.keep(stage.node, &stage.region, &mut local)?;
            return self.fill(node, region, Plan::new(node, region, &local), &local, scratch, streams, out);
        }
        drop(plan);
        let tiles = out.par_chunks_mut(out.len() / len * rows).enumerate();
        self.pool.threads.install(|| {
            tiles.try_for_each_init(
                || Scratch::new(&self.memory),
                |scratch, (index, out)| {
                    self.cancel.check()?;
                    let tile = tile(index);
                    self.fill(node, &tile, Plan::new(node, &tile, computed), computed, scratch, streams, out)
                },
            )
        })
    }
}

fn cut_axis(region: &Region, plan: &Plan<'_>) -> Option<usize> {
    region.outer_axis().filter(|_| plan.is_divisible())
}
