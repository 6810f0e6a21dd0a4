//! Hints about the memory that will be read soon.

/// The bytes of a cache line.
pub(crate) const LINE: usize = 64;

/// The most stretches of memory that are waiting to be fetched.
const STRETCHES: usize = 4;

/// Hints that `bytes[at]` will be read soon. It need not exist.
#[inline(always)]
pub(crate) fn prefetch(bytes: &[u8], at: usize) {
    prefetch_address(bytes.as_ptr().addr().wrapping_add(at));
}

#[inline(always)]
#[allow(unsafe_code)]
fn prefetch_address(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, whatever its address, and every x86-64 CPU has SSE.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::without_provenance(address));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// What a kernel will read next. It is fetched while the output is streamed, so that memory is read and
/// written at once, and not by turns.
#[derive(Default)]
pub struct Ahead {
    /// The address of each stretch's next line, and of its end.
    stretches: [(usize, usize); STRETCHES],
    count: usize,
}

impl Ahead {
    /// Notes `len` elements of `source` from `start` on, which need not exist. A few such stretches are kept.
    #[inline(always)]
    pub fn expect<T>(&mut self, source: &[T], start: usize, len: usize) {
        let first = source.as_ptr().addr().wrapping_add(start.wrapping_mul(size_of::<T>()));
        let end = first.wrapping_add(len * size_of::<T>());
        match self.stretches[..self.count].iter_mut().find(|(_, known)| *known == first) {
            Some((_, known)) => *known = end,
            None if self.count < STRETCHES => {
                self.stretches[self.count] = (first / LINE * LINE, end);
                self.count += 1;
            }
            None => {}
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The lines of the longest stretch.
    pub(crate) fn longest(&self) -> usize {
        let lines = |&(next, end): &(usize, usize)| end.saturating_sub(next).div_ceil(LINE);
        self.stretches[..self.count].iter().map(lines).max().unwrap_or(0)
    }

    /// Fetches up to this many more lines of each stretch.
    #[inline(always)]
    pub(crate) fn fetch(&mut self, lines: usize) {
        for (next, end) in &mut self.stretches[..self.count] {
            let (mut address, stop) = (*next, next.saturating_add(lines * LINE).min(*end));
            while address < stop {
                prefetch_address(address);
                address = address.saturating_add(LINE);
            }
            *next = address;
        }
    }

    pub(crate) fn clear(&mut self) {
        self.count = 0;
    }
}
