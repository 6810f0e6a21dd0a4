//! Lets threads write different tiles of one output, with no lock between them.

use std::marker::PhantomData;
use std::ops::Range;

/// An output whose parts are taken by number.
pub(crate) struct Slices<'a> {
    start: *mut u8,
    len: usize,
    output: PhantomData<&'a mut [u8]>,
}

#[allow(unsafe_code)]
// SAFETY: it stands for a `&mut [u8]`, and its only method leaves exclusive access to its callers.
unsafe impl Sync for Slices<'_> {}

impl<'a> Slices<'a> {
    pub fn new(output: &'a mut [u8]) -> Self {
        Self { start: output.as_mut_ptr(), len: output.len(), output: PhantomData }
    }

    /// The bytes in `range`.
    ///
    /// # Safety
    ///
    /// No other slice that overlaps `range` may be alive at the same time.
    #[allow(unsafe_code)]
    pub unsafe fn take(&self, range: Range<usize>) -> &'a mut [u8] {
        assert!(range.start <= range.end && range.end <= self.len, "a tile lies within its output");
        // SAFETY: the range lies within the output, which is borrowed for `'a`, and the caller has it alone.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }
}
