//! Binary search without branches, for several values at once so that their loads overlap.

use std::hint::select_unpredictable;

use arrayd_tensor::{DType, Layout};
use bytemuck::{Pod, bytes_of, cast_slice};

use crate::sort::Coding;

/// The searches that advance together.
const GROUP: usize = 8;

/// `search(table, layout, values, right, out)` writes how many elements of a sorted 1-d table are less
/// than each value, or if `right` not greater.
pub type Search = fn(&[u8], &Layout, &[u8], bool, &mut [i64]);

/// The search in NumPy's order, in which NaN is last.
pub fn search(dtype: DType) -> Option<Search> {
    by_dtype!(dtype,
        bool | signed | unsigned => (|table, layout, values, right, out| {
            by_side::<T, T>(table, layout, values, right, out, |element| element)
        }) as Search,
        floats => (|table, layout, values, right, out| {
            by_side::<T, T>(table, layout, values, right, out, |element| element);
            // A NaN in the table precedes nothing, as it should. Only NaN values need another look.
            let mut place = [layout.shape[0] as i64];
            if !right {
                count::<T>(cast_slice(table), layout, &[T::NAN], &mut place, |element, _| !element.is_nan());
            }
            for (out, value) in out.iter_mut().zip(cast_slice::<u8, T>(values)) {
                *out = select_unpredictable(value.is_nan(), place[0], *out);
            }
        }) as Search,
        complex => (|table, layout, values, right, out| {
            let coding = Coding::of(if size_of::<T>() == 8 { DType::Float32 } else { DType::Float64 });
            by_side(table, layout, values, right, out, |element: T| coding.complex_ranks(bytes_of(&element), 0))
        }) as Search,
    )
}

fn by_side<T: Pod, R: PartialOrd>(
    table: &[u8],
    layout: &Layout,
    values: &[u8],
    right: bool,
    out: &mut [i64],
    rank: impl Fn(T) -> R,
) {
    let (table, values) = (cast_slice(table), cast_slice(values));
    if right {
        count(table, layout, values, out, |element, value| rank(element) <= rank(value));
    } else {
        count(table, layout, values, out, |element, value| rank(element) < rank(value));
    }
}

/// Writes the number of leading elements that `precede` each value.
fn count<T: Pod>(
    table: &[T],
    layout: &Layout,
    values: &[T],
    out: &mut [i64],
    precede: impl Fn(T, T) -> bool,
) {
    let (len, stride, offset) = (layout.shape[0], layout.strides[0] as usize, layout.offset);
    let element = |index: usize| table[offset.wrapping_add(index.wrapping_mul(stride))];
    let group = |values: &[T; GROUP]| {
        let (mut starts, mut size) = ([0; GROUP], len);
        while size > 1 {
            let half = size / 2;
            for (start, &value) in starts.iter_mut().zip(values) {
                *start = select_unpredictable(precede(element(*start + half), value), *start + half, *start);
            }
            size -= half;
        }
        std::array::from_fn(|at| starts[at] as i64 + i64::from(precede(element(starts[at]), values[at])))
    };
    let ((groups, rest), (outs, rest_out)) = (values.as_chunks::<GROUP>(), out.as_chunks_mut::<GROUP>());
    outs.iter_mut().zip(groups).for_each(|(out, values)| *out = group(values));
    if !rest.is_empty() {
        rest_out.copy_from_slice(&group(&std::array::from_fn(|at| rest[at % rest.len()]))[..rest.len()]);
    }
}
