//! Zstandard.

use std::cell::RefCell;

use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Result, bail};
use zstd::zstd_safe::{self, DCtx};

use super::{Codec, damaged, filled, too_long};

/// The largest window that a frame may ask for, unless its chunk is as large: zstd's own default.
const MAX_WINDOW: u64 = 1 << 27;

/// One zstd frame or several.
#[derive(Debug)]
pub struct Zstd;

impl Codec for Zstd {
    fn decode(&self, bytes: BufferMut, room: usize, memory: &Memory, _: &Cancel) -> Result<BufferMut> {
        filled(room, memory, |out| inflate(&bytes, out))
    }
}

/// Decoding in one call uses `out` as the window, and allocates nothing.
fn inflate(bytes: &[u8], out: &mut [u8]) -> Result<usize> {
    thread_local!(static CONTEXT: RefCell<DCtx<'static>> = RefCell::new(DCtx::create()));
    if let [0x28, 0xb5, 0x2f, 0xfd, flags, window, ..] = *bytes
        && flags & 0x20 == 0
        && 1 << (10 + (window >> 3)) > MAX_WINDOW.max(2 * out.len() as u64)
    {
        bail!(Unavailable, "its zstd frame asks for a window of 2**{} bytes", 10 + (window >> 3));
    }
    let len = out.len();
    CONTEXT.with_borrow_mut(|context| context.decompress(out, bytes)).map_err(|code| {
        match zstd_safe::get_error_name(code) {
            "Destination buffer is too small" => too_long(len),
            fault => damaged(format_args!("zstd says: {fault}")),
        }
    })
}
