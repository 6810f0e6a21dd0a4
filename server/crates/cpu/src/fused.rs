//! Runs a program of scalar functions block by block, in registers that stay in the L1 cache.

use arrayd_graph::{Instruction, Slot};
use arrayd_kernels::map::MapFn;
use arrayd_kernels::{Stores, Writer, copy};
use arrayd_tensor::{Layout, Result, error};
use smallvec::SmallVec;

use crate::functions::kernel;
use crate::stages::{Dense, Input, Worker};

/// The size of a register: several fit in L1, and each is long enough to hide a call.
const REGISTER_BYTES: usize = Writer::PART;

/// An operand with shorter rows than this is copied whole rather than read row by row.
const LONG_ROW: usize = 128;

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

/// An instruction with its loop and its register.
struct Call<'p> {
    run: MapFn,
    args: &'p [Slot],
    width: usize,
    register: usize,
}

impl Worker<'_> {
    pub(crate) fn fused(self, program: &[Instruction], inputs: &[Input<'_>], out: &mut [u8]) -> Result<()> {
        // The result needs no register.
        let (in_registers, out) = (program.len() - 1, &mut Writer::new(self.stores, out));
        let (calls, mut count) = allocate(program, in_registers)?;
        let mut next_register = || {
            count += 1;
            count - 1
        };
        let mut feeds: SmallVec<[Feed<'_>; 4]> = SmallVec::new();
        for &input in inputs {
            let layout = input.layout.coalesced();
            feeds.push(match (&layout.shape[..], &layout.strides[..]) {
                (_, [0]) => Feed::Constant(next_register()),
                ([_], [stride]) if *stride != 1 => Feed::Rows(layout, Some(next_register())),
                ([.., _, len], [.., outer, stride])
                    if *len >= LONG_ROW && (*outer == 0 || outer.abs() >= stride.abs()) =>
                {
                    let register = (*stride != 1).then(&mut next_register);
                    Feed::Rows(layout, register)
                }
                _ => Feed::Dense(self.dense(input)?),
            });
        }

        let size = inputs[0].layout.size();
        let widths = calls.iter().map(|call| call.width).chain(inputs.iter().map(|input| input.width));
        let widest = widths.fold(1, usize::max);
        let block = if count == 0 && !out.streams() { size } else { size.min(REGISTER_BYTES / widest) };
        let register_bytes = (block * widest).next_multiple_of(64);
        let mut file = self.scratch.lease(count * register_bytes)?;
        let mut registers: SmallVec<[&mut [u8]; 8]> = file.chunks_exact_mut(register_bytes).collect();
        for (feed, input) in feeds.iter().zip(inputs) {
            if let Feed::Constant(register) = *feed {
                let register = &mut Writer::new(Stores::CACHED, registers[register]);
                copy::line(self.level, input.width, input.bytes, input.layout.offset, 0, block, register);
            }
        }

        let mut in_place: SmallVec<[&[u8]; 4]> = SmallVec::from_elem(&[][..], inputs.len());
        let mut done = 0;
        while done < size {
            let len = feeds.iter().fold(block.min(size - done), |len, feed| match feed {
                Feed::Rows(layout, _) => len.min(row_len(layout) - done % row_len(layout)),
                _ => len,
            });
            for ((feed, &Input { bytes, width, .. }), in_place) in feeds.iter().zip(inputs).zip(&mut in_place)
            {
                match feed {
                    Feed::Dense(dense) => *in_place = &dense[done * width..],
                    Feed::Rows(layout, None) => *in_place = &bytes[layout.place(done) * width..],
                    Feed::Rows(layout, Some(register)) => {
                        let stride = layout.strides[layout.strides.len() - 1];
                        let register = &mut Writer::new(Stores::CACHED, registers[*register]);
                        copy::line(self.level, width, bytes, layout.place(done), stride, len, register);
                    }
                    Feed::Constant(_) => {}
                }
                if !in_place.is_empty() {
                    out.ahead.expect(in_place, block * width, len * width);
                }
            }
            for (index, call) in calls.iter().enumerate() {
                let register = (index < in_registers).then(|| std::mem::take(&mut registers[call.register]));
                let mut args: [&[u8]; 3] = [&[]; 3];
                for (arg, &slot) in args.iter_mut().zip(call.args) {
                    *arg = match slot {
                        Slot::Result(earlier) => {
                            &registers[calls[earlier].register][..len * calls[earlier].width]
                        }
                        Slot::Operand(operand) => match feeds[operand] {
                            Feed::Constant(register) | Feed::Rows(_, Some(register)) => {
                                &registers[register][..len * inputs[operand].width]
                            }
                            _ => &in_place[operand][..len * inputs[operand].width],
                        },
                    };
                }
                match register {
                    Some(register) => {
                        (call.run)(self.level, &args, &mut register[..len * call.width]);
                        registers[call.register] = register;
                    }
                    None => (call.run)(self.level, &args, out.room(len * call.width)),
                }
            }
            out.advance(len * calls[in_registers].width);
            done += len;
            if calls.len() > LONG_PROGRAM {
                self.cancel.check()?;
            }
        }
        Ok(())
    }
}

fn row_len(layout: &Layout) -> usize {
    layout.shape[layout.shape.len() - 1]
}

/// Gives each of the first `in_registers` instructions a register that no live value has. Returns
/// their number too.
fn allocate(program: &[Instruction], in_registers: usize) -> Result<(SmallVec<[Call<'_>; 4]>, usize)> {
    let results = |args: &[Slot]| -> SmallVec<[usize; 3]> {
        args.iter()
            .filter_map(|&slot| if let Slot::Result(index) = slot { Some(index) } else { None })
            .collect()
    };
    let mut last_use = SmallVec::<[usize; 8]>::from_elem(0, program.len());
    for (index, instruction) in program.iter().enumerate() {
        results(&instruction.args).into_iter().for_each(|earlier| last_use[earlier] = index);
    }
    let (mut calls, mut free, mut count) =
        (SmallVec::<[Call<'_>; 4]>::new(), SmallVec::<[usize; 8]>::new(), 0);
    for (index, Instruction { function, dtype, args }) in program.iter().enumerate() {
        let run = kernel(*function, *dtype)
            .ok_or_else(|| error!(Internal, "no {} kernel for {dtype}", function.name()))?;
        let register = free.pop().unwrap_or(count);
        if register == count && index < in_registers {
            count += 1;
        }
        for earlier in results(args) {
            if last_use[earlier] == index && !free.contains(&calls[earlier].register) {
                free.push(calls[earlier].register);
            }
        }
        calls.push(Call { run, args, width: function.result(*dtype).size(), register });
    }
    Ok((calls, count))
}
