//! Writing past the caches. An ordinary store first reads its cache line from memory, which for an
//! output too large to stay cached is a third of a copy's traffic, and half of a fill's.

use std::marker::PhantomData;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::Level;
use crate::prefetch::LINE;

/// Shorter runs share too many of their lines with their neighbours to be streamed.
const SHORTEST_STREAM: usize = 512;

/// Copies whole lines to aligned ones. The CPU must have its stores, which must be fenced afterwards.
type CopyLines = unsafe fn(&[[u8; LINE]], &mut [[u8; LINE]]);

/// How a kernel writes its output.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stores<'fence> {
    streams: Option<CopyLines>,
    /// Keeps streaming stores on the thread, and within the call, that fences them.
    fence: PhantomData<(&'fence (), *const ())>,
}

impl Stores<'_> {
    /// Through the caches, as usual.
    pub const CACHED: Stores<'static> = Stores { streams: None, fence: PhantomData };

    /// Runs `write` with stores that bypass the caches, where the CPU has them. It must not read
    /// what it has written.
    pub fn streaming<R>(level: Level, write: impl FnOnce(Stores<'_>) -> R) -> R {
        struct Fence;
        impl Drop for Fence {
            fn drop(&mut self) {
                native::fence();
            }
        }
        let _fence = Fence;
        write(Stores { streams: native::widest(level), fence: PhantomData })
    }

    /// Whether they bypass the caches.
    pub fn streams(self) -> bool {
        self.streams.is_some()
    }

    /// Copies `source` to `out`, which is as long.
    #[inline(always)]
    pub fn copy(self, source: &[u8], out: &mut [u8]) {
        if !self.streams() || out.len() < SHORTEST_STREAM {
            return out.copy_from_slice(source);
        }
        self.stream(source, out);
    }

    /// Has `write` compute the elements of `out`. If `out` is whole cache lines, they are streamed straight from the
    /// vector registers. `level` must be the constant that [`Level::vectorize`] gives.
    #[inline(always)]
    #[allow(unsafe_code)]
    pub(crate) fn put<T: Pod, const N: usize>(
        self,
        level: Level,
        out: &mut [T; N],
        mut write: impl FnMut(&mut [T]),
    ) {
        let mut run = [T::zeroed(); N];
        write(&mut run);
        if self.streams() && (out.as_ptr().addr() | size_of_val(out)).is_multiple_of(LINE) {
            let (sources, lines) = (cast_slice(&run).as_chunks().0, cast_slice_mut(out).as_chunks_mut().0);
            // SAFETY: the lines are aligned, the CPU has every `Level` that exists, and `streaming` fences.
            return unsafe { native::stream(level, sources, lines) };
        }
        *out = run;
    }

    /// Streams the lines that `out` covers whole.
    #[inline(always)]
    #[allow(unsafe_code)]
    pub(crate) fn stream(self, source: &[u8], out: &mut [u8]) {
        let Some(copy_lines) = self.streams else { return out.copy_from_slice(source) };
        let head = (out.as_ptr().addr().wrapping_neg() % LINE).min(out.len());
        if head > 0 {
            out[..head].copy_from_slice(&source[..head]);
        }
        let ((lines, tail), (sources, rest)) = (out[head..].as_chunks_mut(), source[head..].as_chunks());
        // SAFETY: the lines are aligned, and `streaming` chose stores that its level has, and fences them.
        unsafe { copy_lines(sources, lines) }
        if !rest.is_empty() {
            tail.copy_from_slice(rest);
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod native {
    use std::arch::x86_64::{_mm_sfence, _mm_stream_si128, _mm256_stream_si256, _mm512_stream_si512};

    use super::{CopyLines, LINE, Level};

    macro_rules! copies {
        ($($name:ident: $feature:literal, $store:ident, $width:literal;)+) => {$(
            #[inline]
            #[target_feature(enable = $feature)]
            unsafe fn $name(sources: &[[u8; LINE]], lines: &mut [[u8; LINE]]) {
                let parts = sources.as_flattened().as_chunks::<$width>().0;
                for (source, out) in parts.iter().zip(lines.as_flattened_mut().as_chunks_mut::<$width>().0) {
                    // SAFETY: the caller has aligned the lines, and any bytes are a vector of integers.
                    unsafe { $store(out.as_mut_ptr().cast(), std::mem::transmute_copy(source)) }
                }
            }
        )+};
    }

    copies! {
        by_16: "sse2", _mm_stream_si128, 16;
        by_32: "avx2", _mm256_stream_si256, 32;
        by_64: "avx512f", _mm512_stream_si512, 64;
    }

    /// The widest stores are the fastest: a line that is written in parts ties up a buffer for longer.
    pub fn widest(level: Level) -> Option<CopyLines> {
        Some(match (level.0.as_avx512(), level.0.as_avx2()) {
            (Some(_), _) => by_64,
            (_, Some(_)) => by_32,
            _ => by_16,
        })
    }

    /// Calls [`widest`] by its name, so that it can be inlined.
    #[inline(always)]
    pub unsafe fn stream(level: Level, sources: &[[u8; LINE]], lines: &mut [[u8; LINE]]) {
        // SAFETY: the caller keeps the terms of a `CopyLines`.
        unsafe {
            match (level.0.as_avx512(), level.0.as_avx2()) {
                (Some(_), _) => by_64(sources, lines),
                (_, Some(_)) => by_32(sources, lines),
                _ => by_16(sources, lines),
            }
        }
    }

    pub fn fence() {
        // SAFETY: every x86-64 CPU has SSE.
        unsafe { _mm_sfence() }
    }
}

#[cfg(not(target_arch = "x86_64"))]
#[allow(unsafe_code)]
mod native {
    use super::{CopyLines, LINE, Level};

    pub fn widest(_: Level) -> Option<CopyLines> {
        None
    }

    pub unsafe fn stream(_: Level, sources: &[[u8; LINE]], lines: &mut [[u8; LINE]]) {
        lines.copy_from_slice(sources);
    }

    pub fn fence() {}
}
