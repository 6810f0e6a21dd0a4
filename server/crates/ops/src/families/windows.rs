//! Window functions, which are computed only over the range that is asked for.

use arrayd_graph::{Builder, Value, Window};
use arrayd_tensor::{DType, Kind, Result, bail};

use crate::Op;

/// Up to this length, every position is exact as a float.
const LONGEST: f64 = (1u64 << 51) as f64;

pub(super) fn ops() -> Vec<Op> {
    let fixed = |kind| {
        move |g: &mut Builder, len: f64, periodic: bool, dtype: Option<DType>| {
            window(g, kind, len, periodic, dtype)
        }
    };
    vec![
        Op::new("bartlett(M, *, periodic=False, dtype=float64)", fixed(Window::Bartlett))
            .summary("The triangular window of `M` points. A `periodic` window is that of `M + 1` without its last point.")
            .example("bartlett(5)"),
        Op::new("blackman(M, *, periodic=False, dtype=float64)", fixed(Window::Cosine([0.42, 0.5, 0.08])))
            .summary("The Blackman window of `M` points.")
            .example("blackman(5)"),
        Op::new("hamming(M, *, periodic=False, dtype=float64)", fixed(Window::Cosine([0.54, 0.46, 0.0])))
            .summary("The Hamming window of `M` points.")
            .example("hamming(5)"),
        Op::new("hanning(M, *, periodic=False, dtype=float64)", fixed(Window::Cosine([0.5, 0.5, 0.0])))
            .summary("The Hann window of `M` points.")
            .example("hanning(5)"),
        Op::new("kaiser(M, beta, *, periodic=False, dtype=float64)", kaiser)
            .summary("The Kaiser window of `M` points, which narrows as `beta` grows and is finite for any finite `beta`.")
            .example("kaiser(5, 14)"),
    ]
}

fn kaiser(g: &mut Builder, len: f64, beta: f64, periodic: bool, dtype: Option<DType>) -> Result<Value> {
    window(g, Window::Kaiser { beta }, len, periodic, dtype)
}

fn window(g: &mut Builder, kind: Window, len: f64, periodic: bool, dtype: Option<DType>) -> Result<Value> {
    let dtype = dtype.unwrap_or(DType::Float64);
    if dtype.kind() < Kind::Float {
        bail!(UnsupportedDtype, "a window's dtype must be a float, not {dtype}");
    }
    if len.fract() != 0.0 {
        bail!(InvalidArgument, "M must be a whole number, not {len}");
    }
    if len > LONGEST {
        bail!(TooLarge, "a window of {len:e} points is past the limit of 2**51");
    }
    let len = len.max(0.0) as usize;
    // As in SciPy and PyTorch, a window of one point is 1 in either form.
    let symmetric = g.window(kind, len + usize::from(periodic && len > 1), dtype)?;
    let points = g.slice(&symmetric, 0, 0..len)?;
    g.cast(&points, dtype)
}
