//! Turns values into the numbers that an array stores for them: the inverse of its [`Decoder`].

use arrayd_memory::Memory;
use arrayd_source::Packing;
use arrayd_tensor::{Cancel, DType, Error, Kind, NAT, Result, Scalar, Tensor, error};

use super::Decoder;

/// How many elements are encoded between looks at the deadline.
const BLOCK: usize = 1 << 16;

/// How values become the stored numbers of one array.
///
/// A scale rounds floats, as it does in xarray. Any other value must decode to itself again, or is refused.
#[derive(Debug)]
pub struct Encoder {
    raw: DType,
    decoder: Decoder,
}

impl Encoder {
    /// The encoder for an array that stores numbers of the dtype `raw`, and is read through `decoder`.
    pub fn new(raw: DType, decoder: Decoder) -> Self {
        Self { raw, decoder }
    }

    pub fn chunk(&self, values: &Tensor, memory: &Memory, cancel: &Cancel) -> Result<Tensor> {
        let mut out = memory.alloc(values.size() * self.raw.size())?;
        let mut scalars = values.scalars();
        for block in out.chunks_mut(BLOCK * self.raw.size()) {
            cancel.check()?;
            for (element, value) in block.chunks_exact_mut(self.raw.size()).zip(&mut scalars) {
                self.write(value, element).ok_or_else(|| self.refusal(value))?;
            }
        }
        Tensor::dense(self.raw, values.shape(), out.freeze())
    }

    fn write(&self, value: Scalar, out: &mut [u8]) -> Option<()> {
        let decoded = |out: &[u8]| self.decoder.value(Scalar::read(self.raw, out), self.raw).ok();
        if let Some((axis, tick)) = self.decoder.time_axis() {
            let Scalar::Int(ticks) = value else { return None };
            let candidates = match axis.number(ticks.checked_mul(tick)?) {
                _ if ticks == i128::from(NAT) => [Scalar::Float(f64::NAN), value, value],
                // Decoding cuts a fraction of a nanosecond off, so a neighbour of the nearest float may be needed.
                Scalar::Float(number) => [number, number.next_up(), number.next_down()].map(Scalar::Float),
                whole => [whole; 3],
            };
            let mut holds = |number| self.pack(number, out).is_some() && decoded(out) == Some(value);
            return candidates.into_iter().any(&mut holds).then_some(());
        }
        self.pack(value, out)?;
        let (decoded, packing) = (decoded(out)?, self.decoder.packing());
        let is_held = if is_nan(value) {
            is_nan(decoded)
        } else if self.decoder.is_scaled() && self.decoder.dtype.kind() == Kind::Float {
            !is_nan(decoded) && decoded.parts().0.is_finite() == value.parts().0.is_finite()
        } else {
            let is_mask = packing.is_some_and(|packing| packing.missing.contains(&value));
            is_mask || decoded == value || (packing.is_none() && decoded.parts() == value.parts())
        };
        is_held.then_some(())
    }

    /// Applies the offset and the scale, or gives the mask for NaN. `None` if the result does not fit.
    fn pack(&self, number: Scalar, out: &mut [u8]) -> Option<()> {
        let Some(packing @ Packing { stored, missing, scale, offset, .. }) = self.decoder.packing() else {
            return number.write(self.raw, out).ok();
        };
        // `_FillValue` is the last of the masks, and the one that xarray writes.
        if is_nan(number) && missing.iter().rev().any(|mask| mask.write(*stored, out).is_ok()) {
            return Some(());
        } else if !packing.is_scaled() {
            return number.write(*stored, out).ok();
        }
        let (scale, offset) =
            (scale.map_or(1.0, |scale| scale.number), offset.map_or(0.0, |offset| offset.number));
        let (re, im) = number.parts();
        let packed = match stored.kind() {
            Kind::Complex => Scalar::Complex((re - offset) / scale, im / scale),
            Kind::Float => Scalar::Float((re - offset) / scale),
            _ => Scalar::Float(((re - offset) / scale).round_ties_even()),
        };
        packed.write(*stored, out).ok()
    }

    fn refusal(&self, value: Scalar) -> Error {
        let (raw, dtype) = (self.raw, self.decoder.dtype);
        let is_time = self.decoder.time_axis().is_some();
        if is_nan(value) || (is_time && value == Scalar::Int(NAT.into())) {
            error!(
                InvalidArgument,
                "it stores {raw} and has no _FillValue, so it cannot hold a missing value"
            )
        } else if is_time {
            error!(
                InvalidArgument,
                "it stores times as {raw} in its own units, which cannot hold {dtype} number {value} exactly"
            )
        } else if self.decoder.is_scaled() {
            error!(
                InvalidArgument,
                "it stores {raw} with a scale_factor or an add_offset, and {value} is outside what those can hold"
            )
        } else {
            error!(InvalidArgument, "it stores {raw}, which cannot hold {value}")
        }
    }
}

fn is_nan(number: Scalar) -> bool {
    let (re, im) = number.parts();
    re.is_nan() || im.is_nan()
}
