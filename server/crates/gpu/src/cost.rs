//! Predicts whether the GPU or the CPU would finish sooner, from rates that are measured at start-up.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use arrayd_graph::{Computed, Function, Kernel, Node, Plan, Reducer, Region, Stage};
use arrayd_tensor::{Buffer, Cancel, DType, Kind, Result};

use crate::device::{Batch, Device};
use crate::shader::Term;

/// The bytes that one of the CPU's threads copies in a second.
const THREAD_RATE: f64 = 10e9;

/// Work that takes the CPU fewer seconds than this is not worth a trip to the device.
const TRIFLE: f64 = 500e-6;

/// The seconds that a trip to the device takes, and each kernel, and each factor of a float product.
const TRIP: f64 = 200e-6;
const KERNEL: f64 = 30e-6;
const TURN: f64 = 100e-9;

/// The model is rough and the CPU's answers are exact, so the GPU has to win by this factor.
const MARGIN: f64 = 1.5;

/// Bytes a second.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rates {
    copy: f64,
    /// The work of a matrix product, which stands for all arithmetic, in either precision.
    single: f64,
    double: f64,
    upload: f64,
    download: f64,
}

impl Rates {
    pub const FAST_CARD: Self = Self { copy: 1e12, single: 2e12, double: 1e12, upload: 8e9, download: 8e9 };

    pub fn measure(device: &Arc<Device>) -> Result<Self> {
        const SIDE: usize = 2048;
        let batch = &mut Batch::new(device, &Cancel::default());
        // Larger than a card's cache, where that can be had.
        let (len, mut host) = ((device.limits.memory / 8).min(256 << 20) / 16, vec![1; 16 << 20]);
        let source = batch.write(&Term::filled(0x3f, DType::Complex128, len.max(SIDE * SIDE / 2)))?;
        let product = |batch: &mut Batch, dtype: DType| {
            let square = source.dense(dtype, &[SIDE, SIDE]);
            rate(batch, SIDE * SIDE * dtype.size() * (1 + SIDE / 16), |batch| {
                batch.matmul(&square, &square).map(drop)
            })
        };
        let words = source.dense(DType::UInt32, &[source.len() / 4]).into();
        Ok(Self {
            copy: rate(batch, source.len(), |batch| batch.write(&words).map(drop))?,
            single: product(batch, DType::Float32)?,
            double: if device.limits.has_float64 { product(batch, DType::Float64)? } else { 0.0 },
            upload: rate(batch, host.len(), |batch| batch.upload(&host).map(drop))?,
            download: rate(batch, host.len(), |batch| batch.download(&source, 0, &mut host))?,
        })
    }

    /// Whether the GPU would compute the nodes, and bring them to the host, sooner than the CPU's
    /// threads. `None` if they are a trifle.
    pub fn win(&self, device: &Device, nodes: &[&Node], threads: usize) -> Option<bool> {
        let (mut cpu, mut gpu, mut read) = (0.0, TRIP, Vec::<Buffer>::new());
        // What is dense in memory already is only sent, wherever the request runs.
        for node in nodes.iter().filter(|node| node.resident().is_none_or(|x| !x.layout().is_dense())) {
            let plan = Plan::new(node, &Region::whole(node.shape()), &Computed::default());
            cpu += plan.stages.iter().map(cpu_work).sum::<f64>() / THREAD_RATE / threads as f64;
            gpu += plan.stages.iter().map(|stage| self.seconds(stage)).sum::<f64>();
            gpu += node.bytes() as f64 / self.download;
            read.extend(plan.buffers().filter(|buffer| buffer.len() >= 64 << 10).cloned());
        }
        for (index, buffer) in read.iter().enumerate() {
            if read[..index].iter().rev().take(64).any(|earlier| earlier.is(buffer)) {
                continue;
            } else if device.copy_of(buffer).is_none() {
                gpu += buffer.len() as f64 / self.upload;
            } else if buffer.resident().is_none() {
                cpu += buffer.len() as f64 / self.download;
            }
        }
        (cpu >= TRIFLE).then_some(gpu * MARGIN < cpu)
    }

    fn seconds(&self, stage: &Stage<'_>) -> f64 {
        let is_double = |dtype: DType| dtype.real() == DType::Float64;
        let (work, dtype) = (stage.work() as f64, stage.node.dtype());
        let has_double = is_double(dtype) || stage.operands.iter().any(|operand| is_double(operand.dtype));
        let passes = stage.passes() as f64;
        let seconds = match stage.kernel {
            Kernel::Fused(_) | Kernel::Window(_) | Kernel::MatMul => {
                (work / self.copy).max(work * passes / if has_double { self.double } else { self.single })
            }
            Kernel::Reduce { reducer: Reducer::Product, axis, .. }
            | Kernel::Scan { reducer: Reducer::Product, axis }
                if dtype.kind() >= Kind::Float =>
            {
                work / self.copy + TURN * stage.operands[0].layout.shape[axis] as f64
            }
            // It may sort its indices.
            Kernel::Scatter { add: true, .. } => 64.0 * work / self.copy,
            _ => 2.0 * work * passes / self.copy,
        };
        seconds + KERNEL * if let Kernel::Assemble(parts) = &stage.kernel { parts.len() as f64 } else { 1.0 }
    }
}

/// A stage's time on the CPU, as the bytes that could be copied meanwhile.
fn cpu_work(stage: &Stage<'_>) -> f64 {
    use Function::*;
    /// A pass over a tile that is in the cache.
    const CACHED: f64 = 0.25;
    let passes = |function: Function| match function {
        Exp | Log | Sin | Cos | Tanh => 1.5,
        // These take the C library's scalar path.
        Power | FloorDivide | Remainder | Expm1 | Log2 | Log10 | Log1p | LogAddExp | Tan | Asin | Acos
        | Atan | Atan2 | Sinh | Cosh | Asinh | Acosh | Atanh | Hypot | I0 => 12.0,
        _ => CACHED,
    };
    let passes = match &stage.kernel {
        Kernel::Fused(program) => {
            program.iter().map(|instruction| passes(instruction.function)).sum::<f64>().max(1.0)
        }
        Kernel::Reduce { .. } | Kernel::Pack if stage.operands[0].stage().is_some() => CACHED,
        _ => stage.passes() as f64,
    };
    stage.work() as f64 * passes
}

/// The best of a few runs, of which the first compiles and allocates.
fn rate(batch: &mut Batch, bytes: usize, mut work: impl FnMut(&mut Batch) -> Result<()>) -> Result<f64> {
    (0..3).try_fold(0.0, |best: f64, _| {
        let start = Instant::now();
        work(batch).and_then(|()| batch.finish())?;
        Ok(best.max(bytes as f64 / start.elapsed().as_secs_f64()))
    })
}

impl fmt::Display for Rates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [copy, upload, download] = [self.copy, self.upload, self.download].map(|rate| rate / 1e9);
        write!(
            f,
            "copies {copy:.0} GB/s, and takes {upload:.1} GB/s from the host and gives it {download:.1} GB/s"
        )
    }
}
