//! The transform of a real signal as a complex one of half the length, and a pass that separates the
//! transforms of the even and the odd samples.
//!
//! realfft does the same, but compiles that pass for the baseline CPU, where it takes longer than the transform.

use std::f64::consts::TAU;
use std::sync::Arc;

use arrayd_tensor::Result;
use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::{Level, Simd, dispatch, prelude::*};
use num_complex::Complex;
use rustfft::{Fft, FftPlanner};

use super::{Float, Plan, complex_bytes};

/// A forward transform of a length that four divides.
pub(super) struct Halved<T> {
    fft: Arc<dyn Fft<T>>,
    /// The real and the imaginary parts of `-i/2 exp(-2πik/len)`, for `k` from 1 to a quarter of the length.
    twiddles: [Vec<T>; 2],
    half: T,
    level: Level,
}

impl<T: Float> Halved<T> {
    pub fn new(len: usize) -> Self {
        let number = |x: f64| T::from_f64(x).expect("a float converts to a float");
        let twiddle = |k: usize| {
            // `cos(π/2)` is not quite zero in floating point, which would put an error in the middle of the spectrum.
            let (sin, cos) = if 4 * k == len { (1.0, 0.0) } else { (TAU * k as f64 / len as f64).sin_cos() };
            (number(-0.5 * sin), number(-0.5 * cos))
        };
        let (re, im) = (1..=len / 4).map(twiddle).unzip();
        Self {
            fft: FftPlanner::new().plan_fft_forward(len / 2),
            twiddles: [re, im],
            half: number(0.5),
            level: Level::new(),
        }
    }

    /// Makes the signal's `spectrum` from the transform `z` of its pairs of neighbours. Each step takes an
    /// element from each end.
    #[inline(always)]
    fn separate<S: Simd>(&self, simd: S, z: &[Complex<T>], spectrum: &mut [Complex<T>]) {
        let (len, lanes, [res, ims]) = (z.len(), T::Native::<S>::LEN, &self.twiddles);
        spectrum[0] = Complex::new(z[0].re + z[0].im, T::zero());
        spectrum[len] = Complex::new(z[0].re - z[0].im, T::zero());
        let (half, whole) = (T::Native::<S>::splat(simd, self.half), len / 2 / lanes * lanes);
        for low in (1..=whole).step_by(lanes) {
            let high = len - low - (lanes - 1);
            let ((a_re, a_im), (b_re, b_im)) = (load(simd, &z[low..]), load(simd, &z[high..]));
            let (b_re, b_im) = (b_re.reverse(), b_im.reverse());
            let t_re = T::Native::<S>::from_slice(simd, &res[low - 1..][..lanes]);
            let t_im = T::Native::<S>::from_slice(simd, &ims[low - 1..][..lanes]);
            let (even_re, even_im, re, im) =
                ((a_re + b_re) * half, (a_im - b_im) * half, a_re - b_re, a_im + b_im);
            let (odd_re, odd_im) = (re * t_re - im * t_im, re * t_im + im * t_re);
            store::<S, T>(even_re + odd_re, even_im + odd_im, &mut spectrum[low..]);
            store::<S, T>((even_re - odd_re).reverse(), (odd_im - even_im).reverse(), &mut spectrum[high..]);
        }
        for low in whole + 1..=len / 2 {
            let (a, b) = (z[low], z[len - low].conj());
            let (even, odd) = ((a + b) * self.half, (a - b) * Complex::new(res[low - 1], ims[low - 1]));
            (spectrum[low], spectrum[len - low]) = (even + odd, (even - odd).conj());
        }
    }
}

/// The real and the imaginary parts of the first values.
#[inline(always)]
fn load<S: Simd, T: Float>(simd: S, values: &[Complex<T>]) -> (T::Native<S>, T::Native<S>) {
    let (first, second) = cast_slice::<_, T>(&values[..T::Native::<S>::LEN]).split_at(T::Native::<S>::LEN);
    T::Native::<S>::from_slice(simd, first).deinterleave(T::Native::<S>::from_slice(simd, second))
}

#[inline(always)]
fn store<S: Simd, T: Float>(re: T::Native<S>, im: T::Native<S>, out: &mut [Complex<T>]) {
    let (first, second) =
        cast_slice_mut::<_, T>(&mut out[..T::Native::<S>::LEN]).split_at_mut(T::Native::<S>::LEN);
    let (low, high) = re.interleave(im);
    low.store_slice(first);
    high.store_slice(second);
}

impl<T: Float> Plan for Halved<T> {
    fn scratch_bytes(&self) -> usize {
        complex_bytes::<T>(self.fft.get_inplace_scratch_len())
    }

    fn run(&self, input: &mut [u8], out: &mut [u8], scratch: &mut [u8]) -> Result<()> {
        let (pairs, len) = (cast_slice_mut::<u8, Complex<T>>(input), self.fft.len());
        for (z, spectrum) in pairs.chunks_exact_mut(len).zip(cast_slice_mut(out).chunks_exact_mut(len + 1)) {
            self.fft.process_with_scratch(z, cast_slice_mut(scratch));
            dispatch!(self.level, simd => self.separate(simd, z, spectrum));
        }
        Ok(())
    }
}
