//! The log. One thread writes it, so that a slow standard error never holds up a request.

mod capture;

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, Write};
use std::panic::PanicHookInfo;
use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

use clap::ValueEnum;
use parking_lot::{Condvar, Mutex};
use prometheus_client::metrics::counter::Counter;
use tracing::Level;
use tracing_subscriber::fmt::writer::MakeWriterExt;

/// With this many bytes waiting, further lines are dropped. Warnings and errors have twice the room.
const BACKLOG: usize = 1 << 20;

/// Lines gather this long between writes, so that a busy server does not wake the thread for each.
const GATHER: Duration = Duration::from_millis(5);

/// The longest wait for the log to be written.
const FLUSH: Duration = Duration::from_millis(500);

static QUEUE: LazyLock<Queue> = LazyLock::new(Queue::default);

/// How lines are written.
#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum LogFormat {
    /// For people
    Text,
    /// One object to a line
    Json,
}

#[derive(Default)]
struct Queue {
    lines: Mutex<Lines>,
    filled: Condvar,
    written: Condvar,
    dropped: Counter,
}

#[derive(Default)]
struct Lines {
    waiting: Vec<u8>,
    /// The length of `waiting`, plus that of the lines that are being written.
    unwritten: usize,
}

/// Sends events and panics to standard error.
pub fn start(format: LogFormat) {
    match matches!(format, LogFormat::Json).then(capture::start) {
        Some(Ok(original)) => thread::spawn(move || write_lines(original)),
        _ => thread::spawn(|| write_lines(io::stderr())),
    };
    let urgent = (|| Appender { room: 2 * BACKLOG }).with_max_level(Level::WARN);
    let log = tracing_subscriber::fmt()
        .with_writer(urgent.or_else(|| Appender { room: BACKLOG }))
        .with_target(false);
    match format {
        LogFormat::Text => log.init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
    std::panic::set_hook(Box::new(report_panic));
}

/// Waits a moment for what has been logged to be written.
pub fn flush() {
    QUEUE.written.wait_while_for(&mut QUEUE.lines.lock(), |lines| lines.unwritten > 0, FLUSH);
}

/// The count of lines for which there was no room.
pub fn dropped() -> Counter {
    QUEUE.dropped.clone()
}

fn report_panic(panic: &PanicHookInfo<'_>) {
    let backtrace = Some(Backtrace::capture()).filter(|trace| trace.status() == BacktraceStatus::Captured);
    tracing::error!(
        thread = thread::current().name(),
        at = panic.location().map(ToString::to_string),
        detail = panic.payload_as_str(),
        backtrace = backtrace.map(|trace| trace.to_string()),
        "a thread panicked"
    );
    // The process may be about to end.
    flush();
}

fn write_lines(mut out: impl Write) {
    let mut batch = Vec::new();
    loop {
        let mut lines = QUEUE.lines.lock();
        QUEUE.filled.wait_while(&mut lines, |lines| lines.waiting.is_empty());
        std::mem::swap(&mut batch, &mut lines.waiting);
        drop(lines);
        // There is nowhere to report that the log cannot be written.
        out.write_all(&batch).unwrap_or_default();
        QUEUE.lines.lock().unwritten -= batch.len();
        QUEUE.written.notify_all();
        batch.clear();
        thread::sleep(GATHER);
    }
}

/// Takes each line in one write, and queues it whole or not at all.
struct Appender {
    room: usize,
}

impl Write for Appender {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut lines = QUEUE.lines.lock();
        if lines.unwritten < self.room {
            lines.waiting.extend_from_slice(line);
            lines.unwritten += line.len();
            QUEUE.filled.notify_one();
        } else {
            QUEUE.dropped.inc();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
