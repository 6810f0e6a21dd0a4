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
            work > policy.tile && is_repeated && stage.bytes() <= policy.room
        })
    }

    /// For each stage that is to be pinned, whether that is needed or only faster.
    fn choose(&self, PinPolicy { tile, room, undivided }: PinPolicy) -> Vec<Option<bool>> {
        let last = self.stages.len() - 1;
        let (mut repeated, mut feeds_last) = (vec![false; last + 1], vec![false; last + 1]);
        let heavy = self.peak_work() > tile;
        let mut shuffled = vec![false; last + 1];
        for (at, stage) in self.stages.iter().enumerate().rev() {
            for (index, operand) in stage.operands.iter().enumerate() {
                let Some(read) = operand.stage() else { continue };
                shuffled[read] |= shuffled[at] || !is_in_order(&operand.layout);
                repeated[read] |= heavy && is_read_by_many_tiles(stage, index, tile);
                repeated[read] |= heavy && shuffled[read] && has_gaps(operand, &self.stages[read]);
                feeds_last[read] |= at == last;
            }
        }

        let mut pinned = vec![None; last + 1];
        // The largest work, and the longest chain, behind each stage since the last pin.
        let mut behind = vec![(0, 0); last];
        for (at, stage) in self.stages[..last].iter().enumerate() {
            let reads = stage.operands.iter().filter_map(Operand::stage).map(|read| behind[read]);
            let (work, chain) = reads.fold((stage.work(), 0), |a, b| (a.0.max(b.0), a.1.max(b.1)));
            let chain = chain + STAGE_LENGTH + stage.passes();
            let needed = work > tile && (!stage.is_divisible() || (undivided && feeds_last[at]));
            let funnel = work > tile && work / FUNNEL >= stage.bytes();
            if needed || (stage.bytes() <= room && (funnel || repeated[at] || chain >= CHAIN)) {
                pinned[at] = Some(needed);
            } else {
                behind[at] = (work, chain);
            }
        }
        pinned
    }
}

/// Most of a node is pinned as all of it, which the next regions of a stream can then use too.
fn rounded_up(stage: &Stage<'_>, room: usize) -> Region {
    let is_most = stage.region.size() > stage.node.size() / 2 && stage.node.bytes() <= room;
    if is_most { Region::whole(stage.node.shape()) } else { stage.region.clone() }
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
