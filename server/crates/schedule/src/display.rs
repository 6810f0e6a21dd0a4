//! Prints a schedule for people, one line for each step.

use std::fmt;

use arrayd_graph::{Function, Primitive};
use arrayd_tensor::{ByteCount, Tuple};

use crate::plan::{Kernel, Place, Plan};
use crate::step::{Action, Delivery, Job, Method, Output, Reads, Schedule, Slab, Step, Target, Tiles};

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.steps.iter().try_for_each(|step| writeln!(f, "{step}"))?;
        write!(f, "peak {}", ByteCount(self.peak))?;
        if self.reads.chunks > 0.0 { write!(f, "; reads {}", self.reads) } else { Ok(()) }
    }
}

impl fmt::Display for Reads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} in {}",
            ByteCount(self.bytes.round() as usize),
            Count(self.chunks.round() as usize, "chunk")
        )
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.action {
            Action::Compute(jobs) => write!(f, "{}", joined(jobs, " together with "))?,
            Action::OutOfCore(pass) => {
                write!(f, "{}: out of core, from {}", joined(&pass.outputs, " and "), pass.reads)?
            }
            Action::Deliver(delivery) => write!(f, "{delivery}")?,
        }
        let reads_buffers =
            !matches!(self.action, Action::Deliver(Delivery::Whole { .. } | Delivery::Bytes { .. }));
        if reads_buffers && !self.reads.is_empty() {
            let mut reads = self.reads.clone();
            reads.sort_unstable();
            reads.dedup();
            write!(f, "; reads {}", joined(&reads, ", "))?;
        }
        if self.frees.is_empty() { Ok(()) } else { write!(f, "; frees {}", joined(&self.frees, ", ")) }
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.target {
            Target::Host(id) | Target::Device(id) => write!(f, "{id}")?,
            Target::Caller(number) => write!(f, "part {number}")?,
        }
        write!(f, " = {} {} {}", name(self.node.primitive()), self.node.dtype(), Tuple(&self.region.shape()))
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.output)?;
        match &self.method {
            Method::Whole { program, threads: 1 } => write!(f, "{}", stages(&program.plan)),
            Method::Whole { program, threads } => write!(f, "{} on {threads} threads", stages(&program.plan)),
            Method::Tiles(tiles) => write!(f, "{tiles}"),
            Method::Overwrite { base, in_place: true, .. } => write!(f, "in place in {base}"),
            Method::Overwrite { base, in_place: false, .. } => write!(f, "in a copy of {base}"),
            Method::Strips(strips) => {
                write!(f, "{} of rows in {}", Count(strips.runs.len(), "run"), Count(strips.count, "strip"))
            }
            Method::Boxes { shape, threads, .. } => {
                write!(f, "boxes of {} on {}", Tuple(shape), Count(*threads, "thread"))
            }
            Method::CarriedScan { .. } => write!(f, "from carried totals"),
            Method::WindowedGather { window, .. } => {
                write!(f, "from {window} positions of the table at a time")
            }
        }
    }
}

impl fmt::Display for Tiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = Count(self.cut.count(), if self.are_parts { "part" } else { "tile" });
        write!(f, "{count} of up to {} along axis {}", self.cut.rows, self.cut.axis)?;
        match (self.threads, self.are_parts) {
            (1, true) => write!(f, " in turn")?,
            (threads, _) => write!(f, " on {}", Count(threads, "thread"))?,
        }
        let Some(template) = &self.template else { return Ok(()) };
        write!(f, ", {} compiled once for {}", stages(&template.program.plan), template.tiles.clone().count())
    }
}

impl fmt::Display for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = |place: &Place| {
            if let Place::Buffer(id) = place { id.to_string() } else { "a source".to_owned() }
        };
        match self {
            Self::Whole { place: whole } => write!(f, "hand over {}", place(whole)),
            Self::Bytes { place: from, bytes, .. } => {
                write!(f, "send {} of {}", ByteCount(bytes.len()), place(from))
            }
            Self::Slabs { node, slab, held, .. } => {
                write!(
                    f,
                    "stream {} {} {} in slabs of ",
                    name(node.primitive()),
                    node.dtype(),
                    Tuple(node.shape())
                )?;
                match slab {
                    Slab::Runs { elements, .. } => {
                        write!(f, "{}", ByteCount(elements * node.dtype().size()))?
                    }
                    Slab::Boxes { shape, .. } => write!(f, "shape {}", Tuple(shape))?,
                }
                if *held > 0 { write!(f, " that hold {} of chunks", ByteCount(*held)) } else { Ok(()) }
            }
        }
    }
}

struct Count(usize, &'static str);

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.0, self.1, if self.0 == 1 { "" } else { "s" })
    }
}

fn joined(items: &[impl ToString], separator: &str) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(separator)
}

/// `3 stages`, or for one stage of maps, `1 stage of 4 functions`.
fn stages(plan: &Plan) -> String {
    let count = Count(plan.stages.len(), "stage");
    match &plan.last().kernel {
        Kernel::Fused(program) if plan.stages.len() == 1 => {
            format!("{count} of {}", Count(program.len(), "function"))
        }
        _ => count.to_string(),
    }
}

fn name(primitive: &Primitive) -> &'static str {
    match primitive {
        Primitive::Source(_) | Primitive::Variable | Primitive::View(_) => "view",
        Primitive::Read { .. } => "read",
        Primitive::Iota { .. } => "iota",
        Primitive::Window(_) => "window",
        Primitive::Merge { .. } => "reshape",
        Primitive::Map(Function::Cast(_)) => "cast",
        Primitive::Map(function) => function.name(),
        Primitive::Reduce { .. } => "reduce",
        Primitive::Concat { .. } => "concat",
        Primitive::Update(_) => "update",
        Primitive::Band { .. } => "band",
        Primitive::Gather { .. } => "gather",
        Primitive::Scatter { .. } => "scatter",
        Primitive::Scan { .. } => "scan",
        Primitive::Group(_) => "group",
        Primitive::Moving(_) => "moving",
        Primitive::Search { .. } => "search",
        Primitive::MatMul => "matmul",
        Primitive::Routine { routine, .. } => routine.name(),
        Primitive::Pack => "pack",
        Primitive::Omit { .. } => "omit",
        Primitive::Compress { .. } => "compress",
        Primitive::Nonzero { .. } => "nonzero",
    }
}
