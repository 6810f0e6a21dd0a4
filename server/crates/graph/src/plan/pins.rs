//! Chooses the stages to compute once and keep, before a plan's region is cut into tiles.
//!
//! A pin never changes a result, only how often something is computed.

use super::{Kernel, Operand, Plan, Stage};
use crate::{Node, Region};

/// A stage is a funnel if it is this many times smaller than the work behind it.
const FUNNEL: usize = 64;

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
                    region: stage.region.clone(),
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

    /// For each stage that is to be pinned, whether that is needed or only faster.
    fn choose(&self, PinPolicy { tile, room, undivided }: PinPolicy) -> Vec<Option<bool>> {
        let last = self.stages.len() - 1;
        let (mut repeated, mut feeds_last) = (vec![false; last + 1], vec![false; last + 1]);
        let heavy = self.peak_work() > tile;
        for (at, stage) in self.stages.iter().enumerate() {
            for (index, operand) in stage.operands.iter().enumerate() {
                let Some(read) = operand.stage() else { continue };
                repeated[read] |= heavy && is_read_by_many_tiles(stage, index, tile);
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
