//! Copies rows or single elements from listed places.

use bytemuck::cast_slice;

use crate::prefetch::prefetch;
use crate::{Level, Writer};

/// Beyond this many bytes a table is unlikely to be in a core's own cache.
const CACHED: usize = 256 << 10;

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

/// Appends a row of `len` bytes from each of the `offsets` into `table`.
pub fn rows(table: Table<'_>, offsets: &[i64], len: usize, out: &mut Writer<'_>) {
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
        len => long_rows(table, offsets, len, out),
    }
}

#[allow(unsafe_code)]
fn short_rows<const N: usize>(table: Table<'_>, offsets: &[i64], out: &mut Writer<'_>) {
    const GROUP: usize = 16;
    const AHEAD: usize = 64;
    let Table { bytes, start, extent, next } = table;
    let place = |offset: i64| start.wrapping_add(offset as usize);
    let starts = &bytes[..bytes.len() - N + 1];
    let read = |offset: i64| {
        let at = place(offset);
        assert!(at < starts.len());
        // SAFETY: `N` bytes follow each of `starts`, and an array of bytes needs no alignment.
        unsafe { bytes.as_ptr().add(at).cast::<[u8; N]>().read() }
    };
    // Hardware cannot foresee a gather's reads. A large table is fetched a few rows ahead, and a
    // small one whole, while the table before it is being read.
    let lines = next.map_or(0, |_| extent.div_ceil(64).div_ceil(offsets.len().div_ceil(GROUP)));
    let mut line = next.unwrap_or(0);
    out.produce(offsets.len(), |first, out: &mut [[u8; N]]| {
        let offsets = &offsets[first..];
        if extent > CACHED {
            for (index, (out, &offset)) in out.iter_mut().zip(offsets).enumerate() {
                prefetch(bytes, place(offsets.get(index + AHEAD).copied().unwrap_or(offset)));
                *out = read(offset);
            }
            return;
        }
        let (groups, rest) = out.as_chunks_mut::<GROUP>();
        for (out, group) in groups.iter_mut().zip(offsets.as_chunks::<GROUP>().0) {
            for _ in 0..lines {
                prefetch(bytes, line);
                line += 64;
            }
            out.iter_mut().zip(group).for_each(|(out, &offset)| *out = read(offset));
        }
        rest.iter_mut().zip(&offsets[groups.len() * GROUP..]).for_each(|(out, &offset)| *out = read(offset));
    });
}

fn long_rows(Table { bytes, start, .. }: Table<'_>, offsets: &[i64], len: usize, out: &mut Writer<'_>) {
    let place = |offset: i64| start.wrapping_add(offset as usize);
    // About four kilobytes are on their way at any time. Hardware takes over within a longer row.
    let (ahead, reach) = (4096usize.div_ceil(len), len.min(1024));
    for (index, &offset) in offsets.iter().enumerate() {
        if let Some(&later) = offsets.get(index + ahead) {
            (0..reach).step_by(64).chain([reach - 1]).for_each(|byte| prefetch(bytes, place(later) + byte));
        }
        out.extend(&bytes[place(offset)..][..len]);
    }
}
