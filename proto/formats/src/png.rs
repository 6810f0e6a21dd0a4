//! Writes a tensor as a PNG picture whose samples are its elements.

use std::io::{self, Write};
use std::sync::mpsc::{Receiver, Sender, channel};

use ::png::{BitDepth, ColorType, Compression, StreamWriter};
use arrayd_tensor::{Allocator, Charge, DType, Error, Result, Tuple, bail, error};
use bytes::Bytes;

use crate::Header;

/// PNG's own limit on each side.
const LONGEST_SIDE: usize = i32::MAX as usize;

/// The size of each of the file's data chunks.
const CHUNK: usize = 64 << 10;

/// The memory needed, in rows: the one being collected, three in the compressor, and two for its output.
const ROWS_HELD: usize = 6;

pub struct PictureWriter {
    png: StreamWriter<'static, Sink>,
    written: Receiver<Vec<u8>>,
    samples: Samples,
    /// The elements of the row that is being collected.
    row: Vec<u8>,
    row_len: usize,
    memory: Allocator,
    _rows: Charge,
}

/// How a row of elements becomes a row of samples.
#[derive(Clone, Copy)]
enum Samples {
    Bits,
    /// PNG has no colour in one bit, so true is 255.
    Flags,
    Bytes,
    BigEndian,
}

/// The compressor owns its output, and so hands it over through a channel.
struct Sink(Sender<Vec<u8>>);

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send(bytes.to_vec()).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl PictureWriter {
    pub fn new(Header { dtype, shape, .. }: &Header, memory: &Allocator) -> Result<Self> {
        let (height, width, colour) = match shape[..] {
            [height, width] => (height, width, ColorType::Grayscale),
            [height, width, 3] => (height, width, ColorType::Rgb),
            [height, width, 4] => (height, width, ColorType::Rgba),
            _ => bail!(
                InvalidArgument,
                "png takes the shape (H, W), (H, W, 3) or (H, W, 4), not {}",
                Tuple(shape)
            ),
        };
        let (samples, depth) = match (dtype, colour) {
            (DType::Bool, ColorType::Grayscale) => (Samples::Bits, BitDepth::One),
            (DType::Bool, _) => (Samples::Flags, BitDepth::Eight),
            (DType::UInt8, _) => (Samples::Bytes, BitDepth::Eight),
            (DType::UInt16, _) => (Samples::BigEndian, BitDepth::Sixteen),
            _ => bail!(
                UnsupportedDtype,
                "png takes bool, uint8 or uint16, not {dtype}, and never rescales; \
                 in a program, colormap(x) makes a picture of any 2-d tensor"
            ),
        };
        if height.min(width) == 0 {
            bail!(InvalidArgument, "a png needs at least one pixel, and the shape is {}", Tuple(shape));
        }
        if height.max(width) > LONGEST_SIDE {
            bail!(TooLarge, "a png's side has at most {LONGEST_SIDE} pixels, not {}", height.max(width));
        }
        let row_len = width * colour.samples() * dtype.size();
        let rows = memory.charge(ROWS_HELD * row_len + 2 * CHUNK)?;

        let (sink, written) = channel();
        let mut encoder = ::png::Encoder::new(Sink(sink), width as u32, height as u32);
        encoder.set_color(colour);
        encoder.set_depth(depth);
        encoder.set_compression(Compression::Fast);
        let png = encoder.write_header().and_then(|png| png.into_stream_writer_with_size(CHUNK));
        let (png, row, memory) = (png.map_err(failed)?, Vec::with_capacity(row_len), memory.clone());
        Ok(Self { png, written, samples, row, row_len, memory, _rows: rows })
    }

    pub fn push(&mut self, mut chunk: &[u8], out: &mut Vec<Bytes>) -> Result<()> {
        while !chunk.is_empty() {
            let (next, rest) = chunk.split_at(chunk.len().min(self.row_len - self.row.len()));
            self.row.extend_from_slice(next);
            chunk = rest;
            if self.row.len() == self.row_len {
                self.samples.convert(&mut self.row);
                self.png.write_all(&self.row).map_err(failed)?;
                self.row.clear();
                hand_over(&self.written, &self.memory, out)?;
            }
        }
        Ok(())
    }

    pub fn finish(self, out: &mut Vec<Bytes>) -> Result<()> {
        self.png.finish().map_err(failed)?;
        hand_over(&self.written, &self.memory, out)
    }
}

impl Samples {
    fn convert(self, row: &mut Vec<u8>) {
        match self {
            Self::Bits => {
                let byte = |flags: &[u8]| flags.iter().zip((0..8).rev()).map(|(flag, bit)| flag << bit).sum();
                *row = row.chunks(8).map(byte).collect();
            }
            Self::Flags => row.iter_mut().for_each(|flag| *flag = flag.wrapping_neg()),
            Self::Bytes => {}
            Self::BigEndian => row.as_chunks_mut::<2>().0.iter_mut().for_each(|sample| sample.reverse()),
        }
    }
}

fn hand_over(written: &Receiver<Vec<u8>>, memory: &Allocator, out: &mut Vec<Bytes>) -> Result<()> {
    let bytes = written.try_iter().collect::<Vec<_>>().concat();
    if !bytes.is_empty() {
        out.push(memory.copy(&bytes)?.freeze().into_bytes());
    }
    Ok(())
}

fn failed(cause: impl std::fmt::Display) -> Error {
    error!(Internal, "writing a png failed: {cause}")
}
