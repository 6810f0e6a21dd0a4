//! Writing past the caches. An ordinary store first reads its cache line from memory, which for an
//! output too large to stay cached is a third of a copy's traffic, and half of a fill's.

use std::marker::PhantomData;

use crate::Level;
use crate::prefetch::{Ahead, LINE};

/// Shorter runs share too many of their lines with their neighbours to be streamed.
pub(crate) const SHORTEST_STREAM: usize = 512;

type Line = [u8; LINE];

/// How a kernel writes its output.
#[derive(Clone, Copy, Debug)]
pub struct Stores<'fence> {
    /// The level whose stores bypass the caches, if they are to.
    streams: Option<Level>,
    /// Keeps streaming stores on the thread, and within the call, that fences them.
    fence: PhantomData<(&'fence (), *const ())>,
}

impl Stores<'_> {
    /// Through the caches, as usual.
    pub const CACHED: Stores<'static> = Stores { streams: None, fence: PhantomData };

    /// Runs `write` with stores that bypass the caches, where the CPU has them. It must not read
    /// what it has written.
    #[allow(unsafe_code)]
    pub fn streaming<R>(level: Level, write: impl FnOnce(Stores<'_>) -> R) -> R {
        let streams = cfg!(target_arch = "x86_64").then_some(level);
        let result = write(Stores { streams, fence: PhantomData });
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 CPU has SSE.
        unsafe {
            std::arch::x86_64::_mm_sfence();
        }
        result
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
        self.stream(source, out, &mut Ahead::default());
    }

    /// Streams the lines that `out` covers whole, and meanwhile fetches what is `ahead`.
    pub(crate) fn stream(self, source: &[u8], out: &mut [u8], ahead: &mut Ahead) {
        let head = (out.as_ptr().addr().wrapping_neg() % LINE).min(out.len());
        if head > 0 {
            out[..head].copy_from_slice(&source[..head]);
        }
        let ((lines, tail), (sources, rest)) = (out[head..].as_chunks_mut(), source[head..].as_chunks());
        if !lines.is_empty() {
            self.stream_lines(sources, lines, ahead);
        }
        if !rest.is_empty() {
            tail.copy_from_slice(rest);
        }
    }

    /// The widest stores are the fastest: a line that is written in parts ties up a buffer for longer.
    #[cfg(target_arch = "x86_64")]
    #[allow(unsafe_code)]
    fn stream_lines(self, sources: &[Line], lines: &mut [Line], ahead: &mut Ahead) {
        use std::arch::x86_64::{_mm_stream_si128, _mm256_stream_si256, _mm512_stream_si512};

        macro_rules! with {
            ($store:ident, $width:literal) => {
                in_groups(
                    sources,
                    lines,
                    ahead,
                    #[inline(always)]
                    |source, line| {
                        for (source, out) in
                            source.as_chunks::<$width>().0.iter().zip(line.as_chunks_mut::<$width>().0)
                        {
                            // SAFETY: `out` is part of a line that `stream` has aligned, the level has this
                            // store, and `streaming` fences it before the output is passed on.
                            unsafe { $store(out.as_mut_ptr().cast(), std::mem::transmute_copy(source)) }
                        }
                    },
                )
            };
        }
        match self.streams {
            Some(level) if level.0.as_avx512().is_some() => {
                vectorized!(level, with!(_mm512_stream_si512, 64))
            }
            Some(level) if level.0.as_avx2().is_some() => vectorized!(level, with!(_mm256_stream_si256, 32)),
            Some(_) => with!(_mm_stream_si128, 16),
            None => lines.copy_from_slice(sources),
        }
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn stream_lines(self, sources: &[Line], lines: &mut [Line], ahead: &mut Ahead) {
        in_groups(sources, lines, ahead, |source, line| *line = *source);
    }
}

/// Copies a few lines at a time, and spreads the prefetches evenly between them.
#[inline(always)]
fn in_groups(sources: &[Line], lines: &mut [Line], ahead: &mut Ahead, copy: impl Fn(&Line, &mut Line)) {
    const GROUP: usize = 4;
    if ahead.is_empty() {
        return sources.iter().zip(lines).for_each(|(source, line)| copy(source, line));
    }
    let share = ahead.longest().div_ceil(lines.len().div_ceil(GROUP));
    for (sources, lines) in sources.chunks(GROUP).zip(lines.chunks_mut(GROUP)) {
        ahead.fetch(share);
        for (source, line) in sources.iter().zip(lines) {
            copy(source, line);
        }
    }
    ahead.clear();
}
