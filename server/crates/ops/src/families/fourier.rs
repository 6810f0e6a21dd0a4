//! Discrete Fourier transforms, their frequencies, and the shifts that centre them.

use std::sync::Arc;

use arrayd_graph::{Builder, Fourier, Function, Routine, Value};
use arrayd_tensor::{DType, Kind, Result, Scalar, Tuple, bail};

use crate::argument::Device;
use crate::argument::Repeatable;
use crate::elementwise::{binary, by_parts, conjugated, inexact_type, unsupported};
use crate::formula::term;
use crate::views::{move_axis, moved_last, rotated, zero_padded};
use crate::{Op, shapes};

type Norm = Option<Arc<str>>;

pub(super) fn ops() -> Vec<Op> {
    use Fourier::{Forward, Inverse, RealForward, RealInverse};
    let line = |kind| {
        move |g: &mut Builder, x: Value, n: Option<i128>, axis: i128, norm: Norm| {
            transform(g, kind, &x, n, axis, power(&norm, matches!(kind, Inverse | RealInverse))?)
        }
    };
    let grid = |kind| {
        move |g: &mut Builder,
              x: Value,
              s: Option<Vec<Option<Repeatable>>>,
              axes: Option<Vec<Repeatable>>,
              norm: Norm| { transform_axes(g, kind, x, s, axes, &norm) }
    };
    let frequencies = |half| {
        move |g: &mut Builder, n: Scalar, d: Value, dtype: Option<DType>, _: Device| {
            frequencies(g, n, &d, dtype, half)
        }
    };
    let shift =
        |back| move |g: &mut Builder, x: Value, axes: Option<Vec<Repeatable>>| shift(g, x, axes, back);
    vec![
        Op::new("fft.fft(x|a, n=None, axis=-1, norm=None)", line(Forward))
            .summary("The Fourier transform along `axis`, cut or padded to `n` points. `norm` says which direction is divided by `n`: `\"backward\"` (the default), `\"forward\"`, or `\"ortho\"` for both by its root.")
            .example("fft.fft([4, 1, 2, 3])"),
        Op::new("fft.ifft(x|a, n=None, axis=-1, norm=None)", line(Inverse))
            .summary("The inverse of `fft.fft`.")
            .example("fft.ifft([4, 1, 2, 3])"),
        Op::new("fft.rfft(x|a, n=None, axis=-1, norm=None)", line(RealForward))
            .summary("The first `n // 2 + 1` values of the transform of a real signal.")
            .example("fft.rfft([4, 1, 2, 3])"),
        Op::new("fft.irfft(x|a, n=None, axis=-1, norm=None)", line(RealInverse))
            .summary("The inverse of `fft.rfft`: `n` real values, by default an even number.")
            .example("fft.irfft([10, 2 + 2j, 2])"),
        Op::new("fft.hfft(x|a, n=None, axis=-1, norm=None)", hfft)
            .summary("The `n` real values of the transform of a Hermitian signal, given its first half.")
            .example("fft.hfft([10, 2 + 2j, 2])"),
        Op::new("fft.ihfft(x|a, n=None, axis=-1, norm=None)", ihfft)
            .summary("The inverse of `fft.hfft`.")
            .example("abs(fft.ihfft([4, 1, 2, 1]))"),
        Op::new("fft.fftn(x|a, s=None, axes=None, norm=None)", grid(Forward))
            .summary("`fft.fft` along each of `axes`, with the lengths in `s`. By default, along all axes, or the last `len(s)`.")
            .example("fft.fftn([[1, 2], [3, 5]])"),
        Op::new("fft.ifftn(x|a, s=None, axes=None, norm=None)", grid(Inverse))
            .summary("The inverse of `fft.fftn`.")
            .example("fft.ifftn([[1, 2], [3, 5]])"),
        Op::new("fft.rfftn(x|a, s=None, axes=None, norm=None)", grid(RealForward))
            .summary("`fft.fftn` of a real tensor, with only half of the last of `axes`.")
            .example("fft.rfftn([[1, 2], [3, 5]])"),
        Op::new("fft.irfftn(x|a, s=None, axes=None, norm=None)", grid(RealInverse))
            .summary("The inverse of `fft.rfftn`.")
            .example("fft.irfftn([[1, 2], [3, 5]])"),
        Op::new("fft.fft2(x|a, s=None, axes=(-2,-1), norm=None)", grid(Forward))
            .summary("`fft.fftn`, by default along the last two axes.")
            .example("fft.fft2([[1, 2], [3, 5]])"),
        Op::new("fft.ifft2(x|a, s=None, axes=(-2,-1), norm=None)", grid(Inverse))
            .summary("The inverse of `fft.fft2`.")
            .example("fft.ifft2([[1, 2], [3, 5]])"),
        Op::new("fft.rfft2(x|a, s=None, axes=(-2,-1), norm=None)", grid(RealForward))
            .summary("`fft.rfftn`, by default along the last two axes.")
            .example("fft.rfft2([[1, 2], [3, 5]])"),
        Op::new("fft.irfft2(x|a, s=None, axes=(-2,-1), norm=None)", grid(RealInverse))
            .summary("The inverse of `fft.rfft2`.")
            .example("fft.irfft2([[1, 2], [3, 5]])"),
        Op::new("fft.fftfreq(n, d=1.0, *, dtype=None, device=None)", frequencies(false))
            .summary("The frequency of each value of `fft.fft`, for `n` samples that are `d` apart.")
            .example("fft.fftfreq(5, 0.1)"),
        Op::new("fft.rfftfreq(n, d=1.0, *, dtype=None, device=None)", frequencies(true))
            .summary("The frequency of each value of `fft.rfft`, for `n` samples that are `d` apart.")
            .example("fft.rfftfreq(8, 1 / 16000)"),
        Op::new("fft.fftshift(x, axes=None)", shift(false))
            .summary("`x` rolled along `axes`, or all its axes, so that frequency zero is in the middle.")
            .example("fft.fftshift([0, 1, 2, -2, -1])"),
        Op::new("fft.ifftshift(x, axes=None)", shift(true))
            .summary("The inverse of `fft.fftshift`.")
            .example("fft.ifftshift([-2, -1, 0, 1, 2])"),
    ]
}

/// The power of the length that a transform in this direction is divided by.
fn power(norm: &Norm, backward: bool) -> Result<f64> {
    match norm.as_deref().unwrap_or("backward") {
        "backward" => Ok(f64::from(backward)),
        "forward" => Ok(f64::from(!backward)),
        "ortho" => Ok(0.5),
        other => bail!(InvalidArgument, "norm must be \"backward\", \"ortho\" or \"forward\", not {other:?}"),
    }
}

fn transform(
    g: &mut Builder,
    kind: Fourier,
    x: &Value,
    n: Option<i128>,
    axis: i128,
    power: f64,
) -> Result<Value> {
    let axis = shapes::axis(axis, x.rank())?;
    let (own, last) = (x.shape()[axis], x.rank() - 1);
    let n = match n.unwrap_or(if kind == Fourier::RealInverse { 2 * (own as i128 - 1) } else { own as i128 })
    {
        n @ 1.. => shapes::length(n)?,
        n => bail!(InvalidArgument, "a transform needs at least one point, not {n}"),
    };
    let real = inexact_type(x.dtype()).real();
    let complex = real.promote(DType::Complex64);
    let ((from, taken), (to, given)) = match kind {
        Fourier::RealForward if x.dtype().kind() == Kind::Complex => return Err(unsupported(x.dtype())),
        Fourier::RealForward => ((complex.real(), n), (complex, n / 2 + 1)),
        Fourier::RealInverse => ((complex, n / 2 + 1), (complex.real(), n)),
        _ => ((complex, n), (complex, n)),
    };
    let lines = moved_last(g, x, &[axis])?;
    let lines = g.slice(&lines, last, 0..own.min(taken))?;
    let lines = g.cast(&lines, from)?;
    let lines = zero_padded(g, &lines, last, [0, taken.saturating_sub(own)])?;
    let mut result = g.routine(Routine::Fourier(kind), &[&lines], last, to, &[given])?;
    if power != 0.0 {
        // Each part is scaled by itself, so that an infinite one does not spoil the other.
        let factor = Scalar::Float((n as f64).powf(-power));
        result = by_parts(g, &result, |g, part| binary(g, Function::Multiply, part, factor))?;
    }
    let result = g.cast(&result, if kind == Fourier::RealInverse { real } else { complex })?;
    move_axis(g, &result, last, axis)
}

fn hfft(g: &mut Builder, x: Value, n: Option<i128>, axis: i128, norm: Norm) -> Result<Value> {
    let x = conjugated(g, &x)?;
    transform(g, Fourier::RealInverse, &x, n, axis, power(&norm, false)?)
}

fn ihfft(g: &mut Builder, x: Value, n: Option<i128>, axis: i128, norm: Norm) -> Result<Value> {
    let spectrum = transform(g, Fourier::RealForward, &x, n, axis, power(&norm, true)?)?;
    conjugated(g, &spectrum)
}

/// `kind` along the last of `axes`, and the complex transform in its direction along the others.
fn transform_axes(
    g: &mut Builder,
    kind: Fourier,
    mut x: Value,
    s: Option<Vec<Option<Repeatable>>>,
    axes: Option<Vec<Repeatable>>,
    norm: &Norm,
) -> Result<Value> {
    let axes = axes.map(Repeatable::integers);
    let axes = axes.unwrap_or_else(|| (-(s.as_ref().map_or(x.rank(), Vec::len) as i128)..0).collect());
    if let Some(s) = s.as_ref().filter(|s| s.len() != axes.len()) {
        bail!(InvalidArgument, "{} lengths do not fit the axes {}", s.len(), Tuple(&axes));
    } else if axes.is_empty() && matches!(kind, Fourier::RealForward | Fourier::RealInverse) {
        bail!(OutOfBounds, "a real transform needs at least one axis");
    }
    let backward = matches!(kind, Fourier::Inverse | Fourier::RealInverse);
    let mut steps = Vec::new();
    for (at, &axis) in axes.iter().enumerate() {
        let own = x.shape()[shapes::axis(axis, x.rank())?] as i128;
        let kind = match at + 1 == axes.len() {
            true => kind,
            false if backward => Fourier::Inverse,
            false => Fourier::Forward,
        };
        let n = match &s {
            Some(s) => s[at].map(|Repeatable(n)| if n == -1 { own } else { n }),
            None => Some(if kind == Fourier::RealInverse { 2 * (own - 1) } else { own }),
        };
        steps.push((kind, n, axis));
    }
    // A forward real transform must come first, while the data is real. An inverse one must come last.
    if kind != Fourier::RealInverse {
        steps.reverse();
    }
    for (kind, n, axis) in steps {
        g.account(0)?;
        x = transform(g, kind, &x, n, axis, power(norm, backward)?)?;
    }
    Ok(x)
}

fn frequencies(g: &mut Builder, n: Scalar, d: &Value, dtype: Option<DType>, half: bool) -> Result<Value> {
    let Scalar::Int(n @ 1..) = n else { bail!(InvalidArgument, "n must be a positive integer, not {n}") };
    let (n, natural) = (shapes::length(n)?, d.dtype().promote(DType::Float64));
    let dtype = dtype.unwrap_or(natural);
    if dtype.kind() < Kind::Float {
        return Err(unsupported(dtype));
    } else if g.peek(d).is_some_and(|d| d.shape().is_empty() && d.scalars().any(|d| d.parts() == (0.0, 0.0)))
    {
        bail!(InvalidArgument, "the spacing d cannot be zero");
    }
    let (rising, falling) = if half { (n / 2 + 1, 0) } else { (n.div_ceil(2), n / 2) };
    let parts = [g.iota(0, 1, rising)?, g.iota(-(falling as i64), 1, falling)?];
    let (cycles, d) = (g.concat(&parts, 0)?, g.cast(d, natural)?);
    let duration = binary(g, Function::Multiply, &d, Scalar::Float(n as f64))?;
    let one = g.scalar(Scalar::Int(1), natural)?;
    let step = (term(&one) / &duration).value(g)?;
    let frequencies = (term(&cycles) * &step).value(g)?;
    g.cast(&frequencies, dtype)
}

fn shift(g: &mut Builder, mut x: Value, axes: Option<Vec<Repeatable>>, back: bool) -> Result<Value> {
    for axis in axes.map_or_else(|| (0..x.rank() as i128).collect(), Repeatable::integers) {
        g.account(0)?;
        let axis = shapes::axis(axis, x.rank())?;
        let len = x.shape()[axis];
        let cut = if back { len / 2 } else { len.div_ceil(2) };
        x = rotated(g, &x, axis, cut)?;
    }
    Ok(x)
}
