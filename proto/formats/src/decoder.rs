//! Reads a tensor in any format from input that is cut anywhere.

use arrayd_tensor::{Allocator, ByteCount, Code, DType, Error, Result, Tensor, bail, error};
use smallvec::SmallVec;

use crate::arrow::{self, StreamReader};
use crate::collect::{Collector, take};
use crate::csv::{self, CsvReader};
use crate::format::refuse_foreign;
use crate::json::{self, MAX_JSON, Reader};
use crate::npy::NpyReader;
use crate::raw::RawReader;
use crate::{Format, SNIFF_LEN};

/// Turns the bytes of one tensor into a [`Tensor`].
///
/// Raw bytes, npy and uncompressed Arrow streams are copied once, into the tensor's own buffer.
/// CSV is parsed as it comes. JSON, and an Arrow file with its index at the end, are held until they are whole.
pub struct Decoder {
    /// An error is kept, so that a buffer that was left half written never becomes a tensor.
    state: Result<State>,
    size_hint: Option<usize>,
    text: Text,
    /// Adds up this input's charges, so that an input which could never fit is `too_large`, not `unavailable`.
    memory: Allocator,
}

/// What input is taken for, unless it is Arrow or npy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Text {
    /// JSON, unless it looks like rows of numbers.
    Unknown,
    /// JSON.
    Json,
    /// CSV.
    Csv {
        /// Whether it has a row of names, if its sender has said.
        has_header: Option<bool>,
    },
}

enum State {
    Sniffing(SmallVec<[u8; SNIFF_LEN]>),
    Raw(RawReader),
    Npy(NpyReader),
    ArrowStream(Box<StreamReader>),
    ArrowFile(Collector),
    Json(Collector),
    Csv(Box<CsvReader>),
    /// The start of text that may be either of those.
    Undecided(Vec<u8>),
}

impl Decoder {
    /// Reads Arrow or npy if the first bytes say so, and otherwise JSON or CSV. `size_hint` is the
    /// length of the input as its sender gave it. A wrong one never changes the tensor.
    pub fn new(memory: &Allocator, size_hint: Option<usize>) -> Self {
        Self {
            state: Ok(State::Sniffing(SmallVec::new())),
            size_hint,
            text: Text::Unknown,
            memory: memory.for_input(),
        }
    }

    /// Says what kind of text the input is, before any of it is pushed.
    #[must_use]
    pub fn expecting(self, text: Text) -> Self {
        Self { text, ..self }
    }

    /// Whether the input has yet to show its format.
    pub fn is_sniffing(&self) -> bool {
        matches!(self.state, Ok(State::Sniffing(_)))
    }

    /// Reads little-endian elements in C order.
    pub fn raw(dtype: DType, shape: &[usize], memory: &Allocator) -> Result<Self> {
        Ok(Self {
            state: Ok(State::Raw(RawReader::new(dtype, shape, memory)?)),
            size_hint: None,
            text: Text::Unknown,
            memory: memory.clone(),
        })
    }

    /// Reads the next piece. After an error, every call gives that error.
    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        let state = self.state.as_mut().map_err(|error| error.clone())?;
        let Err(error) = state.push(bytes, self.size_hint, self.text, &self.memory) else { return Ok(()) };
        let error = self.too_large_if_hopeless(error);
        self.state = Err(error.clone());
        Err(error)
    }

    /// Whether the next bytes may be compressed or need converting, and so be far more work than their length.
    pub fn may_inflate(&self) -> bool {
        match &self.state {
            Ok(State::Sniffing(_) | State::ArrowFile(_) | State::Csv(_) | State::Undecided(_)) => true,
            Ok(State::ArrowStream(reader)) => reader.may_inflate(),
            _ => false,
        }
    }

    /// Turns `unavailable` into `too_large` for input that is larger than all of memory. Such input runs out
    /// of free memory before it reaches the limit, but retrying cannot help.
    fn too_large_if_hopeless(&self, error: Error) -> Error {
        match self.size_hint {
            Some(len) if error.code() == Code::Unavailable && len > self.memory.limit() => {
                let (len, limit) = (ByteCount(len), ByteCount(self.memory.limit()));
                error!(TooLarge, "{len} of input are past the memory limit of {limit} (--memory)")
            }
            _ => error,
        }
    }

    /// Ends the input. The tensor is strided if the elements did not come in C order.
    pub fn finish(self) -> Result<Tensor> {
        self.state?.finish(self.text, &self.memory)
    }
}

impl State {
    fn open(prefix: &[u8], size_hint: Option<usize>, text: Text, memory: &Allocator) -> Result<Self> {
        let mut state = match Format::sniff(prefix) {
            Some(Format::Npy) => Self::Npy(NpyReader::default()),
            Some(_) if prefix.starts_with(arrow::FILE_MAGIC) => {
                Self::ArrowFile(Collector::expecting(size_hint, memory)?)
            }
            Some(_) => Self::ArrowStream(Box::new(StreamReader::new(size_hint))),
            None => match text {
                Text::Csv { has_header } => Self::Csv(Box::new(CsvReader::new(has_header, memory)?)),
                Text::Unknown if csv::may_start(prefix) => Self::Undecided(Vec::new()),
                Text::Unknown | Text::Json => {
                    refuse_foreign(prefix)?;
                    Self::Json(Collector::expecting(size_hint.filter(|&len| len <= MAX_JSON), memory)?)
                }
            },
        };
        state.push(prefix, size_hint, text, memory)?;
        Ok(state)
    }

    /// Opens text whose `start` shows what it is.
    fn decide(start: &[u8], size_hint: Option<usize>, memory: &Allocator) -> Result<Self> {
        let text = if csv::is_likely(start) { Text::Csv { has_header: None } } else { Text::Json };
        Self::open(start, size_hint, text, memory)
    }

    fn push(
        &mut self,
        mut bytes: &[u8],
        size_hint: Option<usize>,
        text: Text,
        memory: &Allocator,
    ) -> Result<()> {
        match self {
            Self::Sniffing(prefix) => {
                prefix.extend_from_slice(take(&mut bytes, SNIFF_LEN - prefix.len()));
                if prefix.len() < SNIFF_LEN {
                    return Ok(());
                }
                *self = Self::open(prefix, size_hint, text, memory)?;
                self.push(bytes, size_hint, text, memory)
            }
            Self::Undecided(start) => {
                start.extend_from_slice(take(&mut bytes, csv::SAMPLE - start.len()));
                if start.len() < csv::SAMPLE {
                    return Ok(());
                }
                *self = Self::decide(start, size_hint, memory)?;
                self.push(bytes, size_hint, text, memory)
            }
            Self::Csv(reader) => reader.push(bytes),
            Self::Raw(reader) => reader.push(bytes),
            Self::Npy(reader) => reader.push(bytes, memory),
            Self::ArrowStream(reader) => reader.push(bytes, memory),
            Self::ArrowFile(file) => file.extend(bytes),
            Self::Json(text) => {
                json::check_len(text.len() + bytes.len())?;
                text.extend(bytes)
            }
        }
    }

    fn finish(self, text: Text, memory: &Allocator) -> Result<Tensor> {
        match self {
            Self::Sniffing(prefix) if prefix.is_empty() => {
                bail!(InvalidArgument, "the input is empty; send a tensor as Arrow, npy, JSON or CSV")
            }
            Self::Sniffing(prefix) => Self::open(&prefix, None, text, memory)?.finish(text, memory),
            Self::Undecided(start) => Self::decide(&start, None, memory)?.finish(text, memory),
            Self::Csv(reader) => reader.finish(),
            Self::Raw(reader) => reader.finish(),
            Self::Npy(reader) => reader.finish(),
            Self::ArrowStream(reader) => reader.finish(),
            Self::ArrowFile(file) => arrow::read_file(&file, memory),
            Self::Json(text) => Reader::parse(&text, |reader| reader.tensor(memory)),
        }
    }
}
