//! Converts inputs to their declared dtypes. A float may be rounded, and any other change of a value is refused.

use arrayd_tensor::time::{Iso, Moment};
use arrayd_tensor::{Allocator, DType, Kind, NAT, Result, Scalar, Tensor, bail, byte_size, error};

/// From here on, a float may be the rounding of another integer.
const EXACT_INTEGERS: f64 = (1u64 << 53) as f64;

/// `x` as a compact tensor of `to`.
pub(crate) fn convert(x: &Tensor, to: DType, memory: &Allocator) -> Result<Tensor> {
    let mut out = memory.alloc(byte_size(to, x.shape())?)?;
    if !narrow_floats(x, to, &mut out) {
        for (at, (number, element)) in x.scalars().zip(out.chunks_exact_mut(to.size())).enumerate() {
            let written = if x.dtype().is_time() {
                write_time(number, x.dtype(), to, element)
            } else {
                write(number, to, element)
            };
            written.map_err(
                |error| if x.shape().is_empty() { error } else { error.about(place(x.shape(), at)) },
            )?;
        }
    }
    Tensor::dense(to, x.shape(), out.freeze())
}

/// `number` as a 0-d tensor of `to`.
pub(crate) fn convert_number(number: Scalar, to: DType, memory: &Allocator) -> Result<Tensor> {
    let mut out = memory.alloc(to.size())?;
    write(number, to, &mut out)?;
    Tensor::dense(to, &[], out.freeze())
}

/// The commonest conversion, `float64` to `float32`, in a loop that vectorises. Says whether it applies and nothing overflows.
fn narrow_floats(x: &Tensor, to: DType, out: &mut [u8]) -> bool {
    if (x.dtype(), to) != (DType::Float64, DType::Float32) || !x.is_compact() {
        return false;
    }
    let mut overflows = false;
    for (wide, narrow) in x.buffer().as_chunks().0.iter().zip(out.as_chunks_mut().0) {
        let value = f64::from_le_bytes(*wide);
        overflows |= (value as f32).is_infinite() & value.is_finite();
        *narrow = (value as f32).to_le_bytes();
    }
    !overflows
}

fn write(number: Scalar, to: DType, out: &mut [u8]) -> Result<()> {
    let (re, im) = number.parts();
    let exact = match (number, to.kind()) {
        (_, Kind::Complex) => number,
        _ if im != 0.0 => bail!(InvalidArgument, "{number} has an imaginary part, which {to} cannot hold"),
        (_, Kind::Float) => Scalar::Float(re),
        (_, Kind::Bool) if re != 0.0 && re != 1.0 => {
            bail!(InvalidArgument, "{number} is neither 0 nor 1, as a bool must be")
        }
        (Scalar::Bool(_) | Scalar::Int(_), _) => number,
        _ if re.fract() != 0.0 => bail!(InvalidArgument, "{number} is not a whole number, as {to} needs"),
        _ if re.abs() >= EXACT_INTEGERS => {
            bail!(
                InvalidArgument,
                "the float {number} is too large to stand for one integer; send it as {to}"
            )
        }
        _ => Scalar::Int(re as i128),
    };
    exact.write(to, out)?;
    if matches!(to.kind(), Kind::Float | Kind::Complex) {
        let (new_re, new_im) = Scalar::read(to, out).parts();
        if (re.is_finite() && !new_re.is_finite()) || (im.is_finite() && !new_im.is_finite()) {
            bail!(InvalidArgument, "{number} is out of bounds for {to}");
        }
    }
    Ok(())
}

/// Writes the date or the duration that is `count` of `from`.
fn write_time(count: Scalar, from: DType, to: DType, out: &mut [u8]) -> Result<()> {
    let (Scalar::Int(count), Some(old), Some(new), true) =
        (count, from.unit(), to.unit(), from.kind() == to.kind())
    else {
        bail!(InvalidArgument, "expected {to}, found {from}")
    };
    let converted = if count == NAT.into() {
        count
    } else if from.kind() == Kind::Datetime {
        let moment = Moment::from_count(count as i64, old);
        let converted = moment
            .and_then(|moment| moment.count(new))
            .filter(|&count| Moment::from_count(count, new) == moment);
        converted
            .ok_or_else(|| error!(InvalidArgument, "{to} cannot hold {} exactly", Iso(count as i64, old)))?
            .into()
    } else {
        let (numerator, denominator) = old.ratio(new)?;
        let scaled = count * i128::from(numerator);
        if scaled % i128::from(denominator) != 0 || old.is_calendar() != new.is_calendar() {
            bail!(InvalidArgument, "{to} cannot hold {count} {} exactly", old.plural());
        }
        scaled / i128::from(denominator)
    };
    Scalar::Int(converted).write(to, out)
}

/// Names the element at this `position`, in C order, of an array of `shape`.
fn place(shape: &[usize], mut position: usize) -> String {
    let mut indices = String::new();
    for len in shape.iter().rev() {
        indices = format!("[{}]{indices}", position % len);
        position /= len;
    }
    format!("at {indices}")
}
