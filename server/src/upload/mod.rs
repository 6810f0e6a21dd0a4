//! Inputs that arrive apart from their request: decoded as they come, and gathered by name.

mod file;
mod segments;
mod storing;
mod writer;
mod zarr;

use std::collections::HashSet;

use arrayd_formats::{Decoded, Decoder, Format, Run, SNIFF_LEN};
use arrayd_memory::{Charge, Memory};
use arrayd_request::Arg;
use arrayd_tensor::{Cancel, DType, Result, Tensor, bail, error};

pub use self::file::is_binary_file;
use self::file::{HEAD, TiffUpload};
pub use self::storing::{Storing, runs_for};
use crate::tasks::bulk;

/// What an input costs beyond its name and its value: its place in two tables, and a layout.
const INPUT_BYTES: usize = 1024;

/// How many bytes of work a byte counts for if it may be compressed. So only 2 KiB of such input are decoded on an
/// async worker, which is too little for any compression ratio to make into long work.
const INFLATION: usize = 32;

/// That much is decoded apart at the start of an upload, since its headers may show that the rest is only copied.
const OPENING: usize = 2 << 10;

/// A tensor on its way in.
pub struct Upload {
    decoder: Decoder,
    received: usize,
    route: Route,
}

/// Where the bytes of an upload go.
enum Route {
    /// Nowhere yet: they are its first few, which will tell.
    Held {
        head: Vec<u8>,
        memory: Memory,
        cancel: Cancel,
    },
    Decoder,
    Tiff(TiffUpload),
}

impl Upload {
    /// An upload that feeds `decoder`.
    pub fn new(decoder: Decoder) -> Self {
        Self { decoder, received: 0, route: Route::Decoder }
    }

    /// Also reads a TIFF, with `memory` and until `cancel`, and refuses by name the other files that mounts read.
    #[must_use]
    pub fn reading_files(mut self, memory: &Memory, cancel: Cancel) -> Self {
        if self.decoder.is_sniffing() {
            self.route = Route::Held { head: Vec::new(), memory: memory.clone(), cancel };
        }
        self
    }

    /// Takes the next bytes of a tensor that is held whole.
    pub fn push(&mut self, mut bytes: &[u8]) -> Result<()> {
        self.feed(&mut bytes)?.map_or(Ok(()), |_| Err(error!(Internal, "a run was not taken")))
    }

    /// Takes from `bytes` until a run is ready. `None` says that they are used up.
    fn feed(&mut self, bytes: &mut &[u8]) -> Result<Option<Run>> {
        match &mut self.route {
            Route::Held { head, .. } => {
                let (first, rest) = bytes.split_at(bytes.len().min(HEAD - head.len()));
                head.extend_from_slice(first);
                *bytes = rest;
                if head.len() < HEAD && (head.len() <= SNIFF_LEN || Format::sniff(head).is_none()) {
                    return Ok(None);
                }
                self.choose_route()?;
                self.feed(bytes)
            }
            Route::Tiff(tiff) => tiff.push(std::mem::take(bytes)).map(|()| None),
            Route::Decoder if self.received < OPENING && self.decoder.may_inflate() => {
                match self.decode(bytes, OPENING - self.received)? {
                    None if !bytes.is_empty() => self.decode(bytes, usize::MAX),
                    run => Ok(run),
                }
            }
            Route::Decoder => self.decode(bytes, usize::MAX),
        }
    }

    /// Feeds the decoder with at most `most` of `bytes`.
    fn decode(&mut self, bytes: &mut &[u8], most: usize) -> Result<Option<Run>> {
        let len = bytes.len().min(most);
        // Most pieces are only copied, which is some thirty times quicker than parsing them.
        let work = if self.decoder.may_inflate() { len * INFLATION } else { len / 32 };
        let mut left = &bytes[..len];
        let run = bulk(work, || self.decoder.feed(&mut left))?;
        self.received += len - left.len();
        *bytes = &bytes[len - left.len()..];
        Ok(run)
    }

    fn choose_route(&mut self) -> Result<()> {
        let Route::Held { head, memory, cancel } = &self.route else { return Ok(()) };
        let head = head.clone();
        self.route = TiffUpload::open(&head, memory, cancel)?.map_or(Route::Decoder, Route::Tiff);
        self.push(&head)
    }

    /// The tensor. Call this only once the upload has ended cleanly.
    pub fn finish(self) -> Result<Tensor> {
        self.end(None)?.into_whole()
    }

    /// Whether the upload, if it ended here, may be JSON or CSV.
    fn is_text(&self) -> bool {
        !matches!(self.route, Route::Tiff(_)) && self.decoder.is_text()
    }

    /// As [`Decoder::end`].
    fn end(mut self, target: Option<(DType, Option<usize>)>) -> Result<Decoded> {
        self.choose_route()?;
        if let Route::Tiff(tiff) = self.route {
            // However short the file, its image may be large.
            return bulk(usize::MAX, || tiff.finish()).map(Decoded::Whole);
        }
        let work = match &self.decoder {
            decoder if decoder.is_in_place() => 0,
            decoder if decoder.may_inflate() => self.received * INFLATION,
            _ => self.received / 4,
        };
        bulk(work, || self.decoder.end(target))
    }
}

/// Values with distinct names. A stream can bring any number of them, so they are charged for.
pub struct Inputs {
    values: Vec<(String, Arg)>,
    names: HashSet<String>,
    charge: Charge,
}

impl Inputs {
    /// No values yet.
    pub fn new(memory: &Memory) -> Result<Self> {
        Ok(Self { values: Vec::new(), names: HashSet::new(), charge: memory.charge(0)? })
    }

    /// Adds a value, unless its name is taken.
    pub fn add(&mut self, name: String, value: Arg) -> Result<()> {
        self.charge.resize(self.charge.bytes() + INPUT_BYTES + 2 * name.len() + value.footprint())?;
        if !self.names.insert(name.clone()) {
            bail!(InvalidArgument, "{name:?} is given twice");
        }
        self.values.push((name, value));
        Ok(())
    }

    /// Adds each of `values`.
    pub fn extend(&mut self, values: Vec<(String, Arg)>) -> Result<()> {
        values.into_iter().try_for_each(|(name, value)| self.add(name, value))
    }

    /// The values, in the order that they were added.
    pub fn finish(self) -> Vec<(String, Arg)> {
        self.values
    }
}
