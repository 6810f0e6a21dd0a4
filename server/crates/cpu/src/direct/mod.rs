//! Runs kernels at once on arrays in memory, without a plan or a schedule.
//!
//! It is for the turns of a program's loops, where planning would take longer than the work. The kernels are those that
//! plans use, so the results have the same bits.

mod line;
mod map;
mod rows;
mod steps;

use arrayd_graph::{Order, Reducer};
use arrayd_kernels::map::Args;
use arrayd_memory::Memory;
use arrayd_routines::product::short_dot;
use arrayd_schedule::{Buffers, Instruction, Slot};
use arrayd_tensor::{Cancel, DType, Layout, Result, error};
use bytemuck::{bytes_of, bytes_of_mut};
use smallvec::SmallVec;

pub use self::line::Line;
pub use self::map::Operand;
pub use self::rows::{Bits, Rows};
use crate::functions::kernel;
use crate::pool::Pool;
use crate::reduce::Reduction;
use crate::scratch::Scratch;
use crate::worker::{Input, Worker};
use arrayd_kernels::Stores;

/// Enough scratch memory for the registers and the result of one tile.
const SCRATCH_BYTES: usize = 256 << 10;

/// The most terms of one total in [`Direct::reduce`], which is the longest run that the pairwise kernel takes.
pub const MOST_TERMS: usize = 1 << 14;

/// The bytes of one element of any dtype, from the lowest on.
pub type Element = u128;

/// The calling thread's means to run kernels. Large jobs are shared with the pool, if the thread is inside it.
pub struct Direct<'a> {
    pool: &'a Pool,
    cancel: &'a Cancel,
    scratch: Scratch<'a>,
    no_buffers: Buffers<'static>,
}

impl<'a> Direct<'a> {
    /// Takes its scratch memory from `memory`.
    pub fn new(pool: &'a Pool, memory: &'a Memory, cancel: &'a Cancel) -> Result<Self> {
        let scratch = Scratch::with_capacity(memory, SCRATCH_BYTES)?;
        Ok(Self { pool, cancel, scratch, no_buffers: Buffers::default() })
    }

    fn worker(&self, parallel: bool) -> Worker<'_> {
        let Self { pool, cancel, scratch, no_buffers } = self;
        Worker { level: pool.level(), cancel, scratch, buffers: no_buffers, stores: Stores::CACHED, parallel }
    }

    /// The result of the last instruction of `program` for one element of each operand, given with its dtype.
    pub fn element(&self, program: &[Instruction], operands: &[(DType, Element)]) -> Result<Element> {
        let mut results = SmallVec::<[(DType, Element); 4]>::new();
        for &Instruction { function, dtype, ref args } in program {
            let run = kernel(function, dtype)
                .ok_or_else(|| error!(Internal, "no {} kernel for {dtype}", function.name()))?;
            let mut call = Args::default();
            for (value, &slot) in call.values.iter_mut().zip(args) {
                let (dtype, element) = match slot {
                    Slot::Operand(index) => &operands[index],
                    Slot::Result(index) => &results[index],
                };
                *value = &bytes_of(element)[..dtype.size()];
            }
            let (dtype, mut element) = (function.result(dtype), 0);
            run(self.pool.level(), &call, &mut bytes_of_mut(&mut element)[..dtype.size()]);
            results.push((dtype, element));
        }
        results.last().map(|&(_, element)| element).ok_or_else(|| error!(Internal, "a program has no result"))
    }

    /// Reduces the middle axis of dense `terms` of this `shape`, which are few, and at least one.
    pub fn reduce(
        &self,
        reducer: Reducer,
        dtype: DType,
        terms: &[u8],
        shape: [usize; 3],
        out: &mut [u8],
    ) -> Result<()> {
        let order = if shape[2] == 1 { Order::Pairwise } else { Order::InTurn };
        let input = Input { bytes: terms, dtype, width: dtype.size(), layout: &Layout::dense(&shape) };
        Reduction { reducer, axis: 1, block: shape[1], order }.run(self.worker(false), input, out)
    }

    /// The sum of the products of two lines of `len`, as [`matmul`](Self::matmul) makes it, if they are short and real.
    #[inline]
    pub fn dot(a: Line<'_>, b: Line<'_>, len: usize) -> Option<Element> {
        let [first, second] = [a, b]
            .map(|x| Some((x.bytes?.get(x.start * x.dtype.size()..)?, usize::try_from(x.stride).ok()?)));
        short_dot(a.dtype, first?, second?, len).map(Element::from)
    }

    /// Writes `a @ b` densely. Each is one matrix that is not empty, given as its buffer and its layout.
    pub fn matmul(
        &self,
        dtype: DType,
        a: (&[u8], &Layout),
        b: (&[u8], &Layout),
        out: &mut [u8],
    ) -> Result<()> {
        let [a, b] = [a, b].map(|(bytes, layout)| Input { bytes, dtype, width: dtype.size(), layout });
        self.worker(true).matmul(a, b, out)
    }
}
