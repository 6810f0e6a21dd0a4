//! NumPy's `.npy` file: a magic string, a version, a header's length, the header, the elements.

mod header;

use std::ops::Range;

use arrayd_tensor::{Allocator, ByteCount, DType, Layout, Result, Shape, Tensor, Tuple, bail};
use bytes::Bytes;

pub use self::header::NpyHeader;
use crate::collect::Joiner;
use crate::raw::RawReader;
use crate::{Decoded, Run, Runs};

pub const MAGIC: &[u8] = b"\x93NUMPY";

/// A header takes about 128 bytes. Only a structured dtype needs more, and is refused by name.
const MAX_HEADER: usize = 1 << 20;

#[derive(Default)]
pub struct NpyReader {
    next: Part,
    joiner: Joiner,
}

#[derive(Default)]
enum Part {
    #[default]
    Version,
    HeaderLen {
        width: usize,
    },
    Header {
        len: usize,
    },
    Elements {
        fortran_order: bool,
        reader: RawReader,
    },
}

impl NpyReader {
    /// Reads from `input` until it is used up or a run is ready.
    pub fn feed(&mut self, input: &mut &[u8], runs: Option<Runs>, memory: &Allocator) -> Result<Option<Run>> {
        loop {
            let len = match &mut self.next {
                Part::Version => MAGIC.len() + 2,
                Part::HeaderLen { width } => *width,
                Part::Header { len } => *len,
                Part::Elements { reader, .. } => return reader.feed(input, memory),
            };
            let Some(part) = self.joiner.join(input, len, memory)? else { return Ok(None) };
            self.next = match self.next {
                Part::Version => Part::HeaderLen { width: width_of_len(part[len - 2], part[len - 1])? },
                Part::HeaderLen { .. } => Part::Header { len: header_len(&part)? },
                _ => {
                    let NpyHeader { dtype, big_endian, fortran_order, shape } = NpyHeader::parse(&part)?;
                    let fortran_order = fortran_order && shape.iter().filter(|&&len| len > 1).count() > 1;
                    let held = runs.filter(|_| !fortran_order);
                    let reader = RawReader::new(dtype, &shape, big_endian, held, memory).map_err(
                        |error| match runs.filter(|_| fortran_order) {
                            Some(_) => error.about("an npy file in Fortran order is held whole"),
                            None => error,
                        },
                    )?;
                    Part::Elements { fortran_order, reader }
                }
            };
        }
    }

    pub fn is_big_endian(&self) -> bool {
        matches!(&self.next, Part::Elements { reader, .. } if reader.is_big_endian())
    }

    pub fn finish(self, memory: &Allocator) -> Result<Decoded> {
        let Part::Elements { fortran_order, reader } = self.next else {
            bail!(InvalidArgument, "the npy file is cut short inside its header");
        };
        match reader.finish(memory)? {
            Decoded::Whole(x) if fortran_order => {
                let mut layout = Layout::dense(&x.shape().iter().rev().copied().collect::<Shape>());
                layout.shape.reverse();
                layout.strides.reverse();
                Tensor::strided(x.dtype(), layout, x.buffer().clone()).map(Decoded::Whole)
            }
            decoded => Ok(decoded),
        }
    }
}

impl NpyHeader {
    /// How many of a file's first bytes [`locate`](Self::locate) needs.
    pub const LEAD: usize = MAGIC.len() + 6;

    /// Where the header's text lies in the file that begins with `start`. The elements follow it.
    pub fn locate(start: &[u8]) -> Result<Range<usize>> {
        let Some(&[major, minor, ref len @ ..]) =
            start.get(..Self::LEAD).and_then(|lead| lead.strip_prefix(MAGIC))
        else {
            bail!(InvalidArgument, "it does not begin as an npy file does");
        };
        let width = width_of_len(major, minor)?;
        let text = MAGIC.len() + 2 + width;
        Ok(text..text + header_len(&len[..width])?)
    }
}

fn width_of_len(major: u8, minor: u8) -> Result<usize> {
    match (major, minor) {
        (1, 0) => Ok(2),
        (2 | 3, 0) => Ok(4),
        _ => bail!(InvalidArgument, "npy version {major}.{minor} is unknown; 1.0 to 3.0 are read"),
    }
}

fn header_len(bytes: &[u8]) -> Result<usize> {
    let len = bytes.iter().rev().fold(0, |len, &byte| len << 8 | usize::from(byte));
    if len > MAX_HEADER {
        let (len, limit) = (ByteCount(len), ByteCount(MAX_HEADER));
        bail!(InvalidArgument, "the npy header claims {len}, and none is longer than {limit}");
    }
    Ok(len)
}

/// All that comes before the elements, byte for byte as `numpy.save` writes it.
pub fn preamble(dtype: DType, shape: &[usize]) -> Result<Bytes> {
    let Some(code) = dtype.type_code() else {
        bail!(
            UnsupportedDtype,
            "npy cannot carry {dtype}; cast it to float32, or ask for Arrow, JSON or raw"
        );
    };
    let order = if dtype.size() == 1 { '|' } else { '<' };
    let header = format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': {}, }}", Tuple(shape));
    // NumPy leaves room for 21 digits on the first axis, so that a file can be appended to in place.
    let room = shape.first().map_or(0, |rows| 20 - rows.checked_ilog10().unwrap_or(0) as usize);
    let start = MAGIC.len() + 4;
    let end = (start + header.len() + room + 2).next_multiple_of(64);

    let mut bytes = Vec::with_capacity(end);
    bytes.extend(MAGIC);
    bytes.extend([1, 0]);
    bytes.extend(((end - start) as u16).to_le_bytes());
    bytes.extend(header.as_bytes());
    bytes.resize(end - 1, b' ');
    bytes.push(b'\n');
    Ok(bytes.into())
}
