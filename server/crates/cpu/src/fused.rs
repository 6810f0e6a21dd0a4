//! Runs a program of scalar functions block by block, in registers that stay in the L1 cache.

use std::ops::Range;

use arrayd_graph::{Instruction, Slot};
use arrayd_kernels::map::{Args, MapFn};
use arrayd_kernels::prefetch::{AHEAD, LINE};
use arrayd_kernels::{Stores, Writer, copy};
use arrayd_tensor::{Layout, Result, error};
use smallvec::SmallVec;

use crate::functions::kernel;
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

/// Where an instruction finds an argument of `width` bytes an element.
#[derive(Clone, Copy, Default)]
struct Argument {
    /// The number of its register, or else of its operand.
    index: usize,
    in_register: bool,
    width: usize,
}

/// An instruction with its loop and its register.
struct Call {
    run: MapFn,
    args: [Argument; 3],
    width: usize,
    register: usize,
    /// The operands that it fetches ahead, each with a range of bytes from the start of the block.
    fetches: [(usize, Range<usize>); 2],
}

/// Where the blocks of an operand have got to, in elements.
#[derive(Clone, Copy, Default)]
struct Cursor {
    place: usize,
    left_in_row: usize,
}

impl<'a> Worker<'a> {
    pub(crate) fn fused(self, program: &[Instruction], inputs: &[Input<'a>], out: &mut [u8]) -> Result<()> {
        let mut registers = 0;
        let feeds = inputs.iter().map(|&input| self.feed(input, &mut registers));
        let feeds = feeds.collect::<Result<SmallVec<[Feed<'_>; 4]>>>()?;
        let mut calls = allocate(program, &feeds, inputs, &mut registers)?;
        let (feeds, out) = (&feeds[..], &mut Writer::new(self.stores, out));

        let size = inputs[0].layout.size();
        let widths = calls.iter().map(|call| call.width).chain(inputs.iter().map(|input| input.width));
        let widest = widths.fold(1, usize::max);
        let block = size.min(match (out.streams(), calls.len()) {
            (true, 1) => Writer::PART / calls[0].width.max(widest / 4),
            (true, 2 | 3) => 2 * Writer::PART / widest,
            (false, _) if registers == 0 => size,
            _ => REGISTER_BYTES / widest,
        });
        share_fetches(&mut calls, program, &cold_operands(feeds, inputs), inputs, block);
        let calls = &calls[..];
        let pitch = (block * widest).next_multiple_of(LINE);
        let mut lease =
            if registers > 0 { Some(self.scratch.lease(registers * pitch + LINE)?) } else { None };
        let file = lease.as_deref_mut().unwrap_or_default();
        let aligned = file.as_ptr().align_offset(LINE).min(file.len());
        let file = &mut file[aligned..];
        let load = |input: &Input<'_>, start, stride, len, register: &mut [u8]| {
            let register = &mut Writer::new(Stores::CACHED, register);
            copy::line(self.level, input.width, input.bytes, start, stride, len, register);
        };
        for (feed, input) in feeds.iter().zip(inputs) {
            if let Feed::Constant(register) = *feed {
                load(input, input.layout.offset, 0, block, &mut file[register * pitch..]);
            }
        }

        let mut in_place: SmallVec<[&[u8]; 4]> = SmallVec::from_elem(&[][..], inputs.len());
        let mut cursors: SmallVec<[Cursor; 4]> = SmallVec::from_elem(Cursor::default(), inputs.len());
        let (in_place, cursors, mut done) = (&mut in_place[..], &mut cursors[..], 0);
        while done < size {
            let mut len = block.min(size - done);
            for (feed, cursor) in feeds.iter().zip(&mut *cursors) {
                if let Feed::Rows(layout, _) = feed {
                    if cursor.left_in_row == 0 {
                        *cursor = Cursor { place: layout.place(done), left_in_row: row_len(layout) };
                    }
                    len = len.min(cursor.left_in_row);
                }
            }
            for (((feed, input), in_place), cursor) in
                feeds.iter().zip(inputs).zip(&mut *in_place).zip(&mut *cursors)
            {
                match feed {
                    Feed::Dense(dense) => *in_place = &dense[done * input.width..],
                    Feed::Rows(layout, register) => {
                        let stride = layout.strides[layout.strides.len() - 1];
                        match register {
                            None => *in_place = &input.bytes[cursor.place * input.width..],
                            Some(register) => {
                                load(input, cursor.place, stride, len, &mut file[register * pitch..])
                            }
                        }
                        cursor.place = cursor.place.wrapping_add_signed(len as isize * stride);
                        cursor.left_in_row -= len;
                    }
                    Feed::Constant(_) => {}
                }
            }
            for (index, call) in calls.iter().enumerate() {
                // The last result needs no register.
                let (before, result, after) = if index + 1 == calls.len() {
                    (&*file, out.room(len * call.width), &[][..])
                } else {
                    let (before, rest) = file.split_at_mut(call.register * pitch);
                    let (result, after) = rest.split_at_mut(pitch);
                    (&*before, &mut result[..len * call.width], &*after)
                };
                let mut args = Args::default();
                for (value, &Argument { index, in_register, width }) in args.values.iter_mut().zip(&call.args)
                {
                    *value = match index * pitch {
                        _ if width == 0 => break,
                        _ if !in_register => &in_place[index][..len * width],
                        at if at < before.len() => &before[at..][..len * width],
                        at => &after[at - before.len() - pitch..][..len * width],
                    };
                }
                for (later, (operand, range)) in args.later.iter_mut().zip(&call.fetches) {
                    let bytes = in_place[*operand];
                    *later = bytes.get(range.start..range.end.min(bytes.len())).unwrap_or_default();
                }
                (call.run)(self.level, &args, result);
            }
            out.advance(len * calls[calls.len() - 1].width);
            done += len;
            if calls.len() > LONG_PROGRAM {
                self.cancel.check()?;
            }
        }
        Ok(())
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

/// Deals out the fetching of a block of each `cold` operand among the calls, by the time that each takes.
fn share_fetches(
    calls: &mut [Call],
    program: &[Instruction],
    cold: &[usize],
    inputs: &[Input<'_>],
    block: usize,
) {
    let cost = |index: usize| program[index].function.cost(program[index].dtype);
    let pairs = cold.len().div_ceil(2);
    for (first, pair) in cold.chunks(2).enumerate() {
        let turns = (first..calls.len()).step_by(pairs);
        let (total, mut before) = (turns.clone().map(cost).sum::<usize>(), 0);
        for index in turns {
            for (fetch, &operand) in calls[index].fetches.iter_mut().zip(pair) {
                let at = |cost: usize| AHEAD + block * inputs[operand].width * cost / total / LINE * LINE;
                *fetch = (operand, at(before)..at(before + cost(index)));
            }
            before += cost(index);
        }
    }
}

fn row_len(layout: &Layout) -> usize {
    layout.shape[layout.shape.len() - 1]
}

/// Gives each instruction but the last a register that no live value has, and counts those in `registers`.
fn allocate(
    program: &[Instruction],
    feeds: &[Feed<'_>],
    inputs: &[Input<'_>],
    registers: &mut usize,
) -> Result<SmallVec<[Call; 4]>> {
    fn results(args: &[Slot]) -> impl Iterator<Item = usize> {
        args.iter().filter_map(|&slot| if let Slot::Result(index) = slot { Some(index) } else { None })
    }
    let mut last_use = SmallVec::<[usize; 8]>::from_elem(0, program.len());
    for (index, instruction) in program.iter().enumerate() {
        results(&instruction.args).for_each(|earlier| last_use[earlier] = index);
    }
    let (mut calls, mut free) = (SmallVec::<[Call; 4]>::new(), SmallVec::<[usize; 8]>::new());
    for (index, Instruction { function, dtype, args: slots }) in program.iter().enumerate() {
        let run = kernel(*function, *dtype)
            .ok_or_else(|| error!(Internal, "no {} kernel for {dtype}", function.name()))?;
        let register = free.pop().unwrap_or(*registers);
        if register == *registers && index + 1 < program.len() {
            *registers += 1;
        }
        let mut args = [Argument::default(); 3];
        for (arg, &slot) in args.iter_mut().zip(slots) {
            let (index, in_register, width) = match slot {
                Slot::Result(earlier) => (calls[earlier].register, true, calls[earlier].width),
                Slot::Operand(operand) => match feeds[operand] {
                    Feed::Constant(register) | Feed::Rows(_, Some(register)) => {
                        (register, true, inputs[operand].width)
                    }
                    _ => (operand, false, inputs[operand].width),
                },
            };
            *arg = Argument { index, in_register, width };
        }
        for earlier in results(slots) {
            if last_use[earlier] == index && !free.contains(&calls[earlier].register) {
                free.push(calls[earlier].register);
            }
        }
        calls.push(Call {
            run,
            args,
            width: function.result(*dtype).size(),
            register,
            fetches: Default::default(),
        });
    }
    Ok(calls)
}
