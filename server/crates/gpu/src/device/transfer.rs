//! Moves bytes to and from the device in chunks, so that the host copies one while the device works.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::mpsc::{Receiver, channel};

use arrayd_tensor::{Cancel, Result, Tensor, error, poison};
use wgpu::{Buffer, BufferUsages};

use super::progress::NUMBER_BYTES;
use super::{Array, Batch, Device, Submission, lose, lost};

const CHUNK: usize = 4 << 20;

/// A read-back of up to this size takes a staging buffer of this size.
const SMALL_CHUNK: usize = 64 << 10;

/// A staging buffer has this much more at its end, for the number of the last completed submission.
const TRAILER: usize = wgpu::MAP_ALIGNMENT as usize;

/// The most idle staging buffers that are kept.
const IDLE_STAGING: usize = 8;

/// Copies move whole words.
const WORD: usize = wgpu::COPY_BUFFER_ALIGNMENT as usize;

/// A chunk on its way to the host.
struct ReadBack {
    staging: Buffer,
    /// The bytes of the array that are wanted.
    bytes: Range<usize>,
    submission: Submission,
    mapped: Receiver<bool>,
}

/// Splits the range `bytes` at multiples of the chunk size. A chunk is never larger than a bank, so no part
/// spans two banks.
fn chunks(array: &Array, bytes: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
    let chunk = CHUNK.min(array.bank());
    let starts = (bytes.start / chunk * chunk..bytes.end).step_by(chunk);
    starts.map(move |start| start.max(bytes.start)..bytes.end.min(start + chunk))
}

/// The buffer that holds the byte at `at`, and its offset there.
fn locate(array: &Array, at: usize) -> (&Buffer, u64) {
    (&array.buffers()[at / array.bank()], (at % array.bank()) as u64)
}

impl Batch {
    pub fn upload(&mut self, bytes: &[u8]) -> Result<Array> {
        let array = self.alloc(bytes.len())?;
        chunks(&array, 0..bytes.len()).try_for_each(|chunk| self.send(&array, chunk.start, &bytes[chunk]))?;
        Ok(array)
    }

    /// Fills `array` with the elements of any layout, which is slower.
    pub(super) fn upload_elements(&mut self, tensor: &Tensor, array: &Array) -> Result<()> {
        let (mut elements, mut bytes) = (tensor.elements(), Vec::new());
        chunks(array, 0..array.len()).try_for_each(|chunk| {
            bytes.clear();
            elements
                .by_ref()
                .take(chunk.len() / tensor.dtype().size())
                .for_each(|x| bytes.extend_from_slice(x));
            self.send(array, chunk.start, &bytes)
        })
    }

    fn send(&mut self, array: &Array, at: usize, bytes: &[u8]) -> Result<()> {
        let ((buffer, offset), (words, rest)) = (locate(array, at), bytes.as_chunks::<WORD>());
        let between_submissions = self.device.submitted.read();
        self.device.queue.write_buffer(buffer, offset, words.as_flattened());
        if !rest.is_empty() {
            let last: [u8; WORD] = std::array::from_fn(|index| rest.get(index).copied().unwrap_or(0));
            self.device.queue.write_buffer(buffer, offset + size_of_val(words) as u64, &last);
        }
        drop(between_submissions);
        self.uploaded += bytes.len().max(1);
        if self.uploaded >= CHUNK { self.submit() } else { Ok(()) }
    }

    /// Fills `out` with the bytes of `array` from `start`.
    pub fn download(&mut self, array: &Array, start: usize, out: &mut [u8]) -> Result<()> {
        self.submit()?;
        self.device.download(array, start, out, &self.cancel)
    }
}

impl Device {
    /// Fills a new array with the poison byte. Uploads run before the kernels of their submission,
    /// and no kernel that is still to be submitted uses this array's buffers.
    pub(super) fn poison(&self, array: &Array) -> Result<()> {
        let len = array.len().next_multiple_of(WORD);
        let bytes = vec![poison::BYTE; len.min(CHUNK)];
        for chunk in chunks(array, 0..len) {
            let (buffer, offset) = locate(array, chunk.start);
            self.queue.write_buffer(buffer, offset, &bytes[..chunk.len()]);
            // Submitting frees wgpu's staging memory. This submission gets no number, so requests number
            // theirs just as they do without poison.
            if len > SMALL_CHUNK {
                let submission_index = self.queue.submit(None);
                self.poll(wgpu::PollType::Wait { submission_index, timeout: Some(super::POLL_PERIOD) })?;
            }
        }
        Ok(())
    }

    pub(super) fn download(
        &self,
        array: &Array,
        start: usize,
        out: &mut [u8],
        cancel: &Cancel,
    ) -> Result<()> {
        let (mut chunks, mut pending) = (chunks(array, start..start + out.len()), VecDeque::new());
        loop {
            for bytes in chunks.by_ref().take(2 - pending.len()) {
                pending.push_back(self.start_read_back(array, bytes)?);
            }
            let Some(ReadBack { staging, bytes, submission, mapped }) = pending.pop_front() else {
                return Ok(());
            };
            cancel.check()?;
            self.wait(&submission, cancel)?;
            // Another thread's poll may be the one to report the mapping, a moment from now.
            let is_mapped = loop {
                match mapped.recv_timeout(super::POLL_PERIOD / 50) {
                    Ok(is_mapped) => break is_mapped,
                    Err(_) => self.poll(wgpu::PollType::Poll).and(cancel.check())?,
                }
            };
            let view = is_mapped.then(|| staging.get_mapped_range(..).ok()).flatten().ok_or_else(lost)?;
            out[bytes.start - start..bytes.end - start]
                .copy_from_slice(&view[bytes.start % WORD..][..bytes.len()]);
            let has_completed = view[view.len() - NUMBER_BYTES..] == submission.number.to_le_bytes();
            drop(view);
            staging.unmap();
            if !has_completed {
                lose(&self.lost, "its driver dropped some work without reporting an error");
            }
            self.check()?;
            let mut idle = self.staging.lock();
            if idle.len() == IDLE_STAGING {
                idle.remove(0);
            }
            idle.push(staging);
        }
    }

    fn start_read_back(&self, array: &Array, bytes: Range<usize>) -> Result<ReadBack> {
        let words = bytes.start / WORD * WORD..bytes.end.next_multiple_of(WORD);
        let size = TRAILER + if words.len() <= SMALL_CHUNK { SMALL_CHUNK } else { CHUNK };
        let idle = self.staging.lock().extract_if(.., |staging| staging.size() == size as u64).next();
        let staging = (idle.or_else(|| self.buffer(size, BufferUsages::MAP_READ | BufferUsages::COPY_DST)))
            .ok_or_else(|| error!(Unavailable, "the GPU's driver has no memory for a read-back"))?;

        let (mut encoder, (buffer, offset)) = (self.encoder_without_kernels(), locate(array, words.start));
        encoder.copy_buffer_to_buffer(buffer, offset, &staging, 0, words.len() as u64);
        self.progress.copy_to(&mut encoder, &staging, size - NUMBER_BYTES);
        let submission = self.submit(&[], encoder)?;
        let (sender, mapped) = channel();
        // The receiver is gone if the request was cancelled, which is no error.
        let report = move |result: Result<(), _>| sender.send(result.is_ok()).unwrap_or(());
        staging.map_async(wgpu::MapMode::Read, .., report);
        Ok(ReadBack { submission, staging, bytes, mapped })
    }
}
