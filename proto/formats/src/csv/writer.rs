//! Writes a tensor as rows of cells between commas, without a header.

use std::io::Write;

use arrayd_tensor::time::Iso;
use arrayd_tensor::{Allocator, DType, Kind, NAT, Result, Scalar, Tuple, bail, f16_from_f64};
use bytes::Bytes;
use half::bf16;

use crate::Header;
use crate::json::float::{write_bf16, write_f16, write_f32, write_f64};

/// Text is passed on at this length, which with one more element still fits a 256 KiB block.
const PIECE: usize = 255 << 10;

pub struct CsvWriter {
    dtype: DType,
    columns: usize,
    /// How many cells of the current row have been written.
    column: usize,
    text: Vec<u8>,
    memory: Allocator,
}

impl CsvWriter {
    pub fn new(Header { dtype, shape, .. }: &Header, memory: &Allocator) -> Result<Self> {
        if shape.len() > 2 {
            let (axes, shape) = (shape.len(), Tuple(shape));
            bail!(
                InvalidArgument,
                "CSV holds at most two axes, and the shape {shape} has {axes}; reshape it, or ask for npy"
            );
        }
        if dtype.kind() == Kind::Complex {
            bail!(
                UnsupportedDtype,
                "CSV holds no {dtype}; ask for the real and the imaginary part, or for npy"
            );
        }
        let columns = shape.get(1).copied().unwrap_or(1);
        Ok(Self { dtype: *dtype, columns, column: 0, text: Vec::new(), memory: memory.clone() })
    }

    pub fn push(&mut self, chunk: &[u8], out: &mut Vec<Bytes>) -> Result<()> {
        for element in chunk.chunks_exact(self.dtype.size()) {
            write_cell(self.dtype, Scalar::read(self.dtype.storage(), element), &mut self.text);
            self.column = if self.column + 1 == self.columns { 0 } else { self.column + 1 };
            self.text.push(if self.column == 0 { b'\n' } else { b',' });
            if self.text.len() >= PIECE {
                self.flush(out)?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self, out: &mut Vec<Bytes>) -> Result<()> {
        if self.text.is_empty() { Ok(()) } else { self.flush(out) }
    }

    fn flush(&mut self, out: &mut Vec<Bytes>) -> Result<()> {
        out.push(self.memory.copy(&self.text)?.freeze().into_bytes());
        self.text.clear();
        Ok(())
    }
}

fn write_cell(dtype: DType, value: Scalar, text: &mut Vec<u8>) {
    match (dtype, value) {
        (DType::Datetime(unit), Scalar::Int(count)) => _ = write!(text, "{}", Iso(count as i64, unit)),
        (DType::Timedelta(_), Scalar::Int(count)) if count == NAT.into() => text.extend_from_slice(b"NaT"),
        (_, Scalar::Int(value)) => text.extend_from_slice(itoa::Buffer::new().format(value).as_bytes()),
        (DType::Float16, Scalar::Float(value)) if value.is_finite() => write_f16(f16_from_f64(value), text),
        (DType::BFloat16, Scalar::Float(value)) if value.is_finite() => {
            write_bf16(bf16::from_f64(value), text)
        }
        (DType::Float32, Scalar::Float(value)) if value.is_finite() => write_f32(value as f32, text),
        (_, Scalar::Float(value)) if value.is_finite() => write_f64(value, text),
        // True, False, NaN, inf and -inf, which NumPy and pandas both read.
        _ => _ = write!(text, "{value}"),
    }
}
