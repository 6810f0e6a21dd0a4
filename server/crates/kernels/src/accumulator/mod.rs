//! Runs a long formula of cheap functions with its running value in vector registers.
//!
//! A [`Program`] is code for an accumulator machine. The accumulator is eight vectors, and each step combines it with an
//! array, a constant or a value that was spilled. So one jump serves eight vector instructions, and little but the result
//! is stored. Each function rounds its own result, which gives the bits of the single loops in sequence.
//!
//! All values have one dtype. A flag is the number 1 or 0.

#![allow(unsafe_code)]

mod rows;
mod steps;

use arrayd_tensor::DType;
use smallvec::SmallVec;

use self::rows::Cursors;
use self::steps::{Form, Place, Step};
pub use self::steps::{Op, Unary};
use crate::Level;

/// The most operands of a program, and the most values that it has spilled at once.
pub const MAX_OPERANDS: usize = 40;
/// See [`MAX_OPERANDS`].
pub const MAX_SPILLS: usize = 24;

/// Where a step finds a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The operand at this index, whose elements are contiguous along a row.
    Array(usize),
    /// The operand at this index, which has one element for each row.
    Constant(usize),
    /// What [`Program::spill`] has put at this index.
    Spilled(usize),
}

/// What a step combines the accumulator with.
#[derive(Clone, Copy, Debug)]
pub enum Term {
    /// One value.
    Single(Source),
    /// The sum, the difference or the product of two, as [`Term::pair`] allows.
    Pair(Op, Source, Source),
}

impl Term {
    /// `a op b`, if the ops that [take pairs](Op::takes_pairs) can compute it on the way.
    pub fn pair(op: Op, a: Source, b: Source) -> Option<Self> {
        let (a, b) = if op == Op::Multiply && a.is_constant() { (b, a) } else { (a, b) };
        Form::of_pair(op, a, b).map(|_| Self::Pair(op, a, b))
    }
}

impl Source {
    fn is_constant(self) -> bool {
        matches!(self, Self::Constant(_))
    }
}

/// Where the rows of an operand or of the target lie in its buffer, in elements.
#[derive(Clone, Copy, Debug)]
pub struct Rows {
    /// The first element of the first row.
    pub start: usize,
    /// From one row to the next.
    pub stride: isize,
}

/// What a program reads.
#[derive(Clone, Copy, Debug)]
pub enum Operand<'a> {
    /// Rows in this buffer.
    Elements(&'a [u8], Rows),
    /// The elements that the target holds so far.
    Target,
}

/// Steps that leave a result in the accumulator.
#[derive(Clone, Debug)]
pub struct Program {
    dtype: DType,
    steps: SmallVec<[Step; 16]>,
    /// A bit for each operand that is read as an array, and for each that is read as a constant.
    arrays: u64,
    constants: u64,
    /// The places that have been spilled to, which are the first ones.
    spills: usize,
}

impl Program {
    /// One without steps, if there is a machine for `dtype`.
    pub fn new(dtype: DType) -> Option<Self> {
        matches!(dtype, DType::Float32 | DType::Float64 | DType::Int32 | DType::Int64).then(|| Self {
            dtype,
            steps: SmallVec::new(),
            arrays: 0,
            constants: 0,
            spills: 0,
        })
    }

    /// The number of steps.
    pub fn steps(&self) -> usize {
        self.steps.len()
    }

    /// Replaces the accumulator with `op` of it and `term`.
    #[inline]
    pub fn combine(&mut self, op: Op, term: Term) {
        let (form, a, b) = match term {
            Term::Single(a) => (if a.is_constant() { Form::Constant } else { Form::Vector }, a, a),
            Term::Pair(inner, a, b) => {
                let form = Form::of_pair(inner, a, b).filter(|_| op.takes_pairs());
                (form.expect("the machine has a step for the pair"), a, b)
            }
        };
        let step = Step::combine(op, form, self.place(a), self.place(b));
        self.steps.push(step);
    }

    /// Replaces the accumulator with `function` of it.
    pub fn apply(&mut self, function: Unary) {
        self.steps.push(Step::apply(function));
    }

    /// Replaces the flags in the accumulator with `yes` where they are set, and with `no` elsewhere.
    pub fn select(&mut self, yes: Source, no: Source) {
        let step = Step::select([yes, no].map(Source::is_constant), self.place(yes), self.place(no));
        self.steps.push(step);
    }

    /// Copies the accumulator to the place at `index`, which is one that has been used, or the next.
    pub fn spill(&mut self, index: usize) {
        assert!(index <= self.spills && index < MAX_SPILLS);
        self.spills = self.spills.max(index + 1);
        let step = Step::spill(self.place(Source::Spilled(index)));
        self.steps.push(step);
    }

    /// Notes how `source` is read, so that a run can check its bounds.
    #[inline]
    fn place(&mut self, source: Source) -> Place {
        match source {
            Source::Array(index) => {
                assert!(index < MAX_OPERANDS);
                self.arrays |= 1 << index;
                Place::moving(index)
            }
            Source::Constant(index) => {
                assert!(index < MAX_OPERANDS);
                self.constants |= 1 << index;
                Place::fixed(index)
            }
            Source::Spilled(index) => {
                assert!(index < self.spills);
                Place::fixed(MAX_OPERANDS + index)
            }
        }
    }

    /// Writes `count` rows of `len` results to the `rows` of `target`, which do not overlap.
    #[inline]
    pub fn run<'a>(
        &self,
        level: Level,
        operand: impl Fn(usize) -> Operand<'a>,
        target: &mut [u8],
        rows: Rows,
        [count, len]: [usize; 2],
    ) {
        if count == 0 || len == 0 {
            return;
        }
        let width = self.dtype.size();
        let first_byte = |bytes: &[u8], Rows { start, stride }: Rows, len: usize| {
            let last =
                stride.checked_mul((count - 1).cast_signed()).and_then(|far| start.checked_add_signed(far));
            let end = last.and_then(|last| last.max(start).checked_add(len)?.checked_mul(width));
            assert!(end.is_some_and(|end| end <= bytes.len()) && bytes.as_ptr().addr() & (width - 1) == 0);
            start * width
        };
        assert!(isize::try_from(count).is_ok());
        let start = first_byte(target, rows, len);
        let mut cursors = Cursors::new(target.as_mut_ptr().wrapping_add(start), rows.stride, self.arrays);
        let mut used = self.arrays | self.constants;
        while used != 0 {
            let index = used.trailing_zeros() as usize;
            used &= used - 1;
            match operand(index) {
                Operand::Elements(bytes, rows) => {
                    let start = first_byte(bytes, rows, if self.arrays >> index & 1 == 1 { len } else { 1 });
                    cursors.set(index, bytes.as_ptr().wrapping_add(start), rows.stride);
                }
                Operand::Target => cursors.set_to_target(index),
            }
        }
        // SAFETY: each operand that a step reads has a cursor, and its first and last rows lie within its buffer, as do
        // those of the target. The buffers are aligned, and are borrowed until this returns.
        unsafe { rows::run(level, self, &mut cursors, [count, len]) }
    }
}
