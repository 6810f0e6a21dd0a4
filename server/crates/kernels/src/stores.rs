//! Writing past the caches. An ordinary store first reads its cache line from memory, which for an
//! output too large to stay cached is a third of a copy's traffic, and half of a fill's.

use std::marker::PhantomData;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

const LINE: usize = 64;

/// Shorter runs share too many of their lines with their neighbours to be streamed.
const SHORTEST_STREAM: usize = 512;

/// The bytes that are made in the L1 cache before they are streamed.
const BLOCK: usize = 2048;

/// How a kernel writes its output.
#[derive(Clone, Copy, Debug)]
pub struct Stores<'fence> {
    streams: bool,
    /// Keeps streaming stores on the thread, and within the call, that fences them.
    fence: PhantomData<(&'fence (), *const ())>,
}

impl Stores<'_> {
    /// Through the caches, as usual.
    pub const CACHED: Stores<'static> = Stores { streams: false, fence: PhantomData };

    /// Runs `write` with stores that bypass the caches, where the CPU has them. It must not read
    /// what it has written.
    #[allow(unsafe_code)]
    pub fn streaming<R>(write: impl FnOnce(Stores<'_>) -> R) -> R {
        let result = write(Stores { streams: cfg!(target_arch = "x86_64"), fence: PhantomData });
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 CPU has SSE.
        unsafe {
            std::arch::x86_64::_mm_sfence();
        }
        result
    }

    /// Whether they bypass the caches.
    pub fn streams(self) -> bool {
        self.streams
    }

    /// Copies `source` to `out`, which is as long.
    #[inline(always)]
    pub fn copy(self, source: &[u8], out: &mut [u8]) {
        if !self.streams || out.len() < SHORTEST_STREAM {
            return out.copy_from_slice(source);
        }
        let head = out.as_ptr().addr().wrapping_neg() % LINE;
        out[..head].copy_from_slice(&source[..head]);
        let ((lines, tail), (sources, rest)) = (out[head..].as_chunks_mut(), source[head..].as_chunks());
        for (line, source) in lines.iter_mut().zip(sources) {
            stream(source, line);
        }
        tail.copy_from_slice(rest);
    }

    /// Fills `out` with zeros.
    pub fn zero(self, out: &mut [u8]) {
        self.produce(out, |_, part| part.fill(0));
    }

    /// Has `write(first, part)` fill all of `out`, a part at a time, given the index of its first element.
    #[inline(always)]
    pub fn produce<T: Pod>(self, out: &mut [T], mut write: impl FnMut(usize, &mut [T])) {
        if !self.streams || size_of_val(out) < SHORTEST_STREAM {
            return write(0, out);
        }
        let mut block = [0u128; BLOCK / 16];
        let block = cast_slice_mut::<u8, T>(
            &mut cast_slice_mut(&mut block)[..BLOCK / size_of::<T>() * size_of::<T>()],
        );
        let mut done = 0;
        while done < out.len() {
            // The first part ends on a line, so that the others are whole lines.
            let skew = out[done..].as_ptr().addr() % LINE / size_of::<T>();
            let len = (block.len() - skew).min(out.len() - done);
            write(done, &mut block[..len]);
            self.copy(cast_slice(&block[..len]), cast_slice_mut(&mut out[done..done + len]));
            done += len;
        }
    }
}

#[inline(always)]
#[allow(unsafe_code)]
fn stream(source: &[u8; LINE], line: &mut [u8; LINE]) {
    #[cfg(target_arch = "x86_64")]
    for (source, out) in source.as_chunks::<16>().0.iter().zip(line.as_chunks_mut::<16>().0) {
        // SAFETY: `out` is 16 bytes of a line that the caller has aligned, every x86-64 CPU has
        // SSE2, and `Stores::streaming` fences the store before the output is passed on.
        unsafe { std::arch::x86_64::_mm_stream_si128(out.as_mut_ptr().cast(), bytemuck::cast(*source)) }
    }
    #[cfg(not(target_arch = "x86_64"))]
    line.copy_from_slice(source);
}
