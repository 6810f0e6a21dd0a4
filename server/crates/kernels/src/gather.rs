//! Copies rows or single elements from listed places.

use bytemuck::cast_slice;

use crate::prefetch::{AHEAD, LINE, fetch_ahead, prefetch_far};
use crate::{Level, Writer};

/// Beyond this many bytes a table is unlikely to be in a core's own cache.
const CACHED: usize = 1 << 20;

/// Turns `int64` indices into distances in bytes along an axis with this `stride`, from the
/// position `first`. A negative index has `len` added.
pub fn offsets(level: Level, indices: &[u8], len: usize, first: usize, stride: isize, out: &mut [i64]) {
    let (len, first, stride) = (len as i64, first as i64, stride as i64);
    vectorized!(level, {
        for (out, &index) in out.iter_mut().zip(cast_slice::<u8, i64>(indices)) {
            *out = (index + (index >> 63 & len) - first).wrapping_mul(stride);
        }
    });
}

/// Where one run of gathered rows comes from.
#[derive(Clone, Copy, Debug)]
pub struct Table<'a> {
    /// The buffer.
    pub bytes: &'a [u8],
    /// The byte from which offsets count.
    pub start: usize,
    /// The bytes that offsets range over.
    pub extent: usize,
    /// The `start` of the table that comes next, if it too is ascending and will be read densely.
    pub next: Option<usize>,
}

/// Distances in bytes into a table, with their bounds, so that each need not be checked for every table.
#[derive(Clone, Copy, Debug)]
pub struct Offsets<'a> {
    all: &'a [i64],
    least: i64,
    greatest: i64,
}

impl<'a> Offsets<'a> {
    /// Finds the bounds of `all`, which are not empty.
    pub fn new(level: Level, all: &'a [i64]) -> Self {
        let widen = |(least, greatest): (i64, i64), &offset: &i64| (least.min(offset), greatest.max(offset));
        let (least, greatest) = vectorized!(level, all.iter().fold((all[0], all[0]), widen));
        Self { all, least, greatest }
    }
}

/// Appends a row of `len` bytes from each of the `offsets` into `table`.
pub fn rows(level: Level, table: Table<'_>, offsets: Offsets<'_>, len: usize, out: &mut Writer<'_>) {
    match len {
        1 => short_rows::<1>(table, offsets, out),
        2 => short_rows::<2>(table, offsets, out),
        3 => short_rows::<3>(table, offsets, out),
        4 => short_rows::<4>(table, offsets, out),
        6 => short_rows::<6>(table, offsets, out),
        8 => short_rows::<8>(table, offsets, out),
        12 => short_rows::<12>(table, offsets, out),
        16 => short_rows::<16>(table, offsets, out),
        24 => short_rows::<24>(table, offsets, out),
        32 => short_rows::<32>(table, offsets, out),
        len => long_rows(level, table, offsets.all, len, out),
    }
}

#[allow(unsafe_code)]
fn short_rows<const N: usize>(table: Table<'_>, offsets: Offsets<'_>, out: &mut Writer<'_>) {
    const GROUP: usize = 16;
    const ROWS_AHEAD: usize = 64;
    let (Table { bytes, start, extent, next }, Offsets { all: offsets, least, greatest }) = (table, offsets);
    let holds =
        |offset: i64| start.checked_add_signed(offset as isize).is_some_and(|at| at <= bytes.len() - N);
    assert!(bytes.len() >= N && holds(least) && holds(greatest));
    let origin = bytes.as_ptr().wrapping_add(start);
    // SAFETY: every offset lies between two at which a row fits, and an array of bytes needs no alignment.
    let read = move |offset: i64| unsafe { origin.wrapping_offset(offset as isize).cast::<[u8; N]>().read() };
    // Hardware cannot foresee a gather's reads. A large table is fetched a few rows ahead, and a
    // small one whole, while the table before it is being read.
    let lines = next.map_or(0, |_| extent.div_ceil(LINE).div_ceil(offsets.len().div_ceil(GROUP)));
    let mut line = next.unwrap_or(0);
    out.produce(offsets.len(), |first, out: &mut [[u8; N]]| {
        let offsets = &offsets[first..];
        if extent > CACHED {
            for (index, (out, &offset)) in out.iter_mut().zip(offsets).enumerate() {
                prefetch_far(
                    bytes,
                    start.wrapping_add(*offsets.get(index + ROWS_AHEAD).unwrap_or(&offset) as usize),
                );
                *out = read(offset);
            }
            return;
        }
        let (groups, rest) = out.as_chunks_mut::<GROUP>();
        for (out, group) in groups.iter_mut().zip(offsets.as_chunks::<GROUP>().0) {
            (0..lines).for_each(|index| prefetch_far(bytes, line + LINE * index));
            line += LINE * lines;
            out.iter_mut().zip(group).for_each(|(out, &offset)| *out = read(offset));
        }
        rest.iter_mut().zip(&offsets[groups.len() * GROUP..]).for_each(|(out, &offset)| *out = read(offset));
    });
}

fn long_rows(
    level: Level,
    Table { bytes, start, .. }: Table<'_>,
    offsets: &[i64],
    len: usize,
    out: &mut Writer<'_>,
) {
    let place = |offset: i64| start.wrapping_add(offset as usize);
    // About four kilobytes are on their way at any time. Hardware takes over within a longer row.
    let (ahead, reach) = (AHEAD.div_ceil(len), len.min(1024));
    if out.streams() && len <= AHEAD && len.is_multiple_of(LINE) {
        // Each line that is written makes room for one to be fetched.
        return vectorized!(level, {
            for (index, &offset) in offsets.iter().enumerate() {
                let (row, later) =
                    (&bytes[place(offset)..][..len], *offsets.get(index + ahead).unwrap_or(&offset));
                let write = inlined!(|first: usize, line: &mut [u8]| {
                    fetch_ahead(bytes, place(later) + first, 1);
                    line.copy_from_slice(&row[first..][..line.len()]);
                });
                out.produce_runs::<u8, LINE>(level, len, write);
            }
        });
    }
    for (index, &offset) in offsets.iter().enumerate() {
        if let Some(&later) = offsets.get(index + ahead) {
            fetch_ahead(bytes, place(later), reach + bytes.as_ptr().addr().wrapping_add(place(later)) % LINE);
        }
        out.extend(&bytes[place(offset)..][..len]);
    }
}
