//! Decodes a chunk as it is read. That is for times, and for joined files that are each packed in their own way. Any
//! other packing is undone by the program's own graph.

use arrayd_memory::Memory;
use arrayd_source::Packing;
use arrayd_tensor::{DType, NAT, Result, Scalar, Tensor, TimeUnit, error};

use super::TimeAxis;

/// How a chunk of stored numbers becomes one of `dtype`.
#[derive(Clone, Debug)]
pub struct Decoder {
    pub dtype: DType,
    packing: Option<Packing>,
    step: Step,
}

/// What is done to the unpacked numbers.
#[derive(Clone, Debug)]
enum Step {
    Cast,
    /// They are the ticks of dates or durations already.
    Reinterpret,
    /// They are counted along this axis, and become ticks of so many nanoseconds.
    Ticks(TimeAxis, i128),
    /// They are counted along the first axis, and are to be counted along the second.
    Recount(TimeAxis, TimeAxis),
}

impl Decoder {
    pub fn numbers(packing: Option<Packing>, dtype: DType) -> Self {
        Self { dtype, packing, step: Step::Cast }
    }

    pub fn reinterpret(dtype: DType) -> Self {
        Self { dtype, packing: None, step: Step::Reinterpret }
    }

    /// `None` if the unit of `dtype` is not from a day to a nanosecond.
    pub fn times(packing: Option<Packing>, axis: TimeAxis, dtype: DType) -> Option<Self> {
        Some(Self { dtype, packing, step: Step::Ticks(axis, tick(dtype)?) })
    }

    /// The nanoseconds in a tick of `dtype` if it has a unit that [`times`](Self::times) takes, and else 1.
    pub fn tick_of(dtype: DType) -> i128 {
        tick(dtype).unwrap_or(1)
    }

    /// The same decoder of CF's times, for another unit of the same kind.
    pub fn coarsened(&self, dtype: DType) -> Option<Self> {
        let Step::Ticks(axis, _) = self.step else { return None };
        Self::times(self.packing.clone(), axis, dtype).filter(|_| dtype.kind() == self.dtype.kind())
    }

    pub fn recount(packing: Option<Packing>, from: TimeAxis, to: TimeAxis) -> Self {
        Self { dtype: DType::Float64, packing, step: Step::Recount(from, to) }
    }

    pub fn packing(&self) -> Option<&Packing> {
        self.packing.as_ref()
    }

    /// What the numbers count if they are CF's times, and the nanoseconds in a tick of its dtype.
    pub fn time_axis(&self) -> Option<(TimeAxis, i128)> {
        if let Step::Ticks(axis, tick) = self.step { Some((axis, tick)) } else { None }
    }

    pub fn is_scaled(&self) -> bool {
        self.packing.as_ref().is_some_and(Packing::is_scaled)
    }

    /// Whether it gives its chunks buffers of their own.
    pub fn copies(&self) -> bool {
        !matches!(self.step, Step::Reinterpret)
    }

    pub fn chunk(&self, stored: &Tensor, memory: &Memory) -> Result<Tensor> {
        if let Step::Reinterpret = self.step {
            return Tensor::strided(self.dtype, stored.layout().clone(), stored.buffer().clone());
        }
        if let Some(floats) = self.floats(stored, memory)? {
            return Ok(floats);
        }
        let mut out = memory.alloc(stored.size() * self.dtype.size())?;
        let dtype = self.dtype.storage();
        for (element, number) in out.chunks_exact_mut(dtype.size()).zip(stored.scalars()) {
            self.value(number, stored.dtype())?.write(dtype, element)?;
        }
        Tensor::dense(self.dtype, stored.shape(), out.freeze())
    }

    /// The value of one stored `number` of the dtype `raw`. That of a time is its ticks.
    pub fn value(&self, number: Scalar, raw: DType) -> Result<Scalar> {
        Ok(match &self.step {
            Step::Reinterpret => number,
            Step::Cast => match (unpack(number, raw, self.packing.as_ref()), &self.packing) {
                (Some(number), Some(packing)) => cast(number, packing.dtype),
                (number, _) => number.unwrap_or(Scalar::Float(f64::NAN)),
            },
            Step::Recount(from, to) => {
                let number = unpack(number, raw, self.packing.as_ref());
                Scalar::Float(number.map_or(f64::NAN, |number| from.convert(number.parts().0, to)))
            }
            Step::Ticks(axis, tick) => {
                let Some(number) = unpack_time(number, raw, self.packing.as_ref()) else {
                    return Ok(Scalar::Int(NAT.into()));
                };
                let ticks = axis
                    .nanoseconds(number)
                    .and_then(|instant| i64::try_from(instant.div_euclid(*tick)).ok());
                let (count, dtype) = (number.parts().0, self.dtype);
                let out_of_range = || {
                    error!(InvalidArgument, "the time {count} does not fit {dtype}; try decode_times=False")
                };
                Scalar::Int(ticks.ok_or_else(out_of_range)?.into())
            }
        })
    }

    /// The usual case of real numbers that become floats, in loops that vectorise. The whole buffer is decoded, so
    /// that the layout stays.
    fn floats(&self, stored: &Tensor, memory: &Memory) -> Result<Option<Tensor>> {
        if !matches!((&self.step, self.dtype), (Step::Cast, DType::Float32 | DType::Float64)) {
            return Ok(None);
        }
        let raw = stored.dtype();
        let unchanged =
            Packing { stored: raw, dtype: DType::Float64, missing: Vec::new(), scale: None, offset: None };
        let packing = self.packing.as_ref().unwrap_or(&unchanged);
        macro_rules! widen {
            ($($dtype:ident: $type:ty),*) => {
                match (packing.stored, packing.dtype) {
                    $((DType::$dtype, DType::Float32 | DType::Float64) => |bytes: &[u8], out: &mut [f64]| {
                        let numbers = bytes.as_chunks().0.iter().map(|&bytes| <$type>::from_le_bytes(bytes) as f64);
                        out.iter_mut().zip(numbers).for_each(|(slot, number)| *slot = number);
                    },)*
                    _ => return Ok(None),
                }
            };
        }
        let widen: fn(&[u8], &mut [f64]) = widen!(Int8: i8, UInt8: u8, Int16: i16, UInt16: u16, Int32: i32, UInt32: u32, Float32: f32, Float64: f64);
        let mut out = memory.alloc(stored.buffer().len() / raw.size() * self.dtype.size())?;
        const BLOCK: usize = 512;
        for (bytes, out) in
            stored.buffer().chunks(BLOCK * raw.size()).zip(out.chunks_mut(BLOCK * self.dtype.size()))
        {
            let block = &mut [0.0; BLOCK][..bytes.len() / raw.size()];
            widen(bytes, block);
            unpack_block(block, packing);
            if self.dtype == DType::Float32 {
                out.as_chunks_mut()
                    .0
                    .iter_mut()
                    .zip(block)
                    .for_each(|(out, x)| *out = (*x as f32).to_le_bytes());
            } else {
                out.as_chunks_mut().0.iter_mut().zip(block).for_each(|(out, x)| *out = x.to_le_bytes());
            }
        }
        Tensor::strided(self.dtype, stored.layout().clone(), out.freeze()).map(Some)
    }
}

fn tick(dtype: DType) -> Option<i128> {
    match dtype.unit()? {
        TimeUnit::Day => Some(86_400_000_000_000),
        TimeUnit::Hour => Some(3_600_000_000_000),
        TimeUnit::Minute => Some(60_000_000_000),
        TimeUnit::Second => Some(1_000_000_000),
        TimeUnit::Millisecond => Some(1_000_000),
        TimeUnit::Microsecond => Some(1000),
        TimeUnit::Nanosecond => Some(1),
        _ => None,
    }
}

/// Unpacks numbers in place. A product or a sum of two `float32` that is taken in `float64` and then rounded is the same as
/// one that is taken in `float32`.
fn unpack_block(block: &mut [f64], packing: &Packing) {
    let round = |block: &mut [f64]| {
        if packing.dtype == DType::Float32 {
            block.iter_mut().for_each(|x| *x = f64::from(*x as f32));
        }
    };
    round(block);
    for missing in &packing.missing {
        let missing = missing.parts().0;
        block.iter_mut().for_each(|x| *x = if *x == missing { f64::NAN } else { *x });
    }
    if let Some(scale) = packing.scale {
        block.iter_mut().for_each(|x| *x *= scale.number);
        round(block);
    }
    if let Some(offset) = packing.offset {
        block.iter_mut().for_each(|x| *x += offset.number);
        round(block);
    }
}

/// `number` as the nearest of `dtype`.
fn cast(number: Scalar, dtype: DType) -> Scalar {
    let mut bytes = [0; 16];
    number.write(dtype, &mut bytes).map_or(number, |()| Scalar::read(dtype, &bytes))
}

/// One stored number of the dtype `raw`, unpacked, or `None` if it is missing. An integer that is only masked stays exact.
fn unpack(number: Scalar, raw: DType, packing: Option<&Packing>) -> Option<Scalar> {
    let Some(packing) = packing else { return Some(number) };
    let mut bytes = [0; 16];
    number.write(raw, &mut bytes).ok()?;
    let stored = Scalar::read(packing.stored, &bytes);
    let value = cast(stored, packing.dtype);
    if packing.missing.contains(&value) {
        return None;
    }
    if !packing.is_scaled() {
        return Some(stored);
    }
    let (mut block, imaginary) = ([value.parts().0], value.parts().1);
    unpack_block(&mut block, packing);
    Some(match value {
        Scalar::Complex(..) => {
            Scalar::Complex(block[0], imaginary * packing.scale.map_or(1.0, |scale| scale.number))
        }
        _ => cast(Scalar::Float(block[0]), packing.dtype),
    })
}

/// The same for a time, for which NaN and the least `int64` are missing too.
pub fn unpack_time(number: Scalar, raw: DType, packing: Option<&Packing>) -> Option<Scalar> {
    unpack(number, raw, packing)
        .filter(|&number| number != Scalar::Int(NAT.into()) && !number.parts().0.is_nan())
}
