//! The vector functions of `float32` keep their error bounds, measured against `f64`.

use arrayd_kernels::Level;
use arrayd_kernels::map::{self, MapFn};
use arrayd_tensor::DType;
use bytemuck::{cast_slice, cast_slice_mut};

/// A prime step through every bit pattern: about 8,000 values of each sign and exponent.
const STEP: usize = 1021;

fn assert_within(bound: f64, kernel: fn(DType) -> Option<MapFn>, exact: fn(f64) -> f64) {
    let edges = [0.0, 1.0, 0.625, f32::MAX.ln(), f32::MIN_POSITIVE.ln(), 103.972_08, 1_048_576.0, f32::MAX];
    let beside = edges.iter().flat_map(|edge| (0..64).map(|n| edge.abs().to_bits().saturating_sub(32) + n));
    let bits = beside.flat_map(|bits| [bits, bits | (1 << 31)]).chain((0..=u32::MAX).step_by(STEP));
    let inputs: Vec<f32> = bits.map(f32::from_bits).collect();
    let mut outputs = vec![0f32; inputs.len()];
    let args = map::Args { values: [cast_slice(&inputs), &[], &[], &[]], ..Default::default() };
    kernel(DType::Float32).unwrap()(Level::best(), &args, cast_slice_mut(&mut outputs));
    for (x, got) in inputs.into_iter().zip(outputs) {
        let wanted = exact(x.into());
        let nearest = wanted as f32;
        if got.to_bits() != nearest.to_bits() && !(got.is_nan() && wanted.is_nan()) {
            let ulp = f64::from(nearest.abs().next_up() - nearest.abs());
            let error = (f64::from(got) - wanted).abs() / ulp;
            assert!(error <= bound && wanted != 0.0, "{got:e} at {x:e} is {error} ULP from {wanted:e}");
        }
    }
}

#[test]
fn exp() {
    assert_within(1.0, map::exp, f64::exp);
}

#[test]
fn logarithms() {
    assert_within(1.0, map::log, f64::ln);
    assert_within(0.6, map::log2, f64::log2);
    assert_within(0.6, map::log10, f64::log10);
}

#[test]
fn sin_and_cos() {
    assert_within(0.6, map::sin, f64::sin);
    assert_within(0.6, map::cos, f64::cos);
}

#[test]
fn tanh() {
    assert_within(1.5, map::tanh, f64::tanh);
}
