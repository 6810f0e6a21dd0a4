//! Discrete Fourier transforms of any length, with a cache of the plans of recent lengths.

mod halved;

use std::sync::Arc;

use arrayd_tensor::{Result, error};
use bytemuck::{Pod, cast_slice_mut};
use num_complex::Complex;
use parking_lot::Mutex;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::{Fft, FftDirection, FftNum, FftPlanner};

/// The most that cached plans may take together, by [`Transform::plan_bytes`].
const CACHE_BYTES: usize = 32 << 20;

/// The most plans that are cached.
const CACHE_PLANS: usize = 64;

/// The cached plans, the most recently used last.
static CACHE: Mutex<Vec<(Transform, Arc<dyn Plan>)>> = Mutex::new(Vec::new());

trait Float: FftNum + Pod + fearless_simd::SimdFloatElement {}

impl Float for f32 {}
impl Float for f64 {}

/// An unscaled transform of lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transform {
    /// The number of points, which is not zero.
    pub len: usize,
    /// Whether it goes from the spectrum to the signal.
    pub inverse: bool,
    /// Whether the signal is real, and the spectrum only its first `len / 2 + 1` values.
    pub real: bool,
    /// Whether it is in double precision.
    pub double: bool,
}

/// A transform that is ready to run.
pub trait Plan: Send + Sync {
    /// The scratch that [`run`](Self::run) needs.
    fn scratch_bytes(&self) -> usize;

    /// Transforms dense lines. A real transform reads `input` and overwrites it; a complex one works
    /// in `out`, and has no use for `input`.
    fn run(&self, input: &mut [u8], out: &mut [u8], scratch: &mut [u8]) -> Result<()>;
}

impl Transform {
    /// The bytes of a line of its input.
    pub fn input_bytes(self) -> usize {
        if self.inverse { self.spectrum_bytes() } else { self.signal_bytes() }
    }

    /// The bytes of a line of its output.
    pub fn output_bytes(self) -> usize {
        if self.inverse { self.signal_bytes() } else { self.spectrum_bytes() }
    }

    /// A bound on what making its plan allocates: the tables, and the temporary buffers that fill them.
    pub fn plan_bytes(self) -> usize {
        self.bytes_of(self.len).saturating_mul(if self.convolution_len() == 0 { 2 } else { 10 })
    }

    /// A bound on the tables that its plan holds: a twiddle factor for each point, and for a convolution its own
    /// twiddle factors and the spectrum of its kernel.
    pub fn table_bytes(self) -> usize {
        let real_twiddles = if self.real { self.len / 4 } else { 0 };
        self.bytes_of(
            (self.complex_len() + real_twiddles).saturating_add(self.convolution_len().saturating_mul(2)),
        )
    }

    /// A bound on [`Plan::scratch_bytes`], which needs no plan: a line, and for a convolution its own line and
    /// scratch. A real signal of odd length is first copied to a complex one.
    pub fn most_scratch_bytes(self) -> usize {
        let widened = if self.real && !self.len.is_multiple_of(2) { self.len } else { 0 };
        self.bytes_of((self.complex_len() + widened).saturating_add(self.convolution_len().saturating_mul(2)))
    }

    fn signal_bytes(self) -> usize {
        self.bytes_of(self.len) / if self.real { 2 } else { 1 }
    }

    fn spectrum_bytes(self) -> usize {
        self.bytes_of(if self.real { self.len / 2 + 1 } else { self.len })
    }

    fn bytes_of(self, complex_values: usize) -> usize {
        complex_values.saturating_mul(if self.double { 16 } else { 8 })
    }

    /// The length of the complex transform inside it. A real signal of even length is taken as pairs.
    fn complex_len(self) -> usize {
        if self.real && self.len.is_multiple_of(2) { self.len / 2 } else { self.len }
    }

    /// A bound on the length of the convolution by which Bluestein's algorithm takes the prime factors above 11,
    /// or zero if there are none. For their product `p`, it is the least `2^k` or `3 * 2^k` from `2p - 1` on.
    fn convolution_len(self) -> usize {
        let mut rest = self.len;
        for prime in [2, 3, 5, 7, 11] {
            while rest.is_multiple_of(prime) {
                rest /= prime;
            }
        }
        if rest == 1 {
            return 0;
        }
        let least = rest.saturating_mul(2) - 1;
        let power = least.checked_next_power_of_two().unwrap_or(usize::MAX);
        if power / 4 * 3 >= least { power / 4 * 3 } else { power }
    }

    /// Its plan, from the cache or else made now.
    pub fn plan(self) -> Arc<dyn Plan> {
        let mut cache = CACHE.lock();
        if let Some(at) = cache.iter().rposition(|(transform, _)| *transform == self) {
            let plan = cache[at].1.clone();
            cache[at..].rotate_left(1);
            return plan;
        }
        // A long plan takes long to make, and must not hold up the other threads.
        drop(cache);
        let plan = if self.double { self.new_plan::<f64>() } else { self.new_plan::<f32>() };
        if self.plan_bytes() <= CACHE_BYTES {
            let mut cache = CACHE.lock();
            cache.retain(|(transform, _)| *transform != self);
            cache.push((self, plan.clone()));
            while cache.len() > CACHE_PLANS
                || cache.iter().map(|(transform, _)| transform.plan_bytes()).sum::<usize>() > CACHE_BYTES
            {
                cache.remove(0);
            }
        }
        plan
    }

    /// A planner would hold on to every plan that it has made, so each plan gets a planner of its own.
    fn new_plan<T: Float>(self) -> Arc<dyn Plan> {
        let direction = if self.inverse { FftDirection::Inverse } else { FftDirection::Forward };
        match (self.real, self.inverse) {
            (false, _) => Arc::new(FftPlanner::<T>::new().plan_fft(self.len, direction)),
            (true, false) if self.len.is_multiple_of(4) => Arc::new(halved::Halved::<T>::new(self.len)),
            (true, false) => Arc::new(RealFftPlanner::<T>::new().plan_fft_forward(self.len)),
            (true, true) => Arc::new(RealFftPlanner::<T>::new().plan_fft_inverse(self.len)),
        }
    }
}

/// The bytes of `len` complex values. An empty buffer need not be aligned, so there is at least one.
fn complex_bytes<T>(len: usize) -> usize {
    len.max(1) * size_of::<Complex<T>>()
}

impl<T: FftNum + Pod> Plan for Arc<dyn Fft<T>> {
    fn scratch_bytes(&self) -> usize {
        complex_bytes::<T>(self.get_inplace_scratch_len())
    }

    fn run(&self, _: &mut [u8], out: &mut [u8], scratch: &mut [u8]) -> Result<()> {
        self.process_with_scratch(cast_slice_mut(out), cast_slice_mut(scratch));
        Ok(())
    }
}

impl<T: FftNum + Pod> Plan for Arc<dyn RealToComplex<T>> {
    fn scratch_bytes(&self) -> usize {
        complex_bytes::<T>(self.get_scratch_len())
    }

    fn run(&self, input: &mut [u8], out: &mut [u8], scratch: &mut [u8]) -> Result<()> {
        let signals = cast_slice_mut(input).chunks_exact_mut(self.len());
        let scratch = &mut cast_slice_mut(scratch)[..self.get_scratch_len()];
        (signals.zip(cast_slice_mut(out).chunks_exact_mut(self.complex_len())))
            .try_for_each(|(signal, spectrum)| self.process_with_scratch(signal, spectrum, scratch))
            .map_err(|cause| error!(Internal, "a real transform failed: {cause}"))
    }
}

impl<T: FftNum + Pod> Plan for Arc<dyn ComplexToReal<T>> {
    fn scratch_bytes(&self) -> usize {
        complex_bytes::<T>(self.get_scratch_len())
    }

    fn run(&self, input: &mut [u8], out: &mut [u8], scratch: &mut [u8]) -> Result<()> {
        let spectra = cast_slice_mut::<_, Complex<T>>(input).chunks_exact_mut(self.complex_len());
        let scratch = &mut cast_slice_mut(scratch)[..self.get_scratch_len()];
        let line = |(spectrum, signal): (&mut [Complex<T>], &mut [T])| {
            // No real signal has imaginary parts here. NumPy ignores them, and realfft refuses them.
            spectrum[0].im = T::zero();
            if self.len().is_multiple_of(2) {
                spectrum[self.len() / 2].im = T::zero();
            }
            self.process_with_scratch(spectrum, signal, scratch)
        };
        (spectra.zip(cast_slice_mut(out).chunks_exact_mut(self.len())).try_for_each(line))
            .map_err(|cause| error!(Internal, "an inverse real transform failed: {cause}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plans_are_cached_until_later_ones_need_the_room() {
        let plan = |len| Transform { len, inverse: false, real: true, double: false }.plan();
        let first = plan(1000);
        assert!(Arc::ptr_eq(&first, &plan(1000)));
        (1..=CACHE_PLANS).for_each(|len| drop(plan(len)));
        assert!(!Arc::ptr_eq(&first, &plan(1000)));
    }
}
