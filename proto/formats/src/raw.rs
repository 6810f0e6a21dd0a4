//! Reads bare elements whose dtype and shape are known: raw input, and the body of an npy file.

use arrayd_tensor::{Allocator, DType, Result, Shape, Tensor, Tuple, bail, byte_size};

use crate::collect::{Collector, take};
use crate::{Decoded, Run, Runs};

/// The longest run. A longer one would only leave the processor's cache before it is used.
const MOST_RUN: usize = 4 << 20;

pub struct RawReader {
    dtype: DType,
    shape: Shape,
    big_endian: bool,
    len: usize,
    /// The elements that have not been handed on.
    data: Collector,
    /// The length of a run, if the tensor is handed on in runs.
    run_len: Option<usize>,
    /// The bytes of the runs so far, once an empty one has announced the tensor.
    passed: Option<usize>,
}

impl RawReader {
    pub fn new(
        dtype: DType,
        shape: &[usize],
        big_endian: bool,
        runs: Option<Runs>,
        memory: &Allocator,
    ) -> Result<Self> {
        let len = byte_size(dtype, shape)?;
        let runs = runs.filter(|runs| len > runs.above && !shape.is_empty());
        let run_len = runs.map(|runs| runs.len.min(MOST_RUN));
        let data = Collector::with_capacity(if run_len.is_some() { 0 } else { len }, memory)
            .map_err(|error| error.about(format_args!("{dtype} of shape {}", Tuple(shape))))?;
        Ok(Self { dtype, shape: shape.into(), big_endian, len, data, run_len, passed: None })
    }

    /// Reads from `input` until it is used up or a run is ready.
    pub fn feed(&mut self, input: &mut &[u8], memory: &Allocator) -> Result<Option<Run>> {
        let Self { dtype, ref shape, len, .. } = *self;
        if input.len() > len - self.received() {
            bail!(InvalidArgument, "{dtype} of shape {} takes {len} bytes, but more follow", Tuple(shape));
        }
        let start = self.data.len();
        match self.run_len {
            Some(run_len) if self.passed.is_none() || start == run_len => {
                let next = Collector::with_capacity(run_len.min(len - self.received()), memory)?;
                return self.take_run(next).map(Some);
            }
            run_len => self.data.extend(take(input, run_len.unwrap_or(len) - start))?,
        }
        if dtype == DType::Bool {
            self.data.bytes_mut()[start..].iter_mut().for_each(|byte| *byte = (*byte).min(1));
        }
        if input.is_empty() { Ok(None) } else { self.feed(input, memory) }
    }

    pub fn is_big_endian(&self) -> bool {
        self.big_endian
    }

    /// The elements as a tensor in C order, or the last of them.
    pub fn finish(mut self, memory: &Allocator) -> Result<Decoded> {
        let Self { dtype, ref shape, len, .. } = self;
        if self.received() < len {
            let (shape, found) = (Tuple(shape), self.received());
            bail!(
                InvalidArgument,
                "the data is cut short: {dtype} of shape {shape} takes {len} bytes, not {found}"
            );
        }
        let run = self.take_run(Collector::with_capacity(0, memory)?)?;
        match self.run_len {
            Some(_) => Ok(Decoded::LastRun(run)),
            None => Tensor::dense(dtype, &run.shape, run.elements).map(Decoded::Whole),
        }
    }

    fn received(&self) -> usize {
        self.passed.unwrap_or(0) + self.data.len()
    }

    /// The elements that are held. Later ones go to `next`.
    fn take_run(&mut self, next: Collector) -> Result<Run> {
        self.passed = Some(self.received());
        let mut data = std::mem::replace(&mut self.data, next);
        if self.big_endian {
            to_little_endian(self.dtype, data.bytes_mut());
        }
        let elements = data.finish()?;
        Ok(Run { dtype: self.dtype, shape: self.shape.clone(), may_grow: false, elements })
    }
}

/// Swaps the bytes of big-endian elements, in place.
pub fn to_little_endian(dtype: DType, bytes: &mut [u8]) {
    match dtype.real().size() {
        2 => swap_bytes::<2>(bytes),
        4 => swap_bytes::<4>(bytes),
        8 => swap_bytes::<8>(bytes),
        _ => {}
    }
}

fn swap_bytes<const N: usize>(bytes: &mut [u8]) {
    bytes.as_chunks_mut::<N>().0.iter_mut().for_each(|number| number.reverse());
}
