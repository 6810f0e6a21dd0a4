//! LZMA, in the three formats of liblzma.

use std::io::Read;

use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Result, bail};
use lzma_rust2::filter::bcj::BcjReader;
use lzma_rust2::filter::delta::DeltaReader;
use lzma_rust2::{DICT_SIZE_MAX, DICT_SIZE_MIN, Lzma2Reader, LzmaReader, XzReader};
use serde::Deserialize;

use super::{Codec, damaged, drain, filled, unwritable};

/// More than a decoder's buffers and probabilities, and its smallest dictionary.
const DECODER: usize = 256 << 10;

/// liblzma's limit on `lc + lp`, with which the probabilities grow exponentially.
const MOST_LITERAL_BITS: u32 = 4;

/// The `id`s of liblzma's filters.
const LZMA1: u64 = 0x4000_0000_0000_0001;
const LZMA2: u64 = 0x21;
const DELTA: u64 = 3;

/// A dictionary doubles as the output grows, whatever size the stream declares. So it ends at less than twice the
/// output, and lies beside its last copy for a moment.
fn scratch_bytes(len: usize) -> usize {
    len.saturating_mul(3).saturating_add(DECODER)
}

/// No match reaches further back than the start of the output.
fn dictionary_len(room: usize) -> u32 {
    room.clamp(DICT_SIZE_MIN as usize, DICT_SIZE_MAX as usize) as u32
}

fn inflate<R: Read>(
    open: impl FnOnce() -> Result<R>,
    room: usize,
    memory: &Memory,
    cancel: &Cancel,
) -> Result<BufferMut> {
    let _scratch = memory.charge(scratch_bytes(room))?;
    filled(room, memory, |out| drain(open()?, out, cancel))
}

/// One xz stream or several.
#[derive(Debug)]
pub struct Xz;

impl Codec for Xz {
    fn scratch_bytes(&self, len: usize) -> usize {
        scratch_bytes(len)
    }

    fn decode(&self, bytes: BufferMut, room: usize, memory: &Memory, cancel: &Cancel) -> Result<BufferMut> {
        inflate(|| Ok(XzReader::new(&bytes[..], true)), room, memory, cancel)
    }
}

/// An xz stream or the older `.lzma` format, whichever the first bytes show.
#[derive(Debug)]
pub struct Lzma;

impl Codec for Lzma {
    fn encode(&self, _: &[u8], _: &Memory, _: &Cancel) -> Result<BufferMut> {
        Err(unwritable("the .lzma format"))
    }

    fn scratch_bytes(&self, len: usize) -> usize {
        scratch_bytes(len)
    }

    fn decode(&self, bytes: BufferMut, room: usize, memory: &Memory, cancel: &Cancel) -> Result<BufferMut> {
        if bytes.starts_with(b"\xfd7zXZ\0") {
            return Xz.decode(bytes, room, memory, cancel);
        }
        let Some((&[properties, _, _, _, _, len @ ..], stream)) = bytes.split_first_chunk::<13>() else {
            return Err(damaged("its lzma header is cut short"));
        };
        let properties = u32::from(properties);
        let (lc, lp, pb) = (properties % 9, properties / 9 % 5, properties / 45);
        if lc + lp > MOST_LITERAL_BITS {
            return Err(damaged("its lzma header has impossible settings"));
        }
        let len = u64::from_le_bytes(len);
        let open = || LzmaReader::new(stream, len, lc, lp, pb, dictionary_len(room), None).map_err(damaged);
        inflate(open, room, memory, cancel)
    }
}

/// One step of a raw stream, as Python's `lzma` module describes it.
#[derive(Debug, Deserialize)]
pub struct LzmaFilter {
    id: u64,
    lc: Option<u8>,
    lp: Option<u8>,
    pb: Option<u8>,
    dist: Option<u16>,
    start_offset: Option<u32>,
}

impl LzmaFilter {
    /// `lc`, `lp` and `pb`, whose defaults are the same in all presets.
    fn properties(&self) -> [u32; 3] {
        [self.lc.unwrap_or(3), self.lp.unwrap_or(0), self.pb.unwrap_or(2)].map(u32::from)
    }

    fn is_valid(&self, is_last: bool) -> bool {
        let [lc, lp, pb] = self.properties();
        match self.id {
            LZMA1 | LZMA2 => is_last && lc + lp <= MOST_LITERAL_BITS && pb <= 4,
            DELTA => !is_last && self.dist.is_none_or(|dist| (1..=256).contains(&dist)),
            id => !is_last && (4..=9).contains(&id),
        }
    }

    fn reader<'a>(&self, input: Box<dyn Read + 'a>, room: usize) -> Result<Box<dyn Read + 'a>> {
        let [lc, lp, pb] = self.properties();
        let (dictionary, start) = (dictionary_len(room), self.start_offset.unwrap_or(0) as usize);
        Ok(match self.id {
            LZMA1 => {
                Box::new(LzmaReader::new(input, u64::MAX, lc, lp, pb, dictionary, None).map_err(damaged)?)
            }
            LZMA2 => Box::new(Lzma2Reader::new(input, dictionary, None)),
            DELTA => Box::new(DeltaReader::new(input, self.dist.unwrap_or(1).into())),
            4 => Box::new(BcjReader::new_x86(input, start)),
            5 => Box::new(BcjReader::new_ppc(input, start)),
            6 => Box::new(BcjReader::new_ia64(input, start)),
            7 => Box::new(BcjReader::new_arm(input, start)),
            8 => Box::new(BcjReader::new_arm_thumb(input, start)),
            _ => Box::new(BcjReader::new_sparc(input, start)),
        })
    }
}

/// A stream without a header, whose filters the metadata gives.
#[derive(Debug)]
pub struct RawLzma(Vec<LzmaFilter>);

impl RawLzma {
    /// `filters` are in the order of encoding.
    pub fn new(filters: Vec<LzmaFilter>) -> Result<Self> {
        let count = filters.len();
        let is_valid = |(at, filter): (usize, &LzmaFilter)| filter.is_valid(at + 1 == count);
        if !(1..=4).contains(&count) || !filters.iter().enumerate().all(is_valid) {
            bail!(
                InvalidArgument,
                "the filters of its raw lzma are not up to three delta or BCJ filters, and then LZMA1 or LZMA2"
            );
        }
        Ok(Self(filters))
    }
}

impl Codec for RawLzma {
    fn encode(&self, _: &[u8], _: &Memory, _: &Cancel) -> Result<BufferMut> {
        Err(unwritable("raw lzma"))
    }

    fn scratch_bytes(&self, len: usize) -> usize {
        scratch_bytes(len)
    }

    fn decode(&self, bytes: BufferMut, room: usize, memory: &Memory, cancel: &Cancel) -> Result<BufferMut> {
        let stream: Box<dyn Read> = Box::new(&bytes[..]);
        let open = || self.0.iter().try_rfold(stream, |input, filter| filter.reader(input, room));
        inflate(open, room, memory, cancel)
    }
}
