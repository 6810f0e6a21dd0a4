//! Writes a tensor as a JSON object with nested data.

use std::io::Write;

use arrayd_tensor::time::Iso;
use arrayd_tensor::{Allocator, DType, NAT, Result, Shape};
use bytes::Bytes;
use half::{bf16, f16};

use super::check_len;
use super::float::{write_bf16, write_f16, write_f32, write_f64};
use crate::Header;

/// Text is passed on at this length, which with one more element still fits a 256 KiB block.
const PIECE: usize = 255 << 10;

/// Writes one tensor, whose elements come in chunks.
pub struct TensorWriter {
    dtype: DType,
    /// The axes up to the first empty one. If there is one, the items are empty lists.
    shape: Shape,
    /// How many empty lists there are to write.
    empty_lists: usize,
    /// The place of the next item.
    index: Shape,
    text: Vec<u8>,
    /// The length of the text that has been passed on.
    written: usize,
    memory: Allocator,
}

impl TensorWriter {
    /// A writer of the object with `name`, `dtype`, `shape` and `data`.
    pub fn new(Header { name, dtype, shape }: &Header, memory: &Allocator) -> Result<Self> {
        let mut text = Vec::with_capacity(256);
        text.extend_from_slice(b"{\"name\":");
        serde_json::to_writer(&mut text, name).expect("a vector takes all that is written to it");
        for part in [",\"dtype\":\"", dtype.name(), "\",\"shape\":"] {
            text.extend_from_slice(part.as_bytes());
        }
        serde_json::to_writer(&mut text, &shape[..]).expect("a vector takes all that is written to it");
        text.extend_from_slice(b",\"data\":");
        Self::after(text, *dtype, shape, memory)
    }

    /// A writer of the object that opens with `text`, which ends where the value of its last field begins. That
    /// value is the elements, in lists of the shape `whole`.
    pub fn after(mut text: Vec<u8>, dtype: DType, whole: &[usize], memory: &Allocator) -> Result<Self> {
        let shape: Shape = whole.iter().copied().take_while(|&len| len > 0).collect();
        let is_empty = shape.len() < whole.len();
        let shortest_item = match dtype {
            _ if is_empty => "[]",
            DType::Bool => "true",
            DType::Datetime(_) => "\"NaT\"",
            _ if dtype.storage().is_integer() => "0",
            _ if dtype.real() == dtype => "0.0",
            _ => "[0.0,0.0]",
        };
        let (mut items, mut brackets) = (1usize, 0usize);
        for len in &shape {
            brackets = brackets.saturating_add(2 * items);
            items *= len;
        }
        check_len(items.saturating_mul(shortest_item.len() + 1).saturating_add(brackets))?;

        text.resize(text.len() + shape.len(), b'[');
        let (index, empty_lists) = (Shape::from_elem(0, shape.len()), if is_empty { items } else { 0 });
        Ok(Self { dtype, shape, empty_lists, index, text, written: 0, memory: memory.clone() })
    }

    /// Writes the next whole elements in C order, and adds any full pieces of text to `out`.
    pub fn push(&mut self, chunk: &[u8], out: &mut Vec<Bytes>) -> Result<()> {
        macro_rules! each {
            ($number:ty, $write:expr) => {
                self.items(chunk.as_chunks().0, out, |&bytes, text| {
                    $write(<$number>::from_le_bytes(bytes), text)
                })
            };
        }
        macro_rules! each_pair {
            ($number:ty, $write:expr) => {
                self.items(chunk.as_chunks().0.as_chunks().0, out, |&[re, im], text| {
                    text.push(b'[');
                    $write(<$number>::from_le_bytes(re), text);
                    text.push(b',');
                    $write(<$number>::from_le_bytes(im), text);
                    text.push(b']');
                })
            };
        }
        match self.dtype {
            DType::Bool => each!(u8, write_bool),
            DType::Int8 => each!(i8, write_integer),
            DType::Int16 => each!(i16, write_integer),
            DType::Int32 => each!(i32, write_integer),
            DType::Int64 => each!(i64, write_integer),
            DType::UInt8 => each!(u8, write_integer),
            DType::UInt16 => each!(u16, write_integer),
            DType::UInt32 => each!(u32, write_integer),
            DType::UInt64 => each!(u64, write_integer),
            DType::Float16 => each!(f16, write_f16),
            DType::BFloat16 => each!(bf16, write_bf16),
            DType::Float32 => each!(f32, write_f32),
            DType::Float64 => each!(f64, write_f64),
            DType::Complex64 => each_pair!(f32, write_f32),
            DType::Complex128 => each_pair!(f64, write_f64),
            DType::Datetime(unit) => each!(i64, |count, text| write_date(Iso(count, unit), text)),
            DType::Timedelta(_) => each!(i64, write_duration),
        }
    }

    /// Closes the object, and adds the rest of the text to `out`.
    pub fn finish(mut self, out: &mut Vec<Bytes>) -> Result<()> {
        self.items(0..self.empty_lists, out, |_, text| text.extend_from_slice(b"[]"))?;
        self.text.push(b'}');
        self.flush(out)
    }

    fn items<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        out: &mut Vec<Bytes>,
        write: impl Fn(T, &mut Vec<u8>),
    ) -> Result<()> {
        for item in items {
            write(item, &mut self.text);
            self.punctuate();
            if self.text.len() >= PIECE {
                self.flush(out)?;
            }
        }
        Ok(())
    }

    /// Closes the lists that end with the last item, and opens those that start with the next.
    #[inline]
    fn punctuate(&mut self) {
        for (closed, (index, len)) in self.index.iter_mut().zip(&self.shape).rev().enumerate() {
            *index += 1;
            if *index < *len {
                self.text.push(b',');
                self.text.resize(self.text.len() + closed, b'[');
                return;
            }
            *index = 0;
            self.text.push(b']');
        }
    }

    fn flush(&mut self, out: &mut Vec<Bytes>) -> Result<()> {
        self.written += self.text.len();
        check_len(self.written)?;
        out.push(self.memory.copy(&self.text)?.freeze().into_bytes());
        self.text.clear();
        Ok(())
    }
}

/// A shape as a JSON list.
pub fn shape_text(shape: &[usize]) -> String {
    serde_json::Value::from(shape).to_string()
}

fn write_bool(byte: u8, text: &mut Vec<u8>) {
    text.extend_from_slice(if byte == 0 { b"false" } else { b"true" });
}

fn write_date(date: Iso, text: &mut Vec<u8>) {
    write!(text, "\"{date}\"").expect("a vector takes all that is written to it");
}

fn write_duration(count: i64, text: &mut Vec<u8>) {
    if count == NAT { text.extend_from_slice(b"null") } else { write_integer(count, text) }
}

fn write_integer(value: impl itoa::Integer, text: &mut Vec<u8>) {
    text.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}
