//! The cost model, and the constants by which the scheduler trades time against memory.
//!
//! A stage's *work* is counted in bytes: the size of what it reads or writes. Its *cost* is the time that it takes for
//! each of those bytes, in units of one addition whose operands are in the cache. The *total work* of a plan or a
//! schedule adds up work times cost, and so stands for its time. The CPU figures were measured on
//! x86-64 with AVX2, and need to be right only within a factor of about two.

use arrayd_graph::{Function, Node, Primitive, Reducer, Region, Routine, View, Window};
use arrayd_tensor::{DType, Kind, Layout};
use smallvec::{SmallVec, smallvec};

use crate::plan::{Kernel, Plan, Stage};

/// The work per stage that the CPU's tiles are cut to: half of a small L2 cache, so that a stage's operand and its
/// result both stay there.
pub const TILE: usize = 256 << 10;

/// A plan runs uncut up to this work per stage. The margin over [`TILE`] is for halos and uneven cuts.
pub const LIGHT: usize = TILE + TILE / 2;

/// The largest tile of a plan with one quick stage. That keeps nothing in the cache, and reads faster in long runs.
pub const SINGLE_STAGE_TILE: usize = 16 * TILE;

/// The most that such a stage may cost. A slower one gains nothing from long runs.
pub const QUICK: usize = 16;

/// Up to this total work, a few tenths of a millisecond, waking another thread costs more than it saves.
pub const INLINE: usize = 8 << 20;

/// The same for a recorded schedule. Its calls come many at a time, so that other threads have their own to run.
pub const RECORDED_INLINE: usize = 4 * INLINE;

/// A part with more work than this would keep a thread for tens of milliseconds, and leave the others idle at the
/// end. Such parts are taken one after another, and each is shared among the threads.
pub(crate) const LONG_PART: usize = 32 << 20;

/// An output of this size would not stay in the caches, so it is written past them, which saves reading its lines.
pub const STREAMING_STORES: usize = 8 << 20;

/// The cost of writing a stage's result to memory and reading it back.
const TRAFFIC: usize = 3;

/// Planning a stage and calling its kernel takes about a microsecond, which is this much work.
pub(crate) const STAGE: usize = 16 << 10;

/// A value that is used again is materialised if computing it again would cost more than this. It is the traffic of
/// one write and one more read, and a little for the page faults of a new buffer.
pub(crate) const RECOMPUTE: usize = 2 * TRAFFIC + 2;

/// A stage that is this many times smaller than the work behind it is materialised. That costs next to nothing, and
/// lets the threads share the work behind it.
pub(crate) const REDUCING: usize = 64;

/// The same for a stage and the chunks behind it. Chunks cost far more than memory, so a smaller ratio is enough.
pub(crate) const REDUCING_CHUNKS: usize = 8;

/// Tiles may compute a stage this many times over before it is worth a pass through memory.
pub(crate) const REPEATS: usize = 4;

/// A table is worth computing whole if it has no more elements than this for each one that is gathered. That is
/// about what it costs to plan one element alone.
pub const TABLE_RATIO: usize = 2048;

/// A chain is materialised each time that it has grown this long, counting [`LINK`] for each stage and 1 for each
/// function. That bounds how far the halos of stencils grow, and how much there is to plan for one tile.
pub(crate) const CHAIN: usize = 128;
pub(crate) const LINK: usize = 8;

/// An array is materialised once this many writes to it follow one another, so that further ones can be in place.
pub(crate) const WRITES: usize = 4;

/// What reads an array that is about to be written over is computed first if it is this many times smaller, so that
/// it does not keep the old array alive.
pub(crate) const SMALL_READ: usize = 16;

/// A write to a smaller array than this copies it, which takes no longer than a step of its own would.
pub(crate) const LEAST_IN_PLACE: usize = STAGE;

/// Buffers that only save time may each take this fraction of the memory, so that two and a result fit.
pub(crate) const ROOM_DIVISOR: usize = 3;

/// A schedule that does not fit is made again with that room, its slabs and its chunks divided by each of these.
pub(crate) const ECONOMIES: [usize; 4] = [1, 2, 6, 48];

/// The most bytes of a carried scan, or of a gather's table, that are computed at once. It is enough for the threads
/// to share, and small enough to stay in a shared cache.
pub(crate) const BLOCK: usize = 8 << 20;

/// The most indices that a windowed gather sorts at once, which takes about a third of a second.
pub(crate) const MOST_SORTED: usize = 8 << 20;

/// The chunks of one task take about this much for each thread, and at most a [`WINDOWS`]th of the memory.
pub(crate) const WINDOW_PER_THREAD: usize = 4 << 20;
pub(crate) const WINDOWS: usize = 16;

/// The same for chunks that are in memory anyway. Scheduling a task takes about as long as adding up 2 MiB of those.
pub(crate) const RESIDENT_WINDOW_PER_THREAD: usize = 32 << 20;

/// The number of times that a chunk may be read for want of memory, before the request is refused.
pub(crate) const MOST_PASSES: f64 = 16.0;

/// A result that reads chunks is computed in slabs of at least this, if that is at most a [`WINDOWS`]th of the
/// memory. Chunks are read ahead only within a slab.
pub(crate) const CHUNKED_SLAB: usize = 32 << 20;

/// A slab that repeats nothing takes at most this fraction of the memory, so that many slow readers fit.
pub(crate) const STREAMS: usize = 256;

/// A slab is made twice as large as long as its cost then grows by less than this factor.
pub(crate) const GAIN: f64 = 1.6;

/// A connection takes the next batch of a reply while it has less than this left to send.
const SEND_BUFFER: usize = 400 << 10;

/// The most batches of this size that a reply holds: those in the connection's buffer, the one that it has just taken,
/// and one that is being computed.
pub(crate) fn batches_in_flight(batch: usize) -> usize {
    SEND_BUFFER.div_ceil(batch.max(SEND_BUFFER / 2)) + 2
}

/// A program's looks at data are priced against materialising its state once one goes through this many nodes.
pub(crate) const LONG_LOOK: usize = 64;

/// The CPU copies an operand with shorter rows than this before a map reads it, since each row costs a call.
pub const LONG_ROW: usize = 128;

/// The most offsets for each of which a GPU computes a map. More would make its shaders slow to compile.
const MOST_OFFSETS_ON_GPU: usize = 4;

/// The cost of a scalar function, given the dtype of its last argument.
pub fn of_function(function: Function, argument: DType) -> usize {
    use Function::*;
    let is_real = argument.kind() != Kind::Complex;
    match function {
        I0 => 512,
        Exp | Log | Sin | Cos | Tanh if is_real => 6,
        Divide | Sqrt if is_real => 4,
        Absolute | Sign if is_real => 1,
        // These go one element at a time, through the C library.
        Divide | Sqrt | Absolute | Sign | FloorDivide | Remainder | Power | NextAfter | Exp | Expm1 | Log
        | Log2 | Log10 | Log1p | LogAddExp | Sin | Cos | Tan | Asin | Acos | Atan | Atan2 | Sinh | Cosh
        | Tanh | Asinh | Acosh | Atanh | Hypot => 64,
        Cast(_) | Add | Subtract | Multiply | Negative | Minimum | Maximum | Equal | NotEqual | Less
        | LessEqual | And | Or | Xor | Invert | ShiftLeft | ShiftRight | CountBits | Real | Imag
        | Conjugate | Complex | Select | Floor | Ceil | Trunc | Rint | CopySign => 1,
    }
}

/// Whether the CPU does better to compute a map `count` times, for footprints like this one, than to store it.
///
/// In `y = x * 2; y[1:] - y[:-1]`, computing `y` twice lets all three functions fuse into one loop. That trades one
/// more multiplication for writing `y` and reading it back.
///
/// The maps that it reads directly, and not through a view, would be repeated with it, so their costs count too.
/// A map behind a view is a decision of its own.
pub fn recomputes_on_cpu(node: &Node, footprint: &Region, count: usize) -> bool {
    let mut maps: SmallVec<[&Node; 4]> = smallvec![node];
    let mut cost = 0;
    let mut copied_source = None;
    let mut next = 0;
    while let Some(&map) = maps.get(next)
        && let Primitive::Map(function) = *map.primitive()
    {
        next += 1;
        cost += of_function(function, map.inputs()[map.inputs().len() - 1].dtype());
        if (count - 1) * cost > TRAFFIC {
            return false;
        }
        for input in map.inputs() {
            if let (Primitive::Map(_), None) = (input.primitive(), input.resident()) {
                if maps.iter().all(|known| known.id() != input.id()) {
                    maps.push(input);
                }
                continue;
            }
            // Copies cost more than any arithmetic that is saved. Short rows of one source are allowed, since the
            // readers of the stored map would have to copy just as many.
            let (source, layout) = source_and_layout(input);
            let layout = View::of(footprint).over(&layout).coalesced();
            let is_contiguous = matches!(layout.strides[..], [] | [.., 0 | 1]);
            let has_short_rows = matches!(layout.shape[..], [.., _, len] if len < LONG_ROW);
            if !is_contiguous || (has_short_rows && *copied_source.get_or_insert(source) != source) {
                return false;
            }
        }
    }
    true
}

/// The id of the node whose buffer holds `node`'s elements, and where they lie in it.
fn source_and_layout(node: &Node) -> (usize, Layout) {
    let (source, view) = if let Primitive::View(view) = node.primitive() {
        (&*node.inputs()[0], Some(view))
    } else {
        (node, None)
    };
    let whole =
        source.resident().map_or_else(|| Layout::dense(source.shape()), |tensor| tensor.layout().clone());
    (source.id(), view.map(|view| view.over(&whole)).unwrap_or(whole))
}

/// The same for a GPU, whose arithmetic is cheaper than its memory.
pub fn recomputes_on_gpu(_: &Node, _: &Region, count: usize) -> bool {
    count <= MOST_OFFSETS_ON_GPU
}

impl Stage {
    /// The bytes that it writes, or that it reads of one operand if those are more.
    pub fn work(&self) -> usize {
        if matches!(self.kernel, Kernel::Group { .. }) {
            let runs = self.operands.iter().map(|operand| operand.bytes()).fold(0, usize::saturating_add);
            return runs.max(self.bytes());
        }
        // These kernels only sample their first operand.
        let sampled =
            matches!(self.kernel, Kernel::Gather { .. } | Kernel::Compress { .. } | Kernel::Search { .. });
        self.operands
            .iter()
            .skip(sampled.into())
            .map(|operand| operand.bytes())
            .fold(self.bytes(), usize::max)
    }

    /// About how many times its [`work`](Self::work) passes through the processor.
    pub fn passes(&self) -> usize {
        let shape = || &self.operands[0].layout.shape;
        match &self.kernel {
            Kernel::Fused(program) => program.len(),
            Kernel::MatMul => 1 + shape()[shape().len() - 1] / 16,
            Kernel::Routine { routine: Routine::Factor(_), batch } => {
                32 * shape()[*batch..].iter().copied().min().unwrap_or(1)
            }
            Kernel::Routine { routine: Routine::Sort(_) | Routine::Fourier(_), .. }
            | Kernel::Search { .. }
            | Kernel::WindowedGather { .. } => 32,
            Kernel::Group { .. } => 4,
            Kernel::Moving(_) => 12,
            Kernel::Assemble(_)
            | Kernel::Read
            | Kernel::Iota { .. }
            | Kernel::Window(_)
            | Kernel::Reduce { .. }
            | Kernel::Band { .. }
            | Kernel::Gather { .. }
            | Kernel::Scatter { .. }
            | Kernel::Scan { .. }
            | Kernel::CarriedScan { .. }
            | Kernel::Pack
            | Kernel::Omit { .. }
            | Kernel::Compress { .. }
            | Kernel::Nonzero { .. } => 1,
        }
    }

    /// As [`passes`](Self::passes), but each pass counts by its time on the CPU.
    pub fn cost(&self) -> usize {
        if let Kernel::Fused(program) = &self.kernel {
            program.iter().map(|step| of_function(step.function, step.dtype)).sum()
        } else if let Kernel::Window(Window::Kaiser { beta }) = self.kernel {
            4 + beta.abs().min(200.0) as usize / 2
        } else if matches!(self.kernel, Kernel::Gather { .. })
            && self.operands[0].layout.size() > 1 << 20
            && self.bytes() <= self.operands[1].layout.size().saturating_mul(32)
        {
            // Each read of a table that no cache holds waits for memory.
            32
        } else if matches!(
            self.kernel,
            Kernel::Window(Window::Cosine(_)) | Kernel::Gather { .. } | Kernel::Scatter { .. }
        ) {
            2
        } else {
            self.passes()
        }
    }

    /// Its time on the CPU, if its operands and its result are in the cache.
    pub(crate) fn time(&self) -> usize {
        self.work().saturating_mul(self.cost()).saturating_add(STAGE)
    }
}

impl Plan {
    /// The work of the largest stage, by which tiles are sized. A reduction of what is in memory needs no room in a
    /// cache, and reads faster in longer runs, so it counts for an eighth.
    pub fn peak_work(&self) -> usize {
        let work = |stage: &Stage| {
            let reduces_memory =
                matches!(stage.kernel, Kernel::Reduce { .. }) && stage.operands[0].stage().is_none();
            if reduces_memory { stage.bytes().max(stage.work() / 8) } else { stage.work() }
        };
        self.stages.iter().map(work).max().unwrap_or(0)
    }

    /// The work of all the stages, each times its cost and that of its traffic.
    pub fn total_work(&self) -> usize {
        let cost = |stage: &Stage| match (&stage.kernel, &stage.region.0[..]) {
            // The work of a product is its largest matrix, so a vector times a matrix passes through that only once.
            (Kernel::MatMul, [.., rows, columns]) => stage.cost().min(1 + rows.len.min(columns.len) / 16),
            _ => stage.cost(),
        };
        let work = self.stages.iter().map(|stage| stage.work().saturating_mul(TRAFFIC + cost(stage)));
        work.fold(0, usize::saturating_add)
    }
}

/// The bytes that one of the CPU's threads copies in a second.
const THREAD_RATE: f64 = 10e9;

/// The number of additions in the cache that take as long as copying their operand through memory.
const ADDITIONS_PER_COPY: f64 = 4.0;

/// Work that takes the CPU fewer seconds than this is not worth a trip to a GPU.
const LEAST_GPU_SECONDS: f64 = 500e-6;

/// The seconds that a GPU takes for a trip, for each kernel, and for each factor of a product of floats, which it
/// multiplies in turn.
const TRIP_SECONDS: f64 = 200e-6;
const KERNEL_SECONDS: f64 = 30e-6;
const FACTOR_SECONDS: f64 = 100e-9;

/// The model is rough and the CPU's answers are NumPy's, so a GPU has to win by this factor.
const GPU_MARGIN: f64 = 1.5;

/// A GPU's speeds, in bytes a second.
#[derive(Clone, Copy, Debug)]
pub struct Rates {
    /// Copying within its memory.
    pub copy: f64,
    /// The work of a matrix product in single precision, which stands for all arithmetic.
    pub single: f64,
    /// The same in double precision.
    pub double: f64,
    /// Copying from the host.
    pub upload: f64,
    /// Copying to the host.
    pub download: f64,
}

/// The bytes that would have to be copied to or from a GPU.
#[derive(Clone, Copy, Debug, Default)]
pub struct Transfers {
    /// Inputs that are only on the host, if the GPU computes.
    pub inputs_to_gpu: usize,
    /// Results, if the GPU computes.
    pub results_to_host: usize,
    /// Inputs that are only on the GPU, if the CPU computes.
    pub inputs_to_host: usize,
}

impl Rates {
    /// Whether the GPU would run `plan` sooner than this many threads, or `None` if it is too little work to matter.
    pub fn beat_cpu(&self, plan: &Plan, transfers: Transfers, threads: usize) -> Option<bool> {
        let cpu = plan.stages.iter().map(cpu_seconds).sum::<f64>() / threads as f64
            + transfers.inputs_to_host as f64 / self.download;
        let gpu = TRIP_SECONDS
            + plan.stages.iter().map(|stage| self.seconds(stage)).sum::<f64>()
            + transfers.inputs_to_gpu as f64 / self.upload
            + transfers.results_to_host as f64 / self.download;
        (cpu >= LEAST_GPU_SECONDS).then_some(gpu * GPU_MARGIN < cpu)
    }

    fn seconds(&self, stage: &Stage) -> f64 {
        let is_double = |dtype: DType| dtype.real() == DType::Float64;
        let has_double = is_double(stage.node.dtype()) || stage.operands.iter().any(|x| is_double(x.dtype));
        let (work, passes) = (stage.work() as f64, stage.passes() as f64);
        let seconds = if matches!(stage.kernel, Kernel::Fused(_) | Kernel::Window(_) | Kernel::MatMul) {
            (work / self.copy).max(work * passes / if has_double { self.double } else { self.single })
        } else if let Kernel::Reduce { reducer: Reducer::Product, axis, .. }
        | Kernel::Scan { reducer: Reducer::Product, axis } = stage.kernel
            && stage.node.dtype().kind() >= Kind::Float
        {
            work / self.copy + FACTOR_SECONDS * stage.operands[0].layout.shape[axis] as f64
        } else if let Kernel::Scatter { add: true, .. } = stage.kernel {
            // It may sort its indices.
            64.0 * work / self.copy
        } else {
            2.0 * work * passes / self.copy
        };
        let kernels = if let Kernel::Assemble(parts) = &stage.kernel { parts.len() } else { 1 };
        seconds + KERNEL_SECONDS * kernels as f64
    }
}

fn cpu_seconds(stage: &Stage) -> f64 {
    let reads_cache =
        matches!(stage.kernel, Kernel::Reduce { .. } | Kernel::Pack) && stage.operands[0].stage().is_some();
    let copies = if reads_cache {
        1.0 / ADDITIONS_PER_COPY
    } else if matches!(stage.kernel, Kernel::Fused(_)) {
        (stage.cost() as f64 / ADDITIONS_PER_COPY).max(1.0)
    } else {
        stage.passes() as f64
    };
    stage.work() as f64 * copies / THREAD_RATE
}
