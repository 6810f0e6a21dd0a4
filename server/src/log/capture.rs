//! Turns what C libraries and GPU drivers print into events, so that a JSON log holds nothing but JSON.

use std::fs::File;
use std::io::{self, BufRead, BufReader, PipeReader, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::thread;

/// A longer line becomes several events.
const LONGEST_LINE: u64 = 4096;

/// Redirects standard output and standard error into the log. Returns the original standard error.
#[allow(unsafe_code)]
pub(super) fn start() -> io::Result<File> {
    let original = io::stderr().as_fd().try_clone_to_owned()?;
    let (reader, writer) = io::pipe()?;
    thread::spawn(move || forward(reader));
    for descriptor in [libc::STDOUT_FILENO, libc::STDERR_FILENO] {
        // SAFETY: both descriptors are open, and the standard one stays open.
        if unsafe { libc::dup2(writer.as_raw_fd(), descriptor) } < 0 {
            return Err(io::Error::last_os_error());
        }
    }
    // SAFETY: the handler calls only functions that are async-signal-safe.
    unsafe { libc::signal(libc::SIGABRT, delay_abort as *const () as libc::sighandler_t) };
    Ok(original.into())
}

fn forward(pipe: PipeReader) {
    let (mut pipe, mut line) = (BufReader::new(pipe), Vec::new());
    while pipe.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).is_ok_and(|len| len > 0) {
        if !line.trim_ascii().is_empty() {
            tracing::warn!(source = "library", "{}", String::from_utf8_lossy(line.trim_ascii_end()));
        }
        line.clear();
    }
}

/// Whatever aborts the process has just printed why. This gives the other threads time to log that.
#[allow(unsafe_code)]
extern "C" fn delay_abort(signal: libc::c_int) {
    const MILLISECONDS: libc::c_int = 200;
    // SAFETY: `poll` reads no descriptors when their count is 0, and the other two take no pointers.
    unsafe {
        libc::poll(std::ptr::null_mut(), 0, MILLISECONDS);
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
