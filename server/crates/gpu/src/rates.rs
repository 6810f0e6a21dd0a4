//! Measures a GPU's speeds, from which the cost model predicts whether it would beat the CPU.

use std::sync::Arc;
use std::time::Instant;

use arrayd_schedule::cost::{Rates, Transfers};
use arrayd_schedule::{Buffers, Plan};
use arrayd_tensor::{Buffer, Cancel, DType, Result};

use crate::device::{Batch, Device};
use crate::shader::Term;

/// The rates that a simulated card is taken to have.
pub(crate) const FAST_CARD: Rates =
    Rates { copy: 1e12, single: 2e12, double: 1e12, upload: 8e9, download: 8e9 };

/// Copying a smaller buffer takes no time worth counting.
const LEAST_TRANSFER: usize = 64 << 10;

pub(crate) fn measure(device: &Arc<Device>) -> Result<Rates> {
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
    Ok(Rates {
        copy: rate(batch, source.len(), |batch| batch.write(&words).map(drop))?,
        single: product(batch, DType::Float32)?,
        double: if device.limits.has_float64 { product(batch, DType::Float64)? } else { 0.0 },
        upload: rate(batch, host.len(), |batch| batch.upload(&host).map(drop))?,
        download: rate(batch, host.len(), |batch| batch.download(&source, 0, &mut host))?,
    })
}

/// What would have to be copied for `plan`, whose results have `result_bytes`.
pub(crate) fn transfers(
    device: &Device,
    plan: &Plan,
    buffers: &Buffers<'_>,
    result_bytes: usize,
) -> Transfers {
    let mut inputs: Vec<&Buffer> =
        plan.inputs(buffers).filter(|buffer| buffer.len() >= LEAST_TRANSFER).collect();
    inputs.sort_unstable_by_key(|buffer| buffer.id());
    inputs.dedup_by_key(|buffer| buffer.id());
    let mut transfers = Transfers { results_to_host: result_bytes, ..Transfers::default() };
    for buffer in inputs {
        if device.copy_of(buffer).is_none() {
            transfers.inputs_to_gpu += buffer.len();
        } else if buffer.resident().is_none() {
            transfers.inputs_to_host += buffer.len();
        }
    }
    transfers
}

/// The best of a few runs, of which the first compiles and allocates.
fn rate(batch: &mut Batch, bytes: usize, mut work: impl FnMut(&mut Batch) -> Result<()>) -> Result<f64> {
    (0..3).try_fold(0.0, |best: f64, _| {
        let start = Instant::now();
        work(batch).and_then(|()| batch.finish())?;
        Ok(best.max(bytes as f64 / start.elapsed().as_secs_f64()))
    })
}

/// The rates, for the log.
pub(crate) fn describe(rates: &Rates) -> String {
    let [copy, upload, download] = [rates.copy, rates.upload, rates.download].map(|rate| rate / 1e9);
    format!("copies {copy:.0} GB/s, and takes {upload:.1} GB/s from the host and gives it {download:.1} GB/s")
}
