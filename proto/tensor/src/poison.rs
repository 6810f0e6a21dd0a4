//! Makes a missed write show in tests.
//!
//! Buffers are not cleared, so bytes that a kernel forgets are usually zeros, or the right answer
//! from an earlier run. In a debug build, or with `ARRAYD_POISON` set, they are [`BYTE`] instead.

use std::sync::LazyLock;

/// Repeated, it is a huge finite number in every dtype, which no tolerance hides and no `nan` op
/// skips. It is also an index out of range, and no valid `bool`.
pub const BYTE: u8 = 0x7b;

/// Whether this process poisons the buffers that it hands out.
#[inline]
pub fn is_on() -> bool {
    static IS_SET: LazyLock<bool> = LazyLock::new(|| std::env::var_os("ARRAYD_POISON").is_some());
    cfg!(any(test, debug_assertions)) || *IS_SET
}

/// Poisons `bytes`, which are about to be handed out for writing, if poison is on.
#[inline]
pub fn fill(bytes: &mut [u8]) {
    if is_on() {
        bytes.fill(BYTE);
    }
}
