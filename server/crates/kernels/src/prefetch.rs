//! Hints about the memory that will be read soon.
//!
//! Hardware runs only about a kilobyte ahead of a reader, and stops at each page. A core also stalls once a dozen
//! lines are on their way. So loops work in parts of about a kilobyte, and ask for a later part before each.

/// The bytes of a cache line.
pub const LINE: usize = 64;

/// How many bytes ahead of their reads loops fetch.
pub const AHEAD: usize = 4096;

/// Hints that `len` elements of `source` from `start` on will be read soon. They need not exist.
#[inline(always)]
pub fn fetch_ahead<T>(source: &[T], start: usize, len: usize) {
    let first = source.as_ptr().wrapping_add(start).cast::<u8>();
    for line in 0..(len * size_of::<T>()).div_ceil(LINE) {
        hint::<true>(first.wrapping_add(line * LINE));
    }
}

/// Fetches `bytes[at]`, which need not exist, into the L2 cache only. That can wait for more scattered lines at once.
#[inline(always)]
pub(crate) fn prefetch_far(bytes: &[u8], at: usize) {
    hint::<false>(bytes.as_ptr().wrapping_add(at));
}

/// Bytes that are fetched in a number of equal steps.
pub(crate) struct Fetcher {
    next: *const u8,
    due: *const u8,
    step: usize,
}

impl Fetcher {
    #[inline(always)]
    pub fn new(bytes: &[u8], steps: usize) -> Self {
        Self {
            next: bytes.as_ptr(),
            due: bytes.as_ptr(),
            step: if bytes.is_empty() { 0 } else { bytes.len() / steps.max(1) },
        }
    }

    #[inline(always)]
    pub fn advance(&mut self) {
        self.due = self.due.wrapping_add(self.step);
        while self.next < self.due {
            hint::<true>(self.next);
            self.next = self.next.wrapping_add(LINE);
        }
    }
}

#[inline(always)]
#[allow(unsafe_code)]
fn hint<const NEAR: bool>(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, whatever its address, and every x86-64 CPU has SSE.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        if NEAR {
            _mm_prefetch::<_MM_HINT_T0>(address.cast())
        } else {
            _mm_prefetch::<_MM_HINT_T1>(address.cast())
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
