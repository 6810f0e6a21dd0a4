//! One compiled program for many tiles.
//!
//! Every region and offset in a plan is a linear function of the tile's position, as long as the tile stays within
//! the same part of each join. So if the first and the last of a row of tiles have plans that differ only in those
//! numbers, each tile between them has that plan too, and its numbers can be interpolated.

use std::ops::RangeInclusive;

use arrayd_graph::{Primitive, Region, Value};
use arrayd_tensor::Result;

use crate::device::Program;
use crate::plan::{Kernel, Plan, Stage};
use crate::planner::Planner;

/// A program, and how its regions and offsets move from one tile to the next.
pub struct Template {
    /// The numbers of the tiles that it serves.
    pub tiles: RangeInclusive<usize>,
    /// The program of the first of them.
    pub program: Program,
    /// The [work](Plan::total_work) of each.
    pub work: usize,
    /// For each stage, how far its region moves along each axis, and then how far each operand's offset moves.
    moves: Vec<isize>,
}

impl Template {
    /// The template of `tiles` of `node`, if they are alike. `program` is that of the first, and `ends` has the regions
    /// of the first and the last.
    pub(crate) fn new(
        planner: Planner<'_>,
        node: &Value,
        tiles: RangeInclusive<usize>,
        ends: &[Region; 2],
        program: Program,
    ) -> Result<Option<Self>> {
        let distance = (tiles.end() - tiles.start()) as isize;
        let Some(fused) = moves(&program.plan, &planner.plan(node, &ends[1])?, distance) else {
            return Ok(None);
        };
        // Fusion hides the regions of the stages that it removes, and offsets alone can agree by chance: those of `v`
        // in `(m + v).ravel() * 2` wrap around at each row.
        let is_even =
            moves(&planner.unfused(node, &ends[0])?, &planner.unfused(node, &ends[1])?, distance).is_some();
        Ok(is_even.then(|| Self { tiles, work: program.plan.total_work(), program, moves: fused }))
    }

    /// Makes `plan`, which is a copy of the program's, the plan of the tile with this number.
    pub fn move_to(&self, plan: &mut Plan, tile: usize) {
        let distance = (tile - self.tiles.start()) as isize;
        let mut moves = self.moves.iter().map(|step| step * distance);
        for (stage, first) in plan.stages.iter_mut().zip(&self.program.plan.stages) {
            for ((span, first), by) in stage.region.0.iter_mut().zip(&first.region.0).zip(&mut moves) {
                span.start = first.start.wrapping_add_signed(by);
            }
            for ((operand, first), by) in stage.operands.iter_mut().zip(&first.operands).zip(&mut moves) {
                operand.layout.offset = first.layout.offset.wrapping_add_signed(by);
            }
        }
    }
}

/// The moves from tile to tile, if `last` is `first` moved evenly over `distance` tiles.
fn moves(first: &Plan, last: &Plan, distance: isize) -> Option<Vec<isize>> {
    if first.branches.is_none() || first.branches != last.branches || first.stages.len() != last.stages.len()
    {
        return None;
    }
    let each = |from: usize, to: usize| {
        Some(to as isize - from as isize).filter(|all| all % distance == 0).map(|all| all / distance)
    };
    let mut moves = Vec::new();
    for (a, b) in first.stages.iter().zip(&last.stages) {
        if a.node.id() != b.node.id() || a.kernel != b.kernel || a.operands.len() != b.operands.len() {
            return None;
        }
        let start = moves.len();
        for (a, b) in a.region.0.iter().zip(&b.region.0) {
            moves.push(each(a.start, b.start).filter(|_| (a.step, a.len) == (b.step, b.len))?);
        }
        if !keeps_its_rows(a, &moves[start..]) {
            return None;
        }
        for (a, b) in a.operands.iter().zip(&b.operands) {
            let is_alike = a.place == b.place
                && a.layout.shape == b.layout.shape
                && a.layout.strides == b.layout.strides;
            // An earlier stage moves with its readers, so they must stay where they are within it.
            let stays_inside = a.stage().is_none() || a.layout.offset == b.layout.offset;
            moves.push(each(a.layout.offset, b.layout.offset).filter(|_| is_alike && stays_inside)?);
        }
    }
    Some(moves)
}

/// A reshape is copied as partial rows around whole ones. Those keep their shapes only if it moves by whole rows.
fn keeps_its_rows(stage: &Stage, moves: &[isize]) -> bool {
    let (&Primitive::Merge { axis, count }, Kernel::Assemble(_)) = (stage.node.primitive(), &stage.kernel)
    else {
        return true;
    };
    let row: usize = stage.node.inputs()[0].shape()[axis + 1..axis + count].iter().product();
    stage.node.resident().is_some() || moves[axis].unsigned_abs().is_multiple_of(row)
}
