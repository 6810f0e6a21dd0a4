//! Reads and writes the rows of an array that a list of positions chooses.

use arrayd_kernels::{Stores, Writer, bits, copy};
use arrayd_tensor::{BufferMut, Layout, Result};
use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::Direct;
use crate::worker::PART;

/// Rows of one shape. The one at a position lies that many times `stride` from where `first` does.
pub struct Rows<'a> {
    /// The positions, which are in range.
    pub positions: &'a [i64],
    /// The elements from one position to the next.
    pub stride: isize,
    /// The row at position 0.
    pub first: Layout,
    /// The size of an element.
    pub width: usize,
}

/// A bit for each flag of a mask.
pub struct Bits {
    words: BufferMut,
    /// The number that are set.
    pub count: usize,
}

impl PartialEq for Bits {
    fn eq(&self, other: &Self) -> bool {
        self.count == other.count && self.words[..] == other.words[..]
    }
}

/// Calls a function with the plain type of the rows' width.
macro_rules! by_width {
    ($rows:ident.$function:ident($($arg:expr),*)) => {
        match $rows.width {
            1 => $rows.$function::<u8>($($arg),*),
            2 => $rows.$function::<u16>($($arg),*),
            4 => $rows.$function::<u32>($($arg),*),
            8 => $rows.$function::<u64>($($arg),*),
            _ => $rows.$function::<[u64; 2]>($($arg),*),
        }
    };
}

impl Rows<'_> {
    /// Turns `indices` along an axis of `len` into distances, and adds those along `earlier` axes. Says whether they were
    /// all in range.
    pub fn to_places(indices: &mut [i64], len: usize, stride: isize, earlier: Option<&[i64]>) -> bool {
        let mut are_in_range = true;
        for index in &mut *indices {
            let position = index.wrapping_add(*index >> 63 & len as i64);
            are_in_range &= (position as u64) < len as u64;
            *index = position.wrapping_mul(stride as i64);
        }
        indices
            .iter_mut()
            .zip(earlier.unwrap_or_default())
            .for_each(|(place, earlier)| *place = place.wrapping_add(*earlier));
        are_in_range
    }

    /// The place of each position. It holds its own copies of the numbers, so that a loop keeps them in registers.
    fn places(&self) -> impl Fn(i64) -> usize {
        let (offset, stride) = (self.first.offset, self.stride);
        move |position| offset.wrapping_add_signed(position as isize * stride)
    }

    fn row(&self, position: i64) -> Layout {
        Layout { offset: self.places()(position), ..self.first.clone() }
    }

    fn read_elements<T: Pod>(&self, positions: &[i64], source: &[u8], out: &mut [u8]) {
        let (source, place) = (cast_slice::<u8, T>(source), self.places());
        cast_slice_mut(out).iter_mut().zip(positions).for_each(|(out, &at)| *out = source[place(at)]);
    }

    fn write_elements<T: Pod>(&self, positions: &[i64], values: &[u8], step: usize, target: &mut [u8]) {
        let (values, target) = (cast_slice::<u8, T>(values), cast_slice_mut::<u8, T>(target));
        let place = self.places();
        positions.iter().enumerate().for_each(|(number, &at)| target[place(at)] = values[number * step]);
    }

    /// The positions in runs that take little time, each with the number of its first.
    fn runs(&self) -> impl Iterator<Item = (usize, &[i64])> {
        let len = (PART / self.first.size().max(1)).max(1);
        (0..).step_by(len).zip(self.positions.chunks(len))
    }
}

impl Direct<'_> {
    /// Copies the `rows` of `source` to `out`, densely. They are not empty.
    pub fn gather(&self, rows: &Rows<'_>, source: &[u8], out: &mut [u8]) -> Result<()> {
        let (level, bytes) = (self.pool.level(), rows.first.size() * rows.width);
        let dense = Layout::dense(&rows.first.shape);
        for (first, positions) in rows.runs() {
            self.between_runs(first)?;
            let out = &mut out[first * bytes..][..positions.len() * bytes];
            if bytes == rows.width {
                by_width!(rows.read_elements(positions, source, out));
                continue;
            }
            for (&at, out) in positions.iter().zip(out.chunks_exact_mut(bytes)) {
                copy::strided(level, Stores::CACHED, rows.width, source, &rows.row(at), out, &dense);
            }
        }
        Ok(())
    }

    /// Writes the dense `values` to the `rows` of `target`, in turn. If they have one row, it goes to all of them. The
    /// rows are not empty, and their strides fall from axis to axis.
    pub fn scatter(&self, rows: &Rows<'_>, values: &[u8], target: &mut [u8]) -> Result<()> {
        let (level, bytes) = (self.pool.level(), rows.first.size() * rows.width);
        let (dense, step) = (Layout::dense(&rows.first.shape), usize::from(values.len() > bytes));
        for (first, positions) in rows.runs() {
            self.between_runs(first)?;
            let values = &values[first * step * bytes..];
            if bytes == rows.width {
                by_width!(rows.write_elements(positions, values, step, target));
                continue;
            }
            for (number, &at) in positions.iter().enumerate() {
                copy::strided(
                    level,
                    Stores::CACHED,
                    rows.width,
                    &values[number * step * bytes..],
                    &dense,
                    target,
                    &rows.row(at),
                );
            }
        }
        Ok(())
    }

    /// The bits of `flags`.
    pub fn pack(&self, flags: &[u8]) -> Result<Bits> {
        let mut words = self.scratch.memory.alloc(flags.len().div_ceil(64) * size_of::<u64>())?;
        if !flags.is_empty() {
            bits::pack(self.pool.level(), flags, cast_slice_mut(&mut words));
        }
        let count = cast_slice::<u8, u64>(&words).iter().map(|word| word.count_ones() as usize).sum();
        Ok(Bits { words, count })
    }

    /// The positions of the set `bits`, as `int64`.
    pub fn set_positions(&self, bits: &Bits) -> Result<BufferMut> {
        let mut positions = self.scratch.memory.alloc(bits.count * size_of::<i64>())?;
        bits::positions(self.pool.level(), cast_slice(&bits.words), 0, 0, 1, cast_slice_mut(&mut positions));
        Ok(positions)
    }

    /// The elements of `width` bytes that the set `bits` choose from `source`.
    pub fn compress(&self, bits: &Bits, width: usize, source: &[u8]) -> Result<BufferMut> {
        let mut out = self.scratch.memory.alloc(bits.count * width)?;
        let words = cast_slice(&bits.words);
        bits::compress(
            self.pool.level(),
            width,
            words,
            0,
            source,
            bits.count,
            &mut Writer::new(Stores::CACHED, &mut out),
        );
        Ok(out)
    }

    fn between_runs(&self, done: usize) -> Result<()> {
        if done == 0 { Ok(()) } else { self.pool.take_turn(self.cancel) }
    }
}
