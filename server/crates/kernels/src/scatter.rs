//! Writes or adds rows at listed places.

use arrayd_tensor::DType;
use bytemuck::{Pod, cast_slice, cast_slice_mut};

/// `update(indices, len, row, updates, table)` takes an equal share of `updates` for each of the
/// `int64` `indices`, to that row of a table of `len` rows of `row` elements.
pub type Update = fn(&[u8], usize, usize, &[u8], &mut [u8]);

macro_rules! update {
    ($combine:expr) => {
        (|indices, len, row, updates, table| {
            rows::<T>(cast_slice(indices), len, row, cast_slice(updates), cast_slice_mut(table), $combine)
        }) as Update
    };
}

/// Overwrites elements of `width` bytes.
pub fn write(width: usize) -> Update {
    by_width!(width, update!(|_, new| new))
}

/// Adds, wrapping for integers.
pub fn add(dtype: DType) -> Option<Update> {
    by_dtype!(dtype, words => update!(T::wrapping_add), floats | complex => update!(|old, new| old + new))
}

fn rows<T: Pod>(
    indices: &[i64],
    len: usize,
    row: usize,
    updates: &[T],
    table: &mut [T],
    combine: impl Fn(T, T) -> T,
) {
    let place = |index: i64| (index + (index >> 63 & len as i64)) as usize;
    if row == 1 {
        for (&index, &new) in indices.iter().zip(updates) {
            table[place(index)] = combine(table[place(index)], new);
        }
        return;
    }
    for (&index, updates) in indices.iter().zip(updates.chunks_exact(updates.len() / indices.len())) {
        for (old, &new) in table[place(index) * row..].iter_mut().zip(updates) {
            *old = combine(*old, new);
        }
    }
}
