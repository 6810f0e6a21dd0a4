//! Schedules that are made once and run for many inputs.
//!
//! The graph is built over placeholders, which have the inputs' dtypes and shapes and no elements. So no input's data can
//! have decided the schedule. Each run binds its own inputs to the placeholders.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use arrayd_graph::{Primitive, Region, Value};
use arrayd_schedule::cost::{INLINE, RECORDED_INLINE};
use arrayd_schedule::{Action, Buffers, Limits, Looks, Method, Root, Schedule, Step};
use arrayd_tensor::{Buffer, Result};

use super::Executor;

/// A schedule of results on the CPU, with the values in it that no input changes.
pub struct Recording {
    /// Its figures. Its steps have moved to `steps`.
    schedule: Schedule,
    steps: VecDeque<Arc<Step>>,
    constants: Buffers<'static>,
    /// Whether it is so little work that it runs on one thread, outside the pool.
    is_inline: bool,
}

impl Recording {
    /// The [work](Schedule::work) of one run.
    pub fn work(&self) -> usize {
        self.schedule.work
    }

    /// The most work that the thread which received a call may take on for it.
    pub fn inline_work(&self) -> usize {
        if self.is_inline { RECORDED_INLINE } else { INLINE }
    }

    /// The number of its steps.
    pub fn steps(&self) -> usize {
        self.steps.len()
    }
}

impl Executor {
    /// Schedules `roots` for later runs. What no input changes, such as a window, is computed now as far as it fits in
    /// `room` bytes. Every source but the placeholders must have been fetched.
    pub fn record(&mut self, roots: &[Root], mut room: usize) -> Result<Recording> {
        for constant in constants(roots) {
            if self.buffers.whole(&constant).is_some() || constant.bytes() > room {
                continue;
            }
            room -= constant.bytes();
            let region = Region::whole(constant.shape());
            let elements = self.runner().part(&constant, &region, self.limits(), &self.buffers)?;
            let id = self.buffers.new_id();
            self.buffers.insert(id, &constant, region, Some(elements.buffer().clone()));
        }
        Looks::retain_for(&mut self.buffers, roots.iter().map(|root| &root.node));
        let mut schedule = self.schedule(roots)?;
        let mut is_inline = false;
        if schedule.work <= RECORDED_INLINE {
            let limits = Limits { threads: 1, ..self.limits() };
            let alone = Schedule::of_results(self.runner().context(), &self.buffers, limits, roots)?;
            is_inline = alone.work <= RECORDED_INLINE && alone.steps.iter().all(is_plain);
            schedule = if is_inline { alone } else { schedule };
        }
        let steps = std::mem::take(&mut schedule.steps).into_iter().map(|mut step| {
            step.fetches.clear();
            Arc::new(step)
        });
        Ok(Recording {
            steps: steps.collect(),
            schedule,
            is_inline,
            constants: std::mem::take(&mut self.buffers),
        })
    }

    /// As [`start`](Self::start), for the results that were recorded. `inputs` has each placeholder with its input.
    pub fn replay<'i>(
        &mut self,
        recording: &Recording,
        inputs: impl Iterator<Item = (&'i Buffer, &'i Buffer)>,
    ) -> Result<()> {
        self.buffers = recording.constants.clone();
        inputs.for_each(|(placeholder, input)| self.buffers.bind(placeholder, input.clone()));
        self.env.inline_work = recording.inline_work();
        self.admit(&recording.schedule)?;
        self.steps = recording.steps.clone();
        Ok(())
    }
}

/// Whether `step` only runs programs that have been compiled, or hands over a result.
fn is_plain(step: &Step) -> bool {
    match &step.action {
        Action::Compute(jobs) => jobs.iter().all(|job| match &job.method {
            Method::Whole { .. } | Method::Overwrite { .. } => true,
            Method::Tiles(tiles) => !tiles.are_parts,
            Method::Strips(_)
            | Method::Boxes { .. }
            | Method::CarriedScan { .. }
            | Method::WindowedGather { .. } => false,
        }),
        Action::OutOfCore(_) => false,
        Action::Deliver(_) => true,
    }
}

/// The values that `roots` need computed and that no input changes, without those that only such values read. For a view,
/// which may repeat its elements, it is the value beneath if that is no larger.
fn constants(roots: &[Root]) -> Vec<Value> {
    let mut waiting: Vec<&Value> = roots.iter().map(|root| &root.node).collect();
    let (mut seen, mut found) = (HashSet::new(), Vec::new());
    while let Some(node) = waiting.pop() {
        if node.resident().is_some() || !seen.insert(node.id()) {
            continue;
        }
        let is_view = matches!(node.primitive(), Primitive::View(_) | Primitive::Variable);
        if node.awaits_input() || (is_view && node.inputs()[0].size() <= node.size()) {
            waiting.extend(node.inputs());
        } else {
            found.push(node.clone());
        }
    }
    found.sort_by_key(|node| node.id());
    found
}
