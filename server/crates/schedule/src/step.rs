//! A schedule, as a value.

use std::ops::Range;

use arrayd_graph::{Region, Value};
use arrayd_tensor::{Buffer, Shape};

use crate::buffers::{BufferId, Buffers};
use crate::cut::Cut;
use crate::device::Program;
use crate::plan::Place;
use crate::strips::Strips;
use crate::template::Template;

/// Steps that compute some values and deliver them in order. It prints as one line for each step.
pub struct Schedule {
    /// The steps, in order.
    pub steps: Vec<Step>,
    /// The most bytes of the host's memory that they hold at once, beyond what was held when they were scheduled.
    pub peak: usize,
    /// About what they read from storage.
    pub reads: Reads,
    /// Their [work](crate::Plan::total_work).
    pub work: usize,
    /// The memory that all the chunks which they need would take together.
    pub chunk_bytes: usize,
    pub(crate) ids: usize,
    pub(crate) sequential: Vec<(usize, usize)>,
}

impl Schedule {
    /// Makes `buffers`, which it was scheduled over, ready for its steps.
    pub fn install(&self, buffers: &mut Buffers<'_>) {
        buffers.adopt(self.ids, &self.sequential);
    }

    /// The ids of the nodes whose totals are carried, or whose tables are gone through in windows.
    pub fn sequential_nodes(&self) -> impl Iterator<Item = usize> {
        self.sequential.iter().map(|&(node, _)| node)
    }
}

/// What a schedule may use.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The bytes of the host's memory.
    pub memory: usize,
    /// The CPU's threads.
    pub threads: usize,
    /// Whether an enclosing step has read the chunks that it needs.
    pub chunks_are_read: bool,
    /// The number of steps that it is a part of, one within another.
    pub depth: usize,
}

/// A number of chunks, each counted as often as it is read, and their size once decoded.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reads {
    /// The chunks.
    pub chunks: f64,
    /// Their bytes.
    pub bytes: f64,
}

impl Reads {
    pub(crate) fn add(&mut self, other: Self) {
        self.chunks += other.chunks;
        self.bytes += other.bytes;
    }

    pub(crate) fn times(self, factor: f64) -> Self {
        Self { chunks: self.chunks * factor, bytes: self.bytes * factor }
    }
}

/// One thing to do, and the buffers whose lifetimes end with it.
pub struct Step {
    /// What is done.
    pub action: Action,
    /// The buffers that no later step reads.
    pub frees: Vec<BufferId>,
    /// The host's memory that it takes while it runs, beyond its outputs.
    pub workspace: usize,
    /// The sources that it reads and that have yet to be fetched from a disk or a GPU.
    pub fetches: Vec<Buffer>,
    pub(crate) reads: Vec<BufferId>,
}

/// What a [`Step`] does.
pub enum Action {
    /// Computes values from what is in memory. If there are several, they have the same tiles, and each thread
    /// computes the same tile of each in turn, so that what they all read passes through memory once.
    Compute(Vec<Job>),
    /// Computes values in one pass over the chunks that they read.
    OutOfCore(OutOfCore),
    /// Hands a result to the caller.
    Deliver(Delivery),
}

/// A region that a step computes, and where it goes.
#[derive(Clone, Debug)]
pub struct Output {
    /// The node.
    pub node: Value,
    /// The part of it.
    pub region: Region,
    /// Where it is written.
    pub target: Target,
}

impl Output {
    /// Its size.
    pub fn bytes(&self) -> usize {
        self.region.size().saturating_mul(self.node.dtype().size())
    }
}

/// Where an [`Output`] is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// A new buffer in the host's memory.
    Host(BufferId),
    /// A new buffer in the device's own memory.
    Device(BufferId),
    /// The slice with this number among those that the caller gives.
    Caller(usize),
}

impl Target {
    /// The new buffer, if it is one.
    pub fn buffer(self) -> Option<BufferId> {
        match self {
            Self::Host(id) | Self::Device(id) => Some(id),
            Self::Caller(_) => None,
        }
    }
}

/// How one output is computed.
pub struct Job {
    /// The output.
    pub output: Output,
    /// The way.
    pub method: Method,
    /// Its [work](crate::Plan::total_work).
    pub work: usize,
}

/// The ways to compute an output.
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Method {
    /// By one run of `program`, whose kernels may share their work among `threads`.
    Whole { program: Program, threads: usize },
    /// A tile at a time.
    Tiles(Box<Tiles>),
    /// As a [grouped reduction](crate::Kernel::Group), a strip of columns to each thread.
    Strips(Strips),
    /// In [boxes](Region::nth_box) of this `shape`, which need not be contiguous in the output. Each is scheduled within
    /// `limits`, and `threads` are computed at a time.
    Boxes { shape: Shape, threads: usize, limits: Limits },
    /// By writing over the buffer `base`, which is the first operand of the only stage of `program`. Unless that can
    /// be done `in_place`, `base` is copied first.
    Overwrite { program: Program, base: BufferId, in_place: bool },
    /// As a [carried scan](crate::Kernel::CarriedScan). If no totals have been carried up to the region, the scan
    /// is brought there in blocks of `block` bytes. Each block is scheduled within `limits`.
    CarriedScan { axis: usize, block: usize, limits: Limits },
    /// As a [windowed gather](crate::Kernel::WindowedGather), with at most `window` positions of the table at a time.
    /// Each window is scheduled within `limits`.
    WindowedGather { axis: usize, window: usize, limits: Limits },
}

/// A region that is computed a tile at a time.
pub struct Tiles {
    /// The tiles.
    pub cut: Cut,
    /// How many are computed at a time.
    pub threads: usize,
    /// The program of the tiles that differ only in their offsets. Any other tile is planned when its turn comes.
    pub template: Option<Template>,
    /// Whether the tiles are too large for one program, so that each is a part with a schedule of its own.
    pub are_parts: bool,
    /// The scratch memory of each thread.
    pub scratch: usize,
    /// What each thread may allocate beyond that.
    pub workspace: usize,
    /// What the schedule of a part may use.
    pub limits: Limits,
}

/// A pass over chunks. Its [tasks](crate::out_of_core) are found one by one as it runs, from these figures alone.
pub struct OutOfCore {
    /// What it computes.
    pub outputs: Vec<Output>,
    /// The memory by which it is cut into tasks.
    pub room: usize,
    /// The most bytes of chunks that are held or being read at once, unless one task needs more.
    pub read_ahead: usize,
    /// About what it reads.
    pub reads: Reads,
    /// What the schedule of a task may use.
    pub limits: Limits,
}

/// How a result reaches the caller.
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Delivery {
    /// As one tensor, which is all of the buffer at `place`.
    Whole { place: Place },
    /// As this range of the `bytes` of the buffer at `place`. If it `copies` them, the buffer can be freed while the
    /// last of them are still being sent.
    Bytes { place: Place, bytes: Range<usize>, batch: usize, copies: bool },
    /// A slab of `node` at a time, each scheduled within `limits`. If the chunks of a slab have at most `held` bytes, they
    /// are read while the slab before it is handed over, and those that both need are read once.
    Slabs { node: Value, slab: Slab, held: usize, limits: Limits },
}

/// The parts in which a streamed result is computed.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Slab {
    /// Runs of up to `elements` in C order, from position `first` on, which end at chunk boundaries where they can. They
    /// are sent in batches of up to `batch` bytes, which are slices of the run unless it `copies` them.
    Runs { first: usize, elements: usize, batch: usize, copies: bool },
    /// Boxes of this `shape`, of which neighbours along `axis` follow one another.
    Boxes { shape: Shape, axis: usize },
}
