//! Reads the IPC Tensor message, which `pyarrow.ipc.write_tensor` writes.

use std::ops::Range;

use arrayd_tensor::{
    Allocator, ByteCount, DType, Kind, Layout, Result, Shape, Tensor, Tuple, bail, byte_size, error,
};
use arrow_ipc::Precision;

use super::{damaged, unsigned};
use crate::collect::{Collector, take};

pub struct TensorReader {
    dtype: DType,
    layout: Layout,
    /// Where the elements lie in the body.
    place: Range<usize>,
    data: Collector,
    /// How much of the body has been read.
    at: usize,
    body_len: usize,
}

impl TensorReader {
    pub fn new(tensor: arrow_ipc::Tensor, body_len: usize, memory: &Allocator) -> Result<Self> {
        let dtype = dtype_of(tensor)
            .ok_or_else(|| error!(UnsupportedDtype, "an Arrow tensor must hold integers or floats"))?;
        let lengths = tensor.shape().iter().map(|axis| unsigned(axis.size(), "the length of an axis"));
        let shape: Shape = lengths.collect::<Result<_>>()?;
        // With strides of zero, a short body could stand for any number of elements.
        if byte_size(dtype, &shape)? > memory.limit() {
            let (shape, limit) = (Tuple(&shape), ByteCount(memory.limit()));
            bail!(TooLarge, "{dtype} of shape {shape} is past the memory limit of {limit} (--memory)");
        }
        let mut layout = Layout::dense(&shape);
        if let Some(strides) = tensor.strides().filter(|strides| !strides.is_empty()) {
            let size = dtype.size() as i64;
            if strides.len() != shape.len() || strides.iter().any(|stride| stride % size != 0) {
                return Err(damaged("a tensor does not have one stride of whole elements for each axis"));
            }
            // An axis of one element is never stepped along, so its stride may be anything.
            let steps =
                strides.iter().zip(&shape).map(|(stride, &len)| if len > 1 { stride / size } else { 0 });
            layout.strides = steps.map(|stride| stride as isize).collect();
        }
        let start = unsigned(tensor.data().offset(), "a buffer's offset")?;
        let len = unsigned(tensor.data().length(), "the length of a buffer")?;
        if start > body_len || len > body_len - start {
            return Err(damaged("a buffer lies outside the body"));
        }
        if !layout.fits(len / dtype.size()) {
            let shape = Tuple(&shape);
            return Err(damaged(format_args!("{dtype} of shape {shape} reaches outside its {len} bytes")));
        }
        let data = Collector::with_capacity(len, memory)?;
        Ok(Self { dtype, layout, place: start..start + len, data, at: 0, body_len })
    }

    /// Reads from `input` up to the end of the body, and says whether that was reached.
    pub fn push(&mut self, input: &mut &[u8]) -> Result<bool> {
        let bytes = take(input, self.body_len - self.at);
        let within = |place: usize| place.saturating_sub(self.at).min(bytes.len());
        self.data.extend(&bytes[within(self.place.start)..within(self.place.end)])?;
        self.at += bytes.len();
        Ok(self.at == self.body_len)
    }

    pub fn finish(self) -> Result<Tensor> {
        Tensor::strided(self.dtype, self.layout, self.data.finish()?)
    }
}

/// arrow-ipc converts the type of a field, but not that of a tensor.
fn dtype_of(tensor: arrow_ipc::Tensor) -> Option<DType> {
    if let Some(int) = tensor.type_as_int() {
        let kind = if int.is_signed() { Kind::Signed } else { Kind::Unsigned };
        let bits = usize::try_from(int.bitWidth()).ok().filter(|bits| bits % 8 == 0)?;
        return DType::of(kind, bits / 8);
    }
    match tensor.type_as_floating_point()?.precision() {
        Precision::HALF => Some(DType::Float16),
        Precision::SINGLE => Some(DType::Float32),
        Precision::DOUBLE => Some(DType::Float64),
        _ => None,
    }
}
