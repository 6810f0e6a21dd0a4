//! One run of a compiled program, which computes its result from the first element to the last.

use arrayd_kernels::accumulator::{Operand, Program, Rows};
use arrayd_kernels::map::Args;
use arrayd_kernels::prefetch::LINE;
use arrayd_kernels::{Level, Stores, Writer, copy};
use arrayd_tensor::{Cancel, Result};
use smallvec::SmallVec;

use super::access::{Access, Cursor};
use super::calls::{Argument, Call};
use super::prefetch::Prefetch;
use crate::worker::Input;

/// Programs of more calls than this check for cancellation after each block.
const LONG_PROGRAM: usize = 16;

/// What computes a block.
#[allow(clippy::large_enum_variant, reason = "a box would cost each small request an allocation")]
pub(super) enum Code {
    /// A loop for each few functions.
    Calls(SmallVec<[Call; 4]>),
    /// The accumulator machine.
    Steps(Box<Program>),
}

/// The state of a run.
pub(super) struct Blocks<'r, 'a> {
    pub level: Level,
    pub cancel: &'r Cancel,
    pub code: &'r Code,
    /// The bytes of an element of the result.
    pub width: usize,
    /// One pair for each call, or none at all.
    pub prefetches: &'r [[Prefetch; 2]],
    pub readers: &'r mut [Reader<'a>],
    pub registers: Registers<'r>,
    /// The most elements in a block.
    pub block: usize,
    /// The number of elements that have been computed.
    pub position: usize,
}

/// The registers, which begin `pitch` bytes apart.
pub(super) struct Registers<'r> {
    pub bytes: &'r mut [u8],
    pub pitch: usize,
}

impl Registers<'_> {
    /// Copies to a register the `len` elements of a `reader`'s buffer that lie `stride` apart from `start`.
    pub fn load(
        &mut self,
        level: Level,
        register: usize,
        reader: &Reader<'_>,
        start: usize,
        stride: isize,
        len: usize,
    ) {
        let register = &mut self.bytes[register * self.pitch..][..len * reader.width];
        let register = &mut Writer::new(Stores::CACHED, register);
        copy::line(level, reader.width, reader.bytes, start, stride, len, register);
    }
}

/// How far one operand has been read.
pub(super) struct Reader<'a> {
    access: &'a Access,
    /// The buffer, and the place of the operand's first element in it.
    bytes: &'a [u8],
    offset: usize,
    width: usize,
    cursor: Cursor,
    /// If the operand is read in place, its buffer from the current block on.
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    /// Reads the dense `copy` of an input if there is one, and else the input itself.
    pub fn new(access: &'a Access, input: &Input<'a>, copy: Option<&'a [u8]>) -> Self {
        let (bytes, offset) = copy.map_or((input.bytes, input.layout.offset), |copy| (copy, 0));
        Self { access, bytes, offset, width: input.width, cursor: Cursor::default(), rest: &[] }
    }
}

impl Blocks<'_, '_> {
    /// Computes the next elements into all of `out`, through the cache.
    pub fn fill(&mut self, mut out: &mut [u8]) -> Result<()> {
        let width = self.width;
        let mut left = out.len() / width;
        while left > 0 {
            let len = self.within_rows(left.min(self.block));
            let (block, rest) = out.split_at_mut(len * width);
            self.compute(Stores::CACHED, len, block);
            self.check_cancel()?;
            out = rest;
            left -= len;
        }
        Ok(())
    }

    /// How many of the next `count` elements come before the end of any operand's current row.
    #[inline(always)]
    pub fn within_rows(&mut self, mut count: usize) -> usize {
        for Reader { access, offset, cursor, .. } in &mut *self.readers {
            if let Access::Rows { layout, .. } = access {
                if cursor.left_in_row == 0 {
                    cursor.next_row(layout, *offset, self.position);
                }
                count = count.min(cursor.left_in_row);
            }
        }
        count
    }

    /// Computes the next `len` elements into `out`. They are at most a block, and [within rows](Self::within_rows).
    #[inline(always)]
    pub fn compute(&mut self, stores: Stores<'_>, len: usize, out: &mut [u8]) {
        for reader in &mut *self.readers {
            match reader.access {
                Access::Dense | Access::Copied => {
                    reader.rest = &reader.bytes[(reader.offset + self.position) * reader.width..];
                }
                Access::Rows { layout, register } => {
                    let stride = layout.strides[layout.strides.len() - 1];
                    let place = reader.cursor.place;
                    match *register {
                        None => reader.rest = &reader.bytes[place * reader.width..],
                        Some(register) => {
                            self.registers.load(self.level, register, reader, place, stride, len)
                        }
                    }
                    reader.cursor.place = place.wrapping_add_signed(len as isize * stride);
                    reader.cursor.left_in_row -= len;
                }
                Access::Element => reader.rest = &reader.bytes[reader.offset * reader.width..],
                Access::Constant { .. } | Access::Unused => {}
            }
        }
        self.position += len;
        match self.code {
            Code::Calls(calls) => self.call(calls, stores, len, out),
            Code::Steps(steps) => self.run_steps(steps, len, out),
        }
    }

    fn run_steps(&self, steps: &Program, len: usize, out: &mut [u8]) {
        let (row, Registers { bytes, pitch }) = (Rows { start: 0, stride: 0 }, &self.registers);
        let operand = |index: usize| {
            let Reader { access, rest, .. } = self.readers[index];
            Operand::Elements(access.register().map_or(rest, |register| &bytes[register * pitch..]), row)
        };
        steps.run(self.level, operand, out, row, [1, len]);
    }

    #[inline(always)]
    fn call(&mut self, calls: &[Call], stores: Stores<'_>, len: usize, out: &mut [u8]) {
        let Registers { ref mut bytes, pitch } = self.registers;
        for (index, call) in calls.iter().enumerate() {
            // The registers are split around the one that is written, so that the others can be read meanwhile.
            let is_last = index + 1 == calls.len();
            let (before, result, after) = if is_last {
                (&**bytes, &mut *out, &[][..])
            } else {
                let (before, rest) = bytes.split_at_mut(call.register * pitch);
                let (result, after) = rest.split_at_mut(pitch);
                (&*before, &mut result[..len * call.width], &*after)
            };
            let mut args = Args { stores: if is_last { stores } else { Stores::CACHED }, ..Args::default() };
            for (value, &Argument { index, in_register, width }) in args.values.iter_mut().zip(&call.args) {
                *value = match index * pitch {
                    _ if width == 0 => break,
                    _ if !in_register => &self.readers[index].rest[..len * width],
                    at if at < before.len() => &before[at..][..len * width],
                    at => &after[at - before.len() - pitch..][..len * width],
                };
            }
            if let Some(prefetches) = self.prefetches.get(index) {
                for (later, prefetch) in args.later.iter_mut().zip(prefetches) {
                    let reader = &self.readers[prefetch.operand];
                    *later = prefetch.bytes(reader.rest, len * reader.width);
                }
            }
            (call.run)(self.level, &args, result);
        }
    }

    /// Fails if the request has been cancelled, and the program is long enough for a tile to take a while.
    #[inline(always)]
    pub fn check_cancel(&self) -> Result<()> {
        match self.code {
            Code::Calls(calls) if calls.len() > LONG_PROGRAM => self.cancel.check(),
            _ => Ok(()),
        }
    }
}

/// The part of `bytes` from its first cache line boundary on.
pub(super) fn line_aligned(bytes: &mut [u8]) -> &mut [u8] {
    let start = bytes.as_ptr().align_offset(LINE).min(bytes.len());
    &mut bytes[start..]
}
