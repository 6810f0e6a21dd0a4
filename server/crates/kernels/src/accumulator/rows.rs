//! Covers rows of any length with blocks of whole vectors.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::{copy_nonoverlapping, null};

use arrayd_tensor::DType;
use fearless_simd::{Simd, SimdBase, dispatch};

use super::steps::{Number, Step, Table, run_block};
use super::{MAX_OPERANDS, MAX_SPILLS, Program};
use crate::Level;

/// The vectors in a block. The narrow one is for short rows, and for the ends of long ones.
const WIDE: usize = 8;
const NARROW: usize = 2;

/// Room for a block of this many of the widest vectors.
#[repr(C, align(64))]
struct Block<const N: usize>([[u8; 64]; N]);

/// The current row of the target and of each operand.
pub(super) struct Cursors {
    table: Table,
    /// In elements. Only the first `count` operands have been set.
    strides: [isize; MAX_OPERANDS],
    count: usize,
    /// A bit for each operand that is an array.
    arrays: u64,
    target: *mut u8,
    target_stride: isize,
    reads_target: bool,
}

impl Cursors {
    #[inline]
    pub fn new(target: *mut u8, target_stride: isize, arrays: u64) -> Self {
        let (table, strides) = ([null(); _], [0; _]);
        Self { table, strides, count: 0, arrays, target, target_stride, reads_target: false }
    }

    /// Operands are set in rising order.
    #[inline]
    pub fn set(&mut self, index: usize, first: *const u8, stride: isize) {
        (self.table[index], self.strides[index], self.count) = (first, stride, index + 1);
    }

    #[inline]
    pub fn set_to_target(&mut self, index: usize) {
        self.set(index, self.target, self.target_stride);
        self.reads_target = true;
    }

    #[inline(always)]
    fn next_row<T>(&mut self) {
        for (first, &stride) in self.table.iter_mut().zip(&self.strides[..self.count]) {
            *first = first.cast::<T>().wrapping_offset(stride).cast();
        }
        self.target = self.target.cast::<T>().wrapping_offset(self.target_stride).cast();
    }
}

/// Runs `program` for `count` rows of `len` elements.
///
/// # Safety
///
/// The `cursors` lead to that many rows of aligned elements, for the target and for each operand that a step reads.
pub(super) unsafe fn run(level: Level, program: &Program, cursors: &mut Cursors, shape: [usize; 2]) {
    let mut spills = MaybeUninit::<[Block<WIDE>; MAX_SPILLS]>::uninit();
    for (index, place) in cursors.table[MAX_OPERANDS..][..program.spills].iter_mut().enumerate() {
        // A step spills to each place before any reads it.
        *place = spills.as_mut_ptr().cast::<Block<WIDE>>().wrapping_add(index).cast();
    }
    let steps = &program.steps[..];
    // SAFETY: the caller's terms are theirs.
    dispatch!(level.0, simd => unsafe {
        match program.dtype {
            DType::Float32 => of_elements::<_, f32>(simd, steps, cursors, shape),
            DType::Float64 => of_elements::<_, f64>(simd, steps, cursors, shape),
            DType::Int32 => of_elements::<_, i32>(simd, steps, cursors, shape),
            _ => of_elements::<_, i64>(simd, steps, cursors, shape),
        }
    });
}

/// [`run`] for one level and one dtype. It and the next two have the same terms of safety.
#[inline(always)]
unsafe fn of_elements<S: Simd, T: Number>(simd: S, steps: &[Step], cursors: &mut Cursors, shape: [usize; 2]) {
    // SAFETY: the caller keeps the terms of `run`.
    unsafe {
        if shape[1] < NARROW * T::Vector::<S>::LEN {
            short_rows::<S, T>(simd, steps, cursors, shape);
        } else {
            long_rows::<S, T>(simd, steps, cursors, shape);
        }
    }
}

/// For rows that are shorter than a block, each of which is copied to a whole one.
#[inline(never)]
unsafe fn short_rows<S: Simd, T: Number>(
    simd: S,
    steps: &[Step],
    cursors: &mut Cursors,
    [count, len]: [usize; 2],
) {
    let mut copies = MaybeUninit::<[Block<NARROW>; MAX_OPERANDS + 1]>::uninit();
    let first = copies.as_mut_ptr().cast::<Block<NARROW>>();
    let copy = |index: usize| first.wrapping_add(index).cast::<T>();
    let (out, lanes) = (copy(MAX_OPERANDS), NARROW * T::Vector::<S>::LEN);
    let mut padded = Cursors { count: 0, reads_target: false, ..*cursors };
    for _ in 0..count {
        // SAFETY: each copy has room for `lanes` elements, which are all written, and each row has `len`.
        unsafe {
            for index in 0..cursors.count {
                padded.table[index] = cursors.table[index];
                if cursors.arrays >> index & 1 == 1 {
                    copy(index).write_bytes(0, lanes);
                    copy_nonoverlapping(cursors.table[index].cast(), copy(index), len);
                    padded.table[index] = copy(index).cast();
                }
            }
            padded.target = out.cast();
            long_rows::<S, T>(simd, steps, &mut padded, [1, lanes]);
            copy_nonoverlapping(out, cursors.target.cast(), len);
        }
        cursors.next_row::<T>();
    }
}

/// For rows that have at least one narrow block.
///
/// The last block of a row ends where the row does, and so may overlap the one before it. If the program reads the target,
/// that block is computed first and written last.
#[inline(never)]
unsafe fn long_rows<S: Simd, T: Number>(
    simd: S,
    steps: &[Step],
    cursors: &mut Cursors,
    [count, len]: [usize; 2],
) {
    simd.vectorize(
        #[inline(always)]
        || {
            let (wide, narrow) = (WIDE * T::Vector::<S>::LEN, NARROW * T::Vector::<S>::LEN);
            let ends_wide = len >= wide && len % wide > narrow;
            let boundary = if ends_wide { len } else { len - len % wide };
            let mut last = MaybeUninit::<Block<WIDE>>::uninit();
            let held = (cursors.reads_target && !len.is_multiple_of(if ends_wide { wide } else { narrow }))
                .then_some(last.as_mut_ptr().cast::<T>());
            for _ in 0..count {
                let out = cursors.target.cast::<T>();
                // SAFETY: every block lies within the row, and `last` has room for the widest.
                unsafe {
                    cover::<S, T, NARROW>(simd, steps, &cursors.table, boundary..len, out, held);
                    cover::<S, T, WIDE>(simd, steps, &cursors.table, 0..boundary, out, held);
                    match held {
                        Some(held) if ends_wide => copy_nonoverlapping(held, out.add(len - wide), wide),
                        Some(held) => copy_nonoverlapping(held, out.add(len - narrow), narrow),
                        None => {}
                    }
                }
                cursors.next_row::<T>();
            }
        },
    );
}

/// Computes this `range` of a row in blocks of `N` vectors. One that overlaps comes first, and goes to `held` if given.
///
/// # Safety
///
/// The `table` and `out` lead to a row that ends no sooner than the range. Unless that is empty, it ends at least one block
/// into the row. `held` has room for a block.
#[inline(always)]
unsafe fn cover<S: Simd, T: Number, const N: usize>(
    simd: S,
    steps: &[Step],
    table: &Table,
    range: Range<usize>,
    out: *mut T,
    held: Option<*mut T>,
) {
    let block = N * T::Vector::<S>::LEN;
    let (mut overlaps, mut next) = (!range.len().is_multiple_of(block), range.start);
    while overlaps || next + block <= range.end {
        let at = if overlaps { range.end - block } else { next };
        let place = held.filter(|_| overlaps).unwrap_or(out.wrapping_add(at));
        next += if std::mem::take(&mut overlaps) { 0 } else { block };
        // SAFETY: the caller vouches for the row, which is at least one block long.
        unsafe { run_block::<S, T, N>(simd, steps, table, at, place) };
    }
}
