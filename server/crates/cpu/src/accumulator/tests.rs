//! At every SIMD level, the machine gives the bits of the single loops, which the black-box tests hold against NumPy.

use arrayd_graph::Function::{self, *};
use arrayd_kernels::Level;
use arrayd_kernels::accumulator::{Operand, Rows};
use arrayd_kernels::map::Args;
use arrayd_schedule::{Instruction, Slot};
use arrayd_tensor::{DType, Scalar};
use bytemuck::{cast_slice, cast_slice_mut};
use fastrand::Rng;

use crate::functions::kernel;

/// The first is the target, and those from `CONSTANTS` on have one element for each row.
const OPERANDS: usize = 6;
const CONSTANTS: usize = 4;
const ROWS: usize = 3;
/// The elements between two rows, which must stay as they are.
const GAP: usize = 3;

fn draw_program(rng: &mut Rng, dtype: DType) -> Vec<Instruction> {
    let (mut numbers, mut flags): (Vec<_>, Vec<Slot>) =
        ((0..OPERANDS).map(Slot::Operand).collect(), Vec::new());
    let mut program = Vec::new();
    let count = rng.usize(1..20);
    while program.len() < count || numbers.last() != Some(&Slot::Result(program.len() - 1)) {
        // Recent values are likelier, so that most of the program counts.
        let mut pick =
            |from: &[Slot]| from[if rng.bool() { from.len() - 1 } else { rng.usize(..from.len()) }];
        let (a, b) = (pick(&numbers), pick(&numbers));
        let flag = (!flags.is_empty()).then(|| (pick(&flags), pick(&flags)));
        let mut one_of = |functions: &[Function]| functions[rng.usize(..functions.len())];
        let function = one_of(&[
            Add,
            Subtract,
            Multiply,
            Add,
            Subtract,
            Multiply,
            Divide,
            Minimum,
            Maximum,
            Negative,
            Absolute,
            Sqrt,
            Less,
            LessEqual,
            Equal,
            NotEqual,
            And,
            Or,
            Invert,
            Select,
            Select,
            Cast(dtype),
        ]);
        let (of, args): (DType, &[Slot]) = match (function, flag) {
            (Divide | Sqrt, _) if dtype.is_integer() => continue,
            (Multiply, _) if dtype == DType::Int64 => continue,
            (And | Or | Invert | Select | Cast(_), None) => continue,
            (And | Or, Some((p, q))) => (DType::Bool, &[p, q]),
            (Invert | Cast(_), Some((p, _))) => (DType::Bool, &[p]),
            (Select, Some((p, _))) => (dtype, &[p, a, b]),
            (Negative | Absolute | Sqrt, _) => (dtype, &[a]),
            _ => (dtype, &[a, b]),
        };
        let results = if function.result(of) == DType::Bool { &mut flags } else { &mut numbers };
        results.push(Slot::Result(program.len()));
        program.push(Instruction { function, dtype: of, args: args.into() });
    }
    program
}

fn draw_elements(rng: &mut Rng, dtype: DType, count: usize) -> Vec<u64> {
    let mut words = vec![0; count];
    for element in cast_slice_mut::<_, u8>(&mut words).chunks_exact_mut(dtype.size()) {
        let rare = [0.0, -0.0, 1.0, f64::INFINITY, f64::NAN];
        let value = match (dtype.is_integer(), rng.usize(..24)) {
            (true, 0) => Scalar::Int(-1 << (8 * dtype.size() - 1)),
            (true, 1..8) => Scalar::Int(rng.i32(..).into()),
            (true, _) => Scalar::Int(rng.i128(-3..4)),
            (false, pick) => Scalar::Float(rare.get(pick).copied().unwrap_or(rng.f64() * 8.0 - 3.0)),
        };
        value.write(dtype, element).unwrap();
    }
    words
}

/// The result for one element of each operand.
fn by_single_loops(program: &[Instruction], dtype: DType, operands: &[u64]) -> u64 {
    let mut results = Vec::<(u64, usize)>::new();
    for &Instruction { function, dtype: of, ref args } in program {
        let mut call = Args::default();
        for (value, &slot) in call.values.iter_mut().zip(args) {
            *value = match slot {
                Slot::Operand(index) => &bytemuck::bytes_of(&operands[index])[..dtype.size()],
                Slot::Result(index) => &bytemuck::bytes_of(&results[index].0)[..results[index].1],
            };
        }
        let (mut result, width) = (0, function.result(of).size());
        kernel(function, of).unwrap()(
            Level::all()[0],
            &call,
            &mut bytemuck::bytes_of_mut(&mut result)[..width],
        );
        results.push((result, width));
    }
    results[program.len() - 1].0
}

fn element(words: &[u64], dtype: DType, at: usize) -> u64 {
    if dtype.size() == 8 { words[at] } else { cast_slice::<_, u32>(words)[at].into() }
}

#[test]
fn random_programs_give_the_bits_of_the_single_loops() {
    let rng = &mut Rng::with_seed(1);
    for round in 0..2000 {
        let dtype = [DType::Float32, DType::Float64, DType::Int32, DType::Int64][round % 4];
        let (program, len) =
            (draw_program(rng, dtype), if rng.bool() { rng.usize(1..40) } else { rng.usize(1..300) });
        let steps = super::compile(&program, |index| (dtype, index >= CONSTANTS)).unwrap();
        let (pitch, size) = (len + GAP, ROWS * (len + GAP));
        let operands: Vec<_> = (0..OPERANDS).map(|_| draw_elements(rng, dtype, size)).collect();
        let expected = (0..size).map(|at| {
            let place = |index: usize| if index >= CONSTANTS { at / pitch * pitch } else { at };
            let given: Vec<_> =
                (0..OPERANDS).map(|index| element(&operands[index], dtype, place(index))).collect();
            if at % pitch < len { by_single_loops(&program, dtype, &given) } else { given[0] }
        });
        let expected: Vec<_> = expected.collect();
        for level in Level::all() {
            let (mut target, rows) = (operands[0].clone(), Rows { start: 0, stride: pitch as isize });
            let operand = |index: usize| {
                if index == 0 {
                    Operand::Target
                } else {
                    Operand::Elements(cast_slice(&operands[index]), rows)
                }
            };
            steps.run(level, operand, cast_slice_mut(&mut target), rows, [ROWS, len]);
            for (at, wanted) in expected.iter().enumerate() {
                let got = element(&target, dtype, at);
                let is_nan = |bits: u64| Scalar::read(dtype, &bits.to_le_bytes()).parts().0.is_nan();
                assert!(
                    got == *wanted || (is_nan(got) && is_nan(*wanted)),
                    "{level:?}, {at} of {len}: {program:?}"
                );
            }
        }
    }
}

#[test]
#[should_panic(expected = "assertion failed")]
fn rows_that_leave_their_buffer_are_refused() {
    let program =
        [Instruction { function: Add, dtype: DType::Int64, args: [Slot::Operand(0); 2][..].into() }];
    let steps = super::compile(&program, |_| (DType::Int64, false)).unwrap();
    let (source, mut target, rows) = ([0i64; 63], [0i64; 64], Rows { start: 0, stride: 32 });
    let operand = |_| Operand::Elements(cast_slice(&source), rows);
    steps.run(Level::best(), operand, cast_slice_mut(&mut target), rows, [2, 32]);
}
