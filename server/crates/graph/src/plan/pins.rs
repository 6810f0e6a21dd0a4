//! Chooses the stages to compute once and keep, before a plan's region is cut into tiles.
//!
//! A pin never changes a result, only how often something is computed.

use arrayd_tensor::Layout;
use rustc_hash::FxHashMap;

use super::{Kernel, Operand, Plan, Stage};
use crate::{Node, Region};

/// A stage is a funnel if it is this many times smaller than the work behind it.
const FUNNEL: usize = 64;

/// Tiles may compute a stage this many times over before it is worth a pass through memory.
const REPEATS: usize = 4;

/// A table is worth computing whole if it has no more elements than this for each one gathered:
/// about what it costs to plan one element alone.
const TABLE_RATIO: usize = 2048;

/// A chain is pinned whenever it has grown this long, so that a program which looks at its data
/// again and again does not recompute its whole past each time.
const CHAIN: usize = 128;

/// What a stage adds to the length of a chain, beyond one for each of its functions.
const STAGE_LENGTH: usize = 8;

/// The limits within which pins are chosen.
#[derive(Clone, Copy, Debug)]
pub struct PinPolicy {
    /// The most work that one tile does in one stage.
    pub tile: usize,
    /// The bytes that a pin may take.
    pub room: usize,
    /// Whether the last stage will run as it is, so that all heavy work behind it must be pinned.
    pub undivided: bool,
}

/// A region to compute ahead.
#[derive(Debug)]
pub struct Pin<'g> {
    /// The node.
    pub node: &'g Node,
    /// The part of it.
    pub region: Region,
    /// Whether the plan cannot run without it.
    pub needed: bool,
    /// The index of the last pin that reads this one, or `None` if the result itself does.
    pub last_reader: Option<usize>,
}

impl<'g> Plan<'g> {
    /// The stages that tiles would compute many times over, or could not share among threads.
    /// Each pin comes after those that it reads.
    pub fn pins(&self, policy: PinPolicy) -> Vec<Pin<'g>> {
        let pinned = self.choose(policy);
        let mut last_reader = vec![Some(0); self.stages.len()];
        last_reader[self.stages.len() - 1] = None;
        let mut pins = Vec::new();
        let mut number = pinned.iter().flatten().count();
        for (at, stage) in self.stages.iter().enumerate().rev() {
            let mut reader = last_reader[at];
            if let Some(needed) = pinned[at] {
                pins.push(Pin {
                    node: stage.node,
                    region: rounded_up(stage, policy.room),
                    needed,
                    last_reader: reader,
                });
                number -= 1;
                reader = Some(number);
            }
            for read in stage.operands.iter().filter_map(Operand::stage) {
                last_reader[read] = last_reader[read].zip(reader).map(|(a, b)| a.max(b));
            }
        }
        pins.reverse();
        pins
    }

    /// The last heavy stage, if any, of which the plan of one of `count` tiles keeps far more than its
    /// share. It should be pinned, and the cut tried again.
    ///
    /// This sees what [`pins`](Self::pins) cannot foresee, but only after a region has been cut
    /// that far, so it may find the same stage again for each neighbouring region.
    pub fn repeated_by(&self, tile: &Plan<'_>, count: usize, policy: PinPolicy) -> Option<&Stage<'g>> {
        let mut shares = FxHashMap::<usize, usize>::default();
        for stage in &tile.stages[..tile.stages.len() - 1] {
            let share = shares.entry(stage.node.id).or_default();
            *share = stage.work().max(*share);
        }
        self.stages[..self.stages.len() - 1].iter().rfind(|stage| {
            let (work, share) = (stage.work(), shares.get(&stage.node.id).copied().unwrap_or(0));
            let is_repeated = share > work / 4 * 3 || share.saturating_mul(count) / REPEATS > work;
            // Without room, a stage that needs whole lines is refused rather than repeated without end.
            work > policy.tile
                && is_repeated
                && (stage.bytes() <= policy.room || stage.batch_axes(policy.tile).is_some())
        })
    }

    /// A tile's worth of indices, if any, into a table that has no room to be computed whole. Once
    /// they are pinned, the planner can see which part of it they need.
    pub fn unread_indices(&self, policy: PinPolicy) -> Option<&Stage<'g>> {
        let gathers = self.stages.iter().filter(|stage| matches!(stage.kernel, Kernel::Gather { .. }));
        let mut reads = gathers.filter_map(|stage| stage.operands[0].stage().zip(stage.operands[1].stage()));
        let is_blind = |&(table, indices): &(usize, usize)| {
            self.stages[table].bytes() > policy.room && self.stages[indices].bytes() <= policy.tile
        };
        reads.find(is_blind).map(|(_, indices)| &self.stages[indices])
    }

    /// For each stage that is to be pinned, whether that is needed or only faster.
    fn choose(&self, PinPolicy { tile, room, undivided }: PinPolicy) -> Vec<Option<bool>> {
        let last = self.stages.len() - 1;
        let reading = self.reading(tile, undivided);
        let mut pinned = vec![None; last + 1];
        // The largest work, and the longest chain, behind each stage since the last pin.
        let mut behind = vec![(0, 0); last];
        for (at, stage) in self.stages[..last].iter().enumerate() {
            let reads = stage.operands.iter().filter_map(Operand::stage).map(|read| behind[read]);
            let (work, chain) = reads.fold((stage.work(), 0), |a, b| (a.0.max(b.0), a.1.max(b.1)));
            let chain = chain + STAGE_LENGTH + stage.passes();
            let (Reading { whole, repeated, shuffled }, unit) = (reading[at], unit_work(stage, tile));
            let units_are_cut = unit.is_some_and(|unit| unit > tile);
            let needed = (units_are_cut && stage.cut_axis(tile).is_none()) || (whole && work > tile);
            let funnel = work > tile && work / FUNNEL >= stage.bytes();
            let wanted = units_are_cut
                || funnel
                || repeated
                || (shuffled && unit.is_some() && work > tile)
                || chain >= CHAIN;
            if needed || (wanted && stage.bytes() <= room) {
                pinned[at] = Some(needed);
            } else {
                behind[at] = (work, chain);
            }
        }
        pinned
    }

    fn reading(&self, tile: usize, undivided: bool) -> Vec<Reading> {
        let (heavy, mut reading) = (self.peak_work() > tile, vec![Reading::default(); self.stages.len()]);
        for (at, stage) in self.stages.iter().enumerate().rev() {
            let is_undivided = if at + 1 == self.stages.len() {
                undivided
            } else {
                stage.cut_axis(tile).is_none() && unit_work(stage, tile).is_some_and(|unit| unit > tile)
            };
            for (index, operand) in stage.operands.iter().enumerate() {
                let Some(read) = operand.stage() else { continue };
                reading[read].shuffled |= reading[at].shuffled || !is_in_order(&operand.layout);
                reading[read].repeated |=
                    heavy && reading[read].shuffled && has_gaps(operand, &self.stages[read]);
                reading[read].whole |=
                    is_undivided || (index == 0 && matches!(stage.kernel, Kernel::Search { .. }));
                reading[read].repeated |= heavy && is_read_by_many_tiles(stage, index, tile);
            }
        }
        reading
    }
}

/// How the tiles of a plan's region read one of its stages.
#[derive(Clone, Copy, Default)]
struct Reading {
    /// Even the smallest tile needs all of it.
    whole: bool,
    /// Many tiles need the same elements.
    repeated: bool,
    /// A tile needs a little of many rows, as through a transpose.
    shuffled: bool,
}

/// The work for one line or matrix of a stage that needs those whole.
fn unit_work(stage: &Stage<'_>, tile: usize) -> Option<usize> {
    let batch = stage.batch_axes(tile)?;
    Some(stage.work() / stage.region.0[..batch].iter().map(|span| span.len).product::<usize>())
}

/// Most of a node is pinned as all of it, which the next regions of a stream can then use too.
/// But no chunk is read on the chance.
fn rounded_up(stage: &Stage<'_>, room: usize) -> Region {
    let is_most = stage.region.size() > stage.node.size() / 2 && stage.node.bytes() <= room;
    if is_most && !stage.node.reads_chunks() {
        Region::whole(stage.node.shape())
    } else {
        stage.region.clone()
    }
}

/// Whether going through `layout` in C order goes through its buffer, and not across it.
fn is_in_order(layout: &Layout) -> bool {
    let moving = layout.axes().filter(|&(len, stride)| len > 1 && stride != 0);
    moving.map(|(_, stride)| stride.unsigned_abs()).is_sorted_by(|a, b| a >= b)
}

/// Whether `operand` splits an axis of `stage`, so that a few of its columns need all between them.
fn has_gaps(operand: &Operand<'_>, stage: &Stage<'_>) -> bool {
    let moving = operand.layout.axes().filter(|&(len, stride)| len > 1 && stride != 0).count();
    moving > stage.region.0.iter().filter(|span| span.len > 1).count()
}

/// Whether different tiles of `stage` would each need the same elements of an operand.
fn is_read_by_many_tiles(stage: &Stage<'_>, index: usize, tile: usize) -> bool {
    let Operand { dtype, layout, .. } = &stage.operands[index];
    match stage.kernel {
        Kernel::Gather { axis, .. } if index == 0 => {
            let table: usize = layout.shape[axis..].iter().product();
            table > tile / 2 / dtype.size() && layout.size() / TABLE_RATIO <= stage.region.size()
        }
        Kernel::Gather { axis, .. } | Kernel::Compress { axis, .. } if index == 1 => {
            stage.region.outer_axis().is_some_and(|outer| outer < axis)
        }
        Kernel::Search { .. } if index == 0 => true,
        Kernel::MatMul
            if index == 1
                && stage.region.outer_axis().is_some_and(|outer| outer + 2 >= layout.shape.len()) =>
        {
            true
        }
        _ => {
            // A repeat inside the last few thousand elements stays within one tile.
            let mut inside = dtype.size();
            layout.axes().rev().any(|(len, stride)| {
                inside = inside.saturating_mul(len);
                stride == 0 && len > 1 && inside > tile / 2
            })
        }
    }
}
