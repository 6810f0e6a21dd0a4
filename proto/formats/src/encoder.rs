//! Writes a tensor in any format, as its elements are computed.

use arrayd_tensor::{Allocator, DType, Result, Shape, bail, byte_size};
use bytes::Bytes;

use crate::arrow::StreamWriter;
use crate::csv::CsvWriter;
use crate::json::TensorWriter;
use crate::png::PictureWriter;
use crate::{Format, npy};

/// What is known of a tensor before its elements are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    /// The name of the output, which Arrow and JSON carry.
    pub name: String,
    /// The type of the elements.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: Shape,
}

/// Turns a tensor's elements into pieces of output, none of them empty.
///
/// Chunks are passed on without a copy, except into JSON, CSV, PNG and Arrow's packed booleans.
pub struct Encoder {
    /// What goes before the first element, until it has been written.
    preamble: Option<Bytes>,
    body: Body,
    element_size: usize,
    /// The bytes of elements that are still to come.
    remaining: usize,
    encoded_len: Option<u64>,
}

enum Body {
    Verbatim,
    Arrow(StreamWriter),
    Json(TensorWriter),
    Csv(CsvWriter),
    Png(Box<PictureWriter>),
}

impl Encoder {
    /// Refuses a tensor that `format` cannot carry. `flat` asks Arrow for a plain column at any rank.
    pub fn new(format: Format, header: &Header, flat: bool, memory: &Allocator) -> Result<Self> {
        let len = byte_size(header.dtype, &header.shape)?;
        let (preamble, body) = match format {
            Format::Raw => (None, Body::Verbatim),
            Format::Npy => (Some(npy::preamble(header.dtype, &header.shape)?), Body::Verbatim),
            Format::Json => (None, Body::Json(TensorWriter::new(header, memory)?)),
            Format::Csv => (None, Body::Csv(CsvWriter::new(header, memory)?)),
            Format::Png => (None, Body::Png(Box::new(PictureWriter::new(header, memory)?))),
            Format::Arrow => {
                let (schema, writer) = StreamWriter::new(header, flat, memory);
                (Some(schema), Body::Arrow(writer))
            }
        };
        let body_len = match &body {
            Body::Verbatim => Some(len as u64),
            Body::Arrow(writer) => Some(writer.encoded_len()),
            Body::Json(_) | Body::Csv(_) | Body::Png(_) => None,
        };
        let encoded_len = body_len.map(|len| len + preamble.as_ref().map_or(0, Bytes::len) as u64);
        Ok(Self { preamble, body, element_size: header.dtype.size(), remaining: len, encoded_len })
    }

    /// The exact length of all the output, which for JSON, CSV and PNG is not known beforehand.
    pub fn encoded_len(&self) -> Option<u64> {
        self.encoded_len
    }

    /// Appends to `out` the encoding of `chunk`: the next whole elements, in C order.
    pub fn push(&mut self, chunk: Bytes, out: &mut Vec<Bytes>) -> Result<()> {
        if chunk.len() > self.remaining || !chunk.len().is_multiple_of(self.element_size) {
            let (len, remaining) = (chunk.len(), self.remaining);
            bail!(Internal, "a chunk of {len} bytes does not fit the {remaining} bytes of elements to come");
        }
        if chunk.is_empty() {
            return Ok(());
        }
        self.remaining -= chunk.len();
        out.extend(self.preamble.take());
        match &mut self.body {
            Body::Verbatim => out.push(chunk),
            Body::Arrow(writer) => writer.push(chunk, out)?,
            Body::Json(writer) => writer.push(&chunk, out)?,
            Body::Csv(writer) => writer.push(&chunk, out)?,
            Body::Png(writer) => writer.push(&chunk, out)?,
        }
        Ok(())
    }

    /// Appends the rest of the output, once every element has been pushed.
    pub fn finish(self, out: &mut Vec<Bytes>) -> Result<()> {
        if self.remaining > 0 {
            bail!(Internal, "a tensor ended {} bytes early", self.remaining);
        }
        out.extend(self.preamble);
        match self.body {
            Body::Verbatim => {}
            Body::Arrow(writer) => writer.finish(out),
            Body::Json(writer) => writer.finish(out)?,
            Body::Csv(writer) => writer.finish(out)?,
            Body::Png(writer) => writer.finish(out)?,
        }
        Ok(())
    }
}
