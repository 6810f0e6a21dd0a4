//! The transform of a real signal as a complex one of half the length, and a pass that untangles the result.
//!
//! realfft does the same, but compiles that pass for the baseline CPU, where it takes longer than the transform.

use std::f64::consts::TAU;
use std::sync::Arc;

use arrayd_tensor::Result;
use bytemuck::{Pod, cast_slice_mut};
use fearless_simd::{Level, Simd, dispatch};
use num_complex::Complex;
use rustfft::{Fft, FftNum, FftPlanner};

use super::{Plan, complex_bytes};

/// A forward transform of a length that four divides.
pub(super) struct Halved<T> {
    fft: Arc<dyn Fft<T>>,
    /// `-i/2 exp(-2πik/len)`, for `k` from 1 to just below a quarter of the length.
    twiddles: Vec<Complex<T>>,
    half: T,
    level: Level,
}

impl<T: FftNum> Halved<T> {
    pub fn new(len: usize) -> Self {
        let number = |x: f64| T::from_f64(x).expect("a float converts to a float");
        let twiddle = |k: usize| {
            let (sin, cos) = (TAU * k as f64 / len as f64).sin_cos();
            Complex::new(number(-0.5 * sin), number(-0.5 * cos))
        };
        let (fft, twiddles) =
            (FftPlanner::new().plan_fft_forward(len / 2), (1..len / 4).map(twiddle).collect());
        Self { fft, twiddles, half: number(0.5), level: Level::new() }
    }

    /// Makes the signal's `spectrum` from the transform `z` of its pairs of neighbours.
    #[inline(always)]
    fn untangle<S: Simd>(&self, _: S, z: &[Complex<T>], spectrum: &mut [Complex<T>]) {
        let (len, count) = (z.len(), self.twiddles.len());
        spectrum[0] = Complex::new(z[0].re + z[0].im, T::zero());
        spectrum[len / 2] = z[len / 2].conj();
        spectrum[len] = Complex::new(z[0].re - z[0].im, T::zero());
        let (lower, upper) = spectrum[1..len].split_at_mut(len / 2);
        let outs = lower[..count].iter_mut().zip(upper[..count].iter_mut().rev());
        let pairs = z[1..][..count].iter().zip(z[len / 2 + 1..][..count].iter().rev());
        for (((low, high), (a, b)), twiddle) in outs.zip(pairs).zip(&self.twiddles) {
            let (even, odd) = ((a + b.conj()) * self.half, (a - b.conj()) * twiddle);
            (*low, *high) = (even + odd, (even - odd).conj());
        }
    }
}

impl<T: FftNum + Pod> Plan for Halved<T> {
    fn scratch_bytes(&self) -> usize {
        complex_bytes::<T>(self.fft.get_inplace_scratch_len())
    }

    fn run(&self, input: &mut [u8], out: &mut [u8], scratch: &mut [u8]) -> Result<()> {
        let (pairs, len) = (cast_slice_mut::<u8, Complex<T>>(input), self.fft.len());
        for (z, spectrum) in pairs.chunks_exact_mut(len).zip(cast_slice_mut(out).chunks_exact_mut(len + 1)) {
            self.fft.process_with_scratch(z, cast_slice_mut(scratch));
            dispatch!(self.level, simd => self.untangle(simd, z, spectrum));
        }
        Ok(())
    }
}
