//! Runs a long factorisation or FFT in a child process, because faer and rustfft cannot be interrupted.
//!
//! The child is this program, so its results have the same bits. The thread that starts it holds a slot of the pool
//! on its behalf: the child is suspended while other requests have their turn, and killed when its own is cancelled.
//! Data goes through a socket, so no file, capability or shared memory is needed.

mod child;
mod protocol;

use std::io::{self, ErrorKind, Read, Write};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrayd_memory::Memory;
use arrayd_tensor::{Cancel, Code, Error, Layout, Result, bail, error};
use bytemuck::{bytes_of, bytes_of_mut};
use rustix::process::{Pid, Signal, kill_process};

pub(crate) use self::protocol::Job;
use self::protocol::{ARGUMENT, READY, SUCCESS, Status};
use crate::blocks::BATCH_BYTES;
use crate::pool;
use crate::worker::{Input, Worker};

/// Whether this program calls [`serve_routines_if_asked`], and so can be its own child.
static CAN_BE_CHILD: AtomicBool = AtomicBool::new(false);

/// If this process was started to run a routine for a server, does so and returns the status to exit with.
///
/// `main` calls this before it reads its arguments. A program that does not runs every routine in its own process.
pub fn serve_routines_if_asked() -> Option<ExitCode> {
    CAN_BE_CHILD.store(true, Relaxed);
    let is_asked = std::env::args_os().nth(1).is_some_and(|first| first == ARGUMENT);
    is_asked.then(|| child::serve().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

/// The most bytes that [`try_run`] takes at once: the child's, and a block of a strided input on its way there.
pub(crate) fn workspace(job: Job) -> usize {
    child::bytes(job).saturating_add(Memory::footprint(BATCH_BYTES))
}

/// Runs `job` for each index of the leading `batch` axes of the `inputs`, and writes the results to `out`.
///
/// Returns false, having done nothing, if this program cannot have children, as in a sandbox that forbids them.
pub(crate) fn try_run(
    worker: Worker<'_>,
    job: Job,
    inputs: &[Input<'_>],
    batch: usize,
    out: &mut [u8],
) -> Result<bool> {
    if !CAN_BE_CHILD.load(Relaxed) {
        return Ok(false);
    }
    // Declared first, so that it is given back only after the child has ended.
    let _charge = worker.scratch.memory.charge(child::bytes(job))?;
    let mut process = match Subprocess::spawn(worker.cancel) {
        Ok(process) => process,
        Err(cause) if is_permanent(&cause) => return Ok(false),
        Err(cause) => bail!(Unavailable, "cannot start a process for a long routine: {cause}"),
    };
    process.begin(job)?;
    let count: usize = inputs[0].layout.shape[..batch].iter().product();
    for (index, out) in out.chunks_exact_mut(out.len() / count).enumerate() {
        for &input in inputs {
            let offset = input.layout.select(0..batch).place(index);
            let layout = Layout { offset, ..input.layout.select(batch..input.layout.shape.len()) };
            let item = Input { layout: &layout, ..input };
            if layout.is_dense() {
                process.send(&worker.dense(item)?)?;
                continue;
            }
            // The child waits for these bytes, so it does not run while a checkpoint here waits for a slot.
            worker.for_each_block(item, 0, BATCH_BYTES, &mut |block| process.send(&worker.dense(block)?))?;
        }
        process.receive_results(out)?;
    }
    Ok(true)
}

/// Whether no later attempt to start a child will succeed either, unlike when processes or memory are short.
fn is_permanent(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::PermissionDenied | ErrorKind::NotFound | ErrorKind::Unsupported)
}

/// A running child. Dropping it kills the child, and waits until the system has taken its memory back.
struct Subprocess<'a> {
    child: Child,
    socket: UnixStream,
    cancel: &'a Cancel,
    /// Until then it may not be suspended, since it would outlive a server that is killed.
    is_ready: bool,
}

impl<'a> Subprocess<'a> {
    fn spawn(cancel: &'a Cancel) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(pool::TURN))?;
        socket.set_write_timeout(Some(pool::TURN))?;
        // On Linux this is the running program even after an upgrade has replaced its file.
        let program =
            if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
        let child = Command::new(program)
            .arg0("arrayd")
            .arg(ARGUMENT)
            // A child's heap is a few large blocks. The page faults that this saves pay for sending the data.
            .env("MIMALLOC_ALLOW_THP", "1")
            // Ctrl-C in a terminal goes to the server's group, and the server lets running requests finish.
            .process_group(0)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { child, socket, cancel, is_ready: false })
    }

    fn begin(&mut self, job: Job) -> Result<()> {
        self.receive(&mut [0; READY.len()])?;
        self.is_ready = true;
        self.send(bytes_of(&job.encode()))
    }

    fn receive_results(&mut self, out: &mut [u8]) -> Result<()> {
        let mut status = Status::default();
        self.receive(bytes_of_mut(&mut status))?;
        if status == SUCCESS {
            return self.receive(out);
        }
        let [code, message_len] = status;
        let mut message = vec![0; message_len];
        self.receive(&mut message)?;
        Err(Error::new(Code::ALL[code], String::from_utf8_lossy(&message)))
    }

    fn send(&mut self, bytes: &[u8]) -> Result<()> {
        self.transfer(bytes.len(), |socket, part| socket.write(&bytes[part]))
    }

    fn receive(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.transfer(bytes.len(), |socket, part| socket.read(&mut bytes[part]))
    }

    /// Moves `len` bytes by calls of `step`, with a checkpoint before each. A call waits for at most a turn.
    fn transfer(
        &mut self,
        len: usize,
        mut step: impl FnMut(&mut UnixStream, Range<usize>) -> io::Result<usize>,
    ) -> Result<()> {
        let mut done = 0;
        while done < len {
            self.checkpoint()?;
            match step(&mut self.socket, done..len.min(done + BATCH_BYTES)).map_err(|cause| cause.kind()) {
                Ok(moved @ 1..) => done += moved,
                Err(ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted) => {}
                Ok(0) | Err(_) => return Err(self.why_ended()),
            }
        }
        Ok(())
    }

    /// A checkpoint, during which the child is suspended if this thread has to queue for a slot.
    fn checkpoint(&self) -> Result<()> {
        if !self.is_ready || !pool::turn_is_over() {
            return self.cancel.check();
        }
        // The child has not been waited for, so its id is still its own. If it has died, the socket says so.
        let pid = Pid::from_child(&self.child);
        _ = kill_process(pid, Signal::STOP);
        pool::checkpoint(self.cancel)?;
        _ = kill_process(pid, Signal::CONT);
        Ok(())
    }

    /// The error for a child that has hung up.
    fn why_ended(&mut self) -> Error {
        match self.end() {
            Ok(status) if status.signal() == Some(Signal::KILL.as_raw()) => {
                error!(
                    Unavailable,
                    "the process that ran a long routine was killed, perhaps for lack of memory"
                )
            }
            Ok(status) => error!(Internal, "the process that ran a long routine ended early ({status})"),
            Err(cause) => error!(Internal, "the process that ran a long routine was lost: {cause}"),
        }
    }

    fn end(&mut self) -> io::Result<ExitStatus> {
        self.child.kill()?;
        self.child.wait()
    }
}

impl Drop for Subprocess<'_> {
    fn drop(&mut self) {
        _ = self.end();
    }
}
