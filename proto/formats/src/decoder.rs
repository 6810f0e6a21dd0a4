//! Reads a tensor in any format from input that is cut anywhere.

use arrayd_tensor::{
    Allocator, ByteCount, Code, DType, Error, Result, Shape, Tensor, bail, byte_size, error,
};
use smallvec::SmallVec;

use crate::arrow::{self, StreamReader};
use crate::collect::{Collector, take};
use crate::csv::{self, CsvReader};
use crate::format::refuse_foreign;
use crate::json::{self, MAX_JSON, Reader};
use crate::npy::NpyReader;
use crate::raw::RawReader;
use crate::{Decoded, Format, Run, Runs, SNIFF_LEN, untyped};

/// Turns the bytes of one tensor into a [`Tensor`].
///
/// Raw bytes, npy and uncompressed Arrow streams are copied once, into the tensor's own buffer.
/// CSV is parsed as it comes. JSON, and an Arrow file with its index at the end, are held until they are whole.
pub struct Decoder {
    /// An error is kept, so that a buffer that was left half written never becomes a tensor.
    state: Result<State>,
    input: Input,
    has_given_run: bool,
}

/// What is known of the input apart from its bytes.
#[derive(Clone)]
struct Input {
    size_hint: Option<usize>,
    text: Text,
    runs: Option<Runs>,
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
    /// Raw elements, of which none has come.
    Announced(DType, Shape),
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
        let input = Input { size_hint, text: Text::Unknown, runs: None, memory: memory.for_input() };
        Self { state: Ok(State::Sniffing(SmallVec::new())), input, has_given_run: false }
    }

    /// Reads little-endian elements in C order.
    pub fn raw(dtype: DType, shape: &[usize], memory: &Allocator) -> Result<Self> {
        byte_size(dtype, shape)?;
        let input = Input { size_hint: None, text: Text::Unknown, runs: None, memory: memory.clone() };
        Ok(Self { state: Ok(State::Announced(dtype, shape.into())), input, has_given_run: false })
    }

    /// Says what kind of text the input is, before any of it is pushed.
    #[must_use]
    pub fn expecting(mut self, text: Text) -> Self {
        self.input.text = text;
        self
    }

    /// Has [`feed`](Self::feed) hand a large tensor on in `runs`, if it comes in C order as raw bytes, as npy or as the
    /// batches of an Arrow stream.
    #[must_use]
    pub fn in_runs(mut self, runs: Option<Runs>) -> Self {
        self.input.runs = runs;
        self
    }

    /// Whether input that begins with `start` is of a format that can be handed on in runs.
    pub fn may_give_runs(start: &[u8]) -> bool {
        Format::sniff(start).is_some() && !start.starts_with(arrow::FILE_MAGIC)
    }

    /// Whether the input has yet to show its format.
    pub fn is_sniffing(&self) -> bool {
        matches!(self.state, Ok(State::Sniffing(_)))
    }

    /// Whether the input, if it ended here, would be read as JSON or CSV.
    pub fn is_text(&self) -> bool {
        matches!(self.state, Ok(State::Sniffing(_) | State::Undecided(_) | State::Json(_) | State::Csv(_)))
    }

    /// Reads the next piece of a tensor that is held whole. After an error, every call gives that error.
    pub fn push(&mut self, mut bytes: &[u8]) -> Result<()> {
        self.feed(&mut bytes)?.map_or(Ok(()), |_| Err(error!(Internal, "a run was not taken")))
    }

    /// Reads from `bytes` until a run is ready. `None` says that they are used up.
    pub fn feed(&mut self, bytes: &mut &[u8]) -> Result<Option<Run>> {
        let state = self.state.as_mut().map_err(|error| error.clone())?;
        let fed = state.feed(bytes, &self.input).map_err(|error| self.too_large_if_hopeless(error));
        match &fed {
            Ok(run) => self.has_given_run |= run.is_some(),
            Err(error) => self.state = Err(error.clone()),
        }
        fed
    }

    /// Whether the next bytes may be compressed or need converting, and so be far more work than their length.
    pub fn may_inflate(&self) -> bool {
        match &self.state {
            Ok(State::Sniffing(_) | State::ArrowFile(_) | State::Csv(_) | State::Undecided(_)) => true,
            Ok(State::ArrowStream(reader)) => reader.may_inflate(),
            _ => false,
        }
    }

    /// Whether the elements are in place as soon as they are read, so that finishing takes no work.
    pub fn is_in_place(&self) -> bool {
        match &self.state {
            Ok(State::Raw(_) | State::ArrowStream(_)) => true,
            Ok(State::Npy(reader)) => !reader.is_big_endian(),
            _ => false,
        }
    }

    /// Turns `unavailable` into `too_large` for input that is larger than all of memory. Such input runs out
    /// of free memory before it reaches the limit, but retrying cannot help.
    fn too_large_if_hopeless(&self, error: Error) -> Error {
        let limit = self.input.memory.limit();
        match self.input.size_hint {
            Some(len) if error.code() == Code::Unavailable && len > limit && !self.has_given_run => {
                let (len, limit) = (ByteCount(len), ByteCount(limit));
                error!(TooLarge, "{len} of input are past the memory limit of {limit} (--memory)")
            }
            _ => error,
        }
    }

    /// Ends the input of a tensor that is held whole. It is strided if the elements did not come in C order.
    pub fn finish(self) -> Result<Tensor> {
        self.end(None)?.into_whole()
    }

    /// Ends the input. `target` is the dtype and the rank of the array that the tensor is meant for, if that matters.
    ///
    /// Numbers in JSON or CSV take that dtype, and are refused if it is of a lower kind or cannot hold them. One column of
    /// CSV keeps its second axis if that rank is 2.
    pub fn end(self, target: Option<(DType, Option<usize>)>) -> Result<Decoded> {
        self.state?.end(target, &self.input)
    }
}

impl State {
    /// The state after `prefix`, which is too short to complete a run.
    fn open(mut prefix: &[u8], input: &Input) -> Result<Self> {
        let Input { size_hint, text, runs, ref memory } = *input;
        let mut state = match Format::sniff(prefix) {
            Some(Format::Npy) => Self::Npy(NpyReader::default()),
            Some(_) if prefix.starts_with(arrow::FILE_MAGIC) => {
                Self::ArrowFile(Collector::expecting(size_hint, memory)?)
            }
            Some(_) => Self::ArrowStream(Box::new(StreamReader::new(size_hint, runs))),
            None => match text {
                Text::Csv { has_header } => Self::Csv(Box::new(CsvReader::new(has_header, memory)?)),
                Text::Unknown if csv::may_start(prefix) => Self::Undecided(Vec::new()),
                Text::Unknown | Text::Json => {
                    refuse_foreign(prefix)?;
                    Self::Json(Collector::expecting(size_hint.filter(|&len| len <= MAX_JSON), memory)?)
                }
            },
        };
        state.feed(&mut prefix, input)?;
        Ok(state)
    }

    /// Opens text whose `start` shows what it is.
    fn decide(start: &[u8], input: &Input) -> Result<Self> {
        let text = if csv::is_likely(start) { Text::Csv { has_header: None } } else { Text::Json };
        Self::open(start, &Input { text, ..input.clone() })
    }

    fn feed(&mut self, bytes: &mut &[u8], input: &Input) -> Result<Option<Run>> {
        let memory = &input.memory;
        *self = match self {
            Self::Sniffing(prefix) => {
                prefix.extend_from_slice(take(bytes, SNIFF_LEN - prefix.len()));
                if prefix.len() < SNIFF_LEN {
                    return Ok(None);
                }
                Self::open(prefix, input)?
            }
            Self::Undecided(start) => {
                start.extend_from_slice(take(bytes, csv::SAMPLE - start.len()));
                if start.len() < csv::SAMPLE {
                    return Ok(None);
                }
                Self::decide(start, input)?
            }
            Self::Announced(dtype, shape) => {
                Self::Raw(RawReader::new(*dtype, shape, false, input.runs, memory)?)
            }
            Self::Raw(reader) => return reader.feed(bytes, memory),
            Self::Npy(reader) => return reader.feed(bytes, input.runs, memory),
            Self::ArrowStream(reader) => return reader.feed(bytes, memory),
            Self::Csv(reader) => return reader.push(std::mem::take(bytes)).map(|()| None),
            Self::ArrowFile(file) => return file.extend(std::mem::take(bytes)).map(|()| None),
            Self::Json(text) => {
                json::check_len(text.len() + bytes.len())?;
                return text.extend(std::mem::take(bytes)).map(|()| None);
            }
        };
        self.feed(bytes, input)
    }

    fn end(self, target: Option<(DType, Option<usize>)>, input: &Input) -> Result<Decoded> {
        let (memory, short) = (&input.memory, || Input { size_hint: None, ..input.clone() });
        match self {
            Self::Sniffing(prefix) if prefix.is_empty() => {
                bail!(InvalidArgument, "the input is empty; send a tensor as Arrow, npy, JSON or CSV")
            }
            Self::Sniffing(prefix) => Self::open(&prefix, &short())?.end(target, input),
            Self::Undecided(start) => Self::decide(&start, &short())?.end(target, input),
            Self::Announced(dtype, shape) => {
                RawReader::new(dtype, &shape, false, input.runs, memory)?.finish(memory)
            }
            Self::Raw(reader) => reader.finish(memory),
            Self::Npy(reader) => reader.finish(memory),
            Self::ArrowStream(reader) => reader.finish(),
            Self::ArrowFile(file) => arrow::read_file(&file, memory),
            Self::Json(text) => {
                let dtype = target.map(|(dtype, _)| dtype);
                Reader::parse(&text, |reader| reader.tensor_for(dtype, memory)).map(Decoded::Whole)
            }
            Self::Csv(reader) => {
                let mut table = reader.finish()?;
                let Some((dtype, rank)) = target else { return Ok(Decoded::Whole(table)) };
                if let (&[rows], Some(2)) = (table.shape(), rank) {
                    table = Tensor::dense(table.dtype(), &[rows, 1], table.buffer().clone())?;
                }
                untyped::convert(table, dtype, memory).map(Decoded::Whole)
            }
        }
    }
}
