//! Runs a program of scalar functions block by block, in registers that stay in the L1 cache.

use arrayd_graph::Instruction;
use arrayd_kernels::map::{self, Args};
use arrayd_kernels::prefetch::{AHEAD, LINE};
use arrayd_kernels::{Stores, Writer, copy};
use arrayd_tensor::{Layout, Result};
use smallvec::SmallVec;

use crate::calls::{Argument, Call, SHARES, calls, share_fetches};
use crate::stages::{Dense, Input, Worker};

/// The size of a register: several fit in L1, and each is long enough to hide a call.
const REGISTER_BYTES: usize = Writer::ROOM;

/// A buffer of this size is unlikely to be in a core's own cache. Each instruction then fetches a
/// share of a later block.
const COLD: usize = 2 << 20;

/// An operand with shorter rows than this is copied whole rather than read row by row.
pub(crate) const LONG_ROW: usize = 128;

/// Programs longer than this look at the cancel token after each block.
const LONG_PROGRAM: usize = 16;

/// How a block of an operand is had.
enum Feed<'a> {
    Dense(Dense<'a>),
    /// One value, with which this register is filled once.
    Constant(usize),
    /// Long rows, read in place if they are contiguous, and otherwise through this register.
    Rows(Layout, Option<usize>),
}

impl Feed<'_> {
    fn register(&self) -> Option<usize> {
        match *self {
            Self::Dense(_) => None,
            Self::Constant(register) => Some(register),
            Self::Rows(_, register) => register,
        }
    }
}

/// Where the blocks of an operand have got to, in elements.
#[derive(Clone, Copy, Default)]
struct Cursor {
    place: usize,
    left_in_row: usize,
    /// The rows that follow this one along the next axis out.
    rows_left: usize,
}

impl Cursor {
    /// Goes from the end of a row to the start of the next, which is element `position` of the `layout`.
    #[inline(always)]
    fn next_row(&mut self, layout: &Layout, position: usize) {
        match (&layout.shape[..], &layout.strides[..]) {
            (&[.., _, len], &[.., outer, stride]) if self.rows_left > 0 => {
                let place = self.place.wrapping_add_signed(outer - len as isize * stride);
                *self = Self { place, left_in_row: len, rows_left: self.rows_left - 1 };
            }
            (shape, _) => {
                let rows_left = shape.len().checked_sub(2).map_or(0, |axis| shape[axis] - 1);
                *self =
                    Self { place: layout.place(position), left_in_row: shape[shape.len() - 1], rows_left };
            }
        }
    }
}

/// The registers, which begin `pitch` bytes apart.
struct File<'f> {
    bytes: &'f mut [u8],
    pitch: usize,
}

impl<'a> Worker<'a> {
    pub(crate) fn fused(self, program: &[Instruction], inputs: &[Input<'a>], out: &mut [u8]) -> Result<()> {
        let mut registers = 0;
        let feeds = inputs.iter().map(|&input| self.feed(input, &mut registers));
        let feeds = &feeds.collect::<Result<SmallVec<[Feed<'_>; 4]>>>()?[..];
        let operand = |index: usize| Argument::operand(index, feeds[index].register(), inputs[index].width);
        let mut calls = calls(program, operand, &mut registers)?;
        share_fetches(&mut calls, &cold_operands(feeds, inputs));
        let (calls, out) = (&calls[..], &mut Writer::new(self.stores, out));

        let (size, width) = (inputs[0].layout.size(), calls[calls.len() - 1].width);
        let widths = calls.iter().map(|call| call.width).chain(inputs.iter().map(|input| input.width));
        let widest = widths.fold(1, usize::max);
        let block = match (registers, out.streams()) {
            (0, false) => size,
            (0, true) if calls[0].cost == 1 => size,
            _ => size.min(REGISTER_BYTES / widest),
        };
        let pitch = (block * widest).next_multiple_of(LINE);
        let mut lease =
            if registers > 0 { Some(self.scratch.lease(registers * pitch + LINE)?) } else { None };
        let bytes = lease.as_deref_mut().unwrap_or_default();
        let aligned = bytes.as_ptr().align_offset(LINE).min(bytes.len());
        let file = &mut File { bytes: &mut bytes[aligned..], pitch };
        for (feed, input) in feeds.iter().zip(inputs) {
            if let Feed::Constant(register) = *feed {
                self.load(input, input.layout.offset, 0, block, file, register);
            }
        }

        let mut in_place: SmallVec<[&[u8]; 4]> = SmallVec::from_elem(&[][..], inputs.len());
        let mut cursors: SmallVec<[Cursor; 4]> = SmallVec::from_elem(Cursor::default(), inputs.len());
        let (in_place, cursors, mut done) = (&mut in_place[..], &mut cursors[..], 0);
        while done < size {
            let mut left = size - done;
            for (feed, cursor) in feeds.iter().zip(&mut *cursors) {
                if let Feed::Rows(layout, _) = feed {
                    if cursor.left_in_row == 0 {
                        cursor.next_row(layout, done);
                    }
                    left = left.min(cursor.left_in_row);
                }
            }
            done += out.piece(left, (width, map::RUN), block, |stores, out| {
                let len = out.len() / width;
                for (((feed, input), in_place), cursor) in
                    feeds.iter().zip(inputs).zip(&mut *in_place).zip(&mut *cursors)
                {
                    match feed {
                        Feed::Dense(dense) => *in_place = &dense[done * input.width..],
                        Feed::Rows(layout, register) => {
                            let stride = layout.strides[layout.strides.len() - 1];
                            match *register {
                                None => *in_place = &input.bytes[cursor.place * input.width..],
                                Some(register) => self.load(input, cursor.place, stride, len, file, register),
                            }
                            cursor.place = cursor.place.wrapping_add_signed(len as isize * stride);
                            cursor.left_in_row -= len;
                        }
                        Feed::Constant(_) => {}
                    }
                }
                Worker { stores, ..self }.block(calls, inputs, in_place, file, len, out);
            });
            if calls.len() > LONG_PROGRAM {
                self.cancel.check()?;
            }
        }
        Ok(())
    }

    /// Makes the calls for `len` elements, with which the operands that are `in_place` begin.
    #[inline(always)]
    fn block(
        self,
        calls: &[Call],
        inputs: &[Input<'_>],
        in_place: &[&[u8]],
        &mut File { ref mut bytes, pitch }: &mut File<'_>,
        len: usize,
        out: &mut [u8],
    ) {
        for (index, call) in calls.iter().enumerate() {
            // The last result needs no register.
            let (before, result, after, stores) = if index + 1 == calls.len() {
                (&**bytes, &mut *out, &[][..], self.stores)
            } else {
                let (before, rest) = bytes.split_at_mut(call.register * pitch);
                let (result, after) = rest.split_at_mut(pitch);
                (&*before, &mut result[..len * call.width], &*after, Stores::CACHED)
            };
            let mut args = Args { stores, ..Args::default() };
            for (value, &Argument { index, in_register, width }) in args.values.iter_mut().zip(&call.args) {
                *value = match index * pitch {
                    _ if width == 0 => break,
                    _ if !in_register => &in_place[index][..len * width],
                    at if at < before.len() => &before[at..][..len * width],
                    at => &after[at - before.len() - pitch..][..len * width],
                };
            }
            for (later, (operand, shares)) in args.later.iter_mut().zip(&call.fetches) {
                let bytes = in_place[*operand];
                let at = |share: usize| AHEAD + len * inputs[*operand].width * share / SHARES / LINE * LINE;
                *later = bytes.get(at(shares.start)..at(shares.end).min(bytes.len())).unwrap_or_default();
            }
            (call.run)(self.level, &args, result);
        }
    }

    /// Copies `len` elements, which lie `stride` apart from `start`, to a register.
    fn load(
        self,
        input: &Input<'_>,
        start: usize,
        stride: isize,
        len: usize,
        file: &mut File<'_>,
        register: usize,
    ) {
        let register =
            &mut Writer::new(Stores::CACHED, &mut file.bytes[register * file.pitch..][..len * input.width]);
        copy::line(self.level, input.width, input.bytes, start, stride, len, register);
    }

    /// Chooses how to read an operand, and takes the next of the `registers` if that needs one.
    fn feed(self, input: Input<'a>, registers: &mut usize) -> Result<Feed<'a>> {
        let mut next_register = || std::mem::replace(registers, *registers + 1);
        let layout = input.layout.coalesced();
        Ok(match (&layout.shape[..], &layout.strides[..]) {
            (_, [0]) => Feed::Constant(next_register()),
            ([_], [stride]) if *stride != 1 => Feed::Rows(layout, Some(next_register())),
            ([.., _, len], [.., outer, stride])
                if *len >= LONG_ROW && (*outer == 0 || outer.abs() >= stride.abs()) =>
            {
                let register = (*stride != 1).then(next_register);
                Feed::Rows(layout, register)
            }
            _ => Feed::Dense(self.dense(input)?),
        })
    }
}

/// The operands that are read in place from far memory. Of those that follow one another through one buffer, as
/// the two sides of a difference do, only the leader is.
fn cold_operands(feeds: &[Feed<'_>], inputs: &[Input<'_>]) -> SmallVec<[usize; 4]> {
    let is_cold = |&index: &usize| {
        inputs[index].bytes.len() >= COLD
            && matches!(feeds[index], Feed::Dense(Dense::InPlace(_)) | Feed::Rows(_, None))
    };
    let follows = |index: usize, other: usize| {
        let (ours, theirs) = (&inputs[index], &inputs[other]);
        let lead = theirs.layout.offset.wrapping_sub(ours.layout.offset).saturating_mul(ours.width);
        std::ptr::eq(ours.bytes, theirs.bytes) && (1..COLD / 8).contains(&lead)
    };
    let cold = (0..feeds.len()).filter(is_cold);
    cold.clone().filter(|&index| !cold.clone().any(|other| follows(index, other))).collect()
}
