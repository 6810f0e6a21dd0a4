//! Fills an output from its start to its end, in pieces of any size.

use bytemuck::{Pod, cast_slice_mut};

use crate::prefetch::LINE;
use crate::{Level, Stores};

/// A copy of fewer bytes than this is buffered with its neighbours before it is streamed.
const SHORT: usize = 4 * LINE;

/// From this many bytes on, it pays to write a short piece first, so that the rest begins at a cache line.
const LONG: usize = 3 * Writer::PART;

/// Writes an output in order. With streaming stores, pieces are buffered in the L1 cache and written as whole cache
/// lines, wherever the pieces begin and end. The output is complete once the writer is dropped.
pub struct Writer<'a> {
    stores: Stores<'a>,
    out: &'a mut [u8],
    /// The bytes that have been given, the waiting ones included.
    done: usize,
    waiting: Option<Waiting>,
}

/// The buffer, whose bytes from `start` to `end` have not been streamed yet. Each has the offset within its cache
/// line that it will have in the output.
#[repr(C, align(64))]
struct Waiting {
    bytes: [u8; Writer::ROOM + Writer::PART],
    start: usize,
    end: usize,
}

impl<'a> Writer<'a> {
    /// The bytes that there is always [`room`](Self::room) for.
    pub const ROOM: usize = 4096;

    /// The size of piece at which reading, computing and writing overlap best.
    pub const PART: usize = 1024;

    /// A writer that is at the start of `out`.
    #[inline(always)]
    pub fn new(stores: Stores<'a>, out: &'a mut [u8]) -> Self {
        let skew = out.as_ptr().addr() % LINE;
        let mut writer = Self { stores, out, done: 0, waiting: None };
        if stores.streams() && writer.out.len() >= Self::ROOM {
            writer.waiting = Some(Waiting { bytes: [0; _], start: skew, end: skew });
        }
        writer
    }

    /// Whether the output bypasses the caches.
    pub fn streams(&self) -> bool {
        self.waiting.is_some()
    }

    /// The bytes that are still to be written.
    #[inline(always)]
    pub fn left(&self) -> usize {
        self.out.len() - self.done
    }

    /// Space for up to `most` of the next elements, of which [`advance`](Self::advance) keeps some. A loop
    /// may spoil the rest, so an output must hold nothing else.
    #[inline(always)]
    pub fn room<T: Pod>(&mut self, most: usize) -> &mut [T] {
        let left = self.left();
        let room = match &mut self.waiting {
            Some(Waiting { bytes, end, .. }) => &mut bytes[*end..][..left.min(Self::ROOM)],
            None => &mut self.out[self.done..],
        };
        let len = most.min(room.len() / size_of::<T>());
        cast_slice_mut(&mut room[..len * size_of::<T>()])
    }

    /// As [`room`](Self::room), but at most [`PART`](Self::PART) bytes if the output is streamed.
    #[inline(always)]
    pub(crate) fn part<T: Pod>(&mut self, most: usize) -> &mut [T] {
        self.room(if self.streams() { most.min(Self::PART / size_of::<T>()) } else { most })
    }

    /// Keeps the first `bytes` of the room.
    #[inline(always)]
    pub fn advance(&mut self, bytes: usize) {
        self.done += bytes;
        if let Some(waiting) = &mut self.waiting {
            waiting.end += bytes;
            // Half a part is enough, since pieces of odd sizes never fill a whole one.
            if waiting.end >= Self::PART / 2 {
                self.flush();
            }
        }
    }

    /// Has `write(first, part)` make `count` elements, a part at a time, given the index of its first.
    #[inline(always)]
    pub(crate) fn produce<T: Pod>(&mut self, count: usize, mut write: impl FnMut(usize, &mut [T])) {
        let mut first = 0;
        while first < count {
            let part = self.part(count - first);
            let (len, bytes) = (part.len(), size_of_val(part));
            assert!(len > 0, "the output is full");
            write(first, part);
            self.advance(bytes);
            first += len;
        }
    }

    /// Calls `write` once for some of the next `count` elements of `width` bytes, at most `most`, and returns how
    /// many that was.
    ///
    /// `write` can stream runs of `run` elements itself, which must be whole cache lines. If the output has reached
    /// a line's boundary, it gets the output itself and the streaming stores. Otherwise it gets the buffer.
    #[inline(always)]
    pub fn piece(
        &mut self,
        count: usize,
        (width, run): (usize, usize),
        most: usize,
        mut write: impl FnMut(Stores<'_>, &mut [u8]),
    ) -> usize {
        let (bytes, stores) = (count * width, self.stores);
        let gap = self.waiting.as_ref().map(|waiting| waiting.end.wrapping_neg() % LINE);
        let is_direct =
            gap == Some(0) && count.min(most) >= run && (bytes >= Self::PART || count.is_multiple_of(run));
        let (stores, place) = if is_direct {
            if self.waiting.as_ref().is_some_and(|waiting| waiting.end > 0) {
                self.flush();
            }
            (stores, &mut self.out[self.done..][..count.min(most) / run * run * width])
        } else {
            let len = match gap {
                Some(gap @ 1..) if bytes >= LONG && gap.is_multiple_of(width) => gap / width,
                Some(_) => count.min(2 * Self::PART / width),
                None => count,
            };
            (Stores::CACHED, self.room(len.min(most) * width))
        };
        let written = place.len();
        assert!(written > 0, "the output is full");
        write(stores, place);
        if is_direct {
            self.done += written;
        } else {
            self.advance(written);
        }
        written / width
    }

    /// As [`produce`](Self::produce), in a vectorised loop. All but a few shorter parts have `RUN` elements, which go
    /// from registers to memory, so that computing and writing overlap.
    #[inline(always)]
    pub(crate) fn produce_runs<T: Pod, const RUN: usize>(
        &mut self,
        level: Level,
        count: usize,
        mut write: impl FnMut(usize, &mut [T]),
    ) {
        const { assert!((RUN * size_of::<T>()).is_multiple_of(LINE)) };
        let mut first = 0;
        while first < count {
            self.piece(
                count - first,
                (size_of::<T>(), RUN),
                usize::MAX,
                inlined!(|stores: Stores<'_>, piece: &mut [u8]| {
                    let (runs, rest) = cast_slice_mut(piece).as_chunks_mut::<RUN>();
                    for out in runs {
                        if stores.streams() {
                            stores.put(level, out, inlined!(|run: &mut [T]| write(first, run)));
                        } else {
                            write(first, out);
                        }
                        first += RUN;
                    }
                    if !rest.is_empty() {
                        write(first, rest);
                        first += rest.len();
                    }
                }),
            );
        }
    }

    /// Appends a copy of `source`.
    #[inline(always)]
    pub fn extend(&mut self, source: &[u8]) {
        match &self.waiting {
            Some(Waiting { end: 0, .. }) if source.len().is_multiple_of(LINE) => {
                self.stores.stream(source, &mut self.out[self.done..][..source.len()]);
                self.done += source.len();
            }
            Some(_) if source.len() >= SHORT => self.stream(source),
            _ => {
                self.room(source.len()).copy_from_slice(source);
                self.advance(source.len());
            }
        }
    }

    /// Appends `len` zero bytes.
    pub fn zeros(&mut self, len: usize) {
        static ZEROS: [u8; Writer::ROOM] = [0; _];
        if !self.streams() {
            return self.produce(len, |_, part: &mut [u8]| part.fill(0));
        }
        (0..len).step_by(ZEROS.len()).for_each(|done| self.extend(&ZEROS[..ZEROS.len().min(len - done)]));
    }

    /// Completes the line that has been begun, and streams the source's own whole lines from where they are.
    fn stream(&mut self, source: &[u8]) {
        let Some(waiting) = &mut self.waiting else { return };
        let (head, rest) = source.split_at(waiting.end.wrapping_neg() % LINE);
        let (lines, tail) = rest.split_at(rest.len() / LINE * LINE);
        if waiting.end > 0 {
            waiting.bytes[waiting.end..][..head.len()].copy_from_slice(head);
            waiting.end += head.len();
            self.done += head.len();
            self.flush();
        }
        self.stores.stream(lines, &mut self.out[self.done..][..lines.len()]);
        self.done += lines.len();
        if !tail.is_empty() {
            self.room(tail.len()).copy_from_slice(tail);
            self.advance(tail.len());
        }
    }

    /// Streams the buffered bytes up to the last line boundary. They must reach at least one boundary.
    fn flush(&mut self) {
        let Some(Waiting { bytes, start, end }) = &mut self.waiting else { return };
        let (whole, over) = (*end / LINE * LINE, *end % LINE);
        let out = &mut self.out[self.done - (*end - *start)..self.done - over];
        self.stores.stream(&bytes[*start..whole], out);
        if over > 0 {
            bytes.copy_within(whole..whole + LINE, 0);
        }
        (*start, *end) = (0, over);
    }
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        if let Some(Waiting { bytes, start, end }) = &self.waiting {
            let out = &mut self.out[self.done - (end - start)..self.done];
            self.stores.stream(&bytes[*start..*end], out);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Level;

    #[test]
    fn pieces_of_any_size_arrive_in_order_at_any_alignment() {
        let sizes = [1, 63, 64, 255, 256, 257, 0, 3000, 4096, 7, 9001, 512, 512];
        let source: Vec<u8> = (0..9001).map(|at| (at % 251) as u8 + 1).collect();
        for (level, skew) in
            Level::all().into_iter().flat_map(|level| (0..LINE).map(move |skew| (level, skew)))
        {
            let mut buffer = vec![255; skew + 4 * sizes.iter().sum::<usize>() + 1];
            let (mut expected, last) = (vec![255; skew], buffer.len() - 1);
            Stores::streaming(level, |stores| {
                let mut writer = Writer::new(stores, &mut buffer[skew..last]);
                for (turn, &len) in sizes.iter().cycle().take(4 * sizes.len()).enumerate() {
                    let copy = |at, part: &mut [u8]| part.copy_from_slice(&source[at..][..part.len()]);
                    match (turn + skew) % 4 {
                        0 => writer.zeros(len),
                        1 => writer.extend(&source[..len]),
                        2 => writer.produce(len, copy),
                        _ => writer.produce_runs::<u8, 128>(level, len, copy),
                    }
                    expected.extend(source[..len].iter().map(|&byte| byte * u8::from((turn + skew) % 4 > 0)));
                }
            });
            expected.push(255);
            assert!(buffer == expected, "{level:?} at {skew}");
        }
    }
}
