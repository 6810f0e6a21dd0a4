//! The child's side: reads lines or matrices, and answers with their results.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use arrayd_graph::Factor;
use arrayd_memory::Memory;
use arrayd_routines::Alone;
use arrayd_routines::fourier::Transform;
use arrayd_tensor::{Error, Result, error};
use bytemuck::{bytes_of, bytes_of_mut};

use super::protocol::{EncodedJob, Job, READY, SUCCESS, status_of};
use crate::factorisation::Factorisation;

/// What a child takes for its stacks, its own copy of the program's data, and the huge pages that its
/// allocator has not filled.
const PROCESS_BYTES: usize = 16 << 20;

/// A bound on the memory of a child that runs `job`.
pub(super) fn bytes(job: Job) -> usize {
    let parts = match job {
        // The other factorisations leave room within `work_bytes` for the child's copy of the matrix.
        Job::Factor(each @ Factorisation { factor: Factor::Svd { .. } | Factor::Eig { .. }, .. }) => {
            [each.work_bytes(), each.matrix_bytes(), 0, 0]
        }
        Job::Factor(each) => [each.work_bytes(), 0, 0, 0],
        Job::Fourier(transform) => [
            transform.table_bytes(),
            transform.most_scratch_bytes(),
            if transform.real { transform.input_bytes() } else { 0 },
            transform.output_bytes(),
        ],
    };
    parts.into_iter().fold(PROCESS_BYTES, usize::saturating_add)
}

/// Serves the server until that hangs up or kills this process, or until the first error, which it is told of.
pub(super) fn serve() -> io::Result<()> {
    tie_to_server()?;
    let socket = &mut UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.write_all(&READY)?;
    let outcome = catch_unwind(AssertUnwindSafe(|| run(socket))).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        Err(error!(Internal, "a routine panicked: {}", message.unwrap_or("no message")))
    });
    let Err(error) = outcome else { return Ok(()) };
    socket.write_all(bytes_of(&status_of(&error)))?;
    socket.write_all(error.message().as_bytes())
}

fn run(socket: &mut UnixStream) -> Result<()> {
    let mut words = EncodedJob::default();
    receive(socket, bytes_of_mut(&mut words))?;
    // The server has charged its own budget for all that this process takes.
    let memory = Memory::unlimited();
    match Job::decode(words).ok_or_else(|| error!(Internal, "a child was sent an unknown job"))? {
        Job::Factor(each) => factorise(socket, &memory, each),
        Job::Fourier(each) => transform(socket, &memory, each),
    }
}

fn factorise(socket: &mut UnixStream, memory: &Memory, each: Factorisation) -> Result<()> {
    let mut matrix = memory.alloc(each.matrix_bytes())?;
    let mut out = memory.alloc(each.result_bytes)?;
    loop {
        receive(socket, &mut matrix)?;
        if each.factor == Factor::Solve {
            receive(socket, &mut out)?;
        }
        each.run(&matrix, &mut out, &Alone)?;
        answer(socket, &out)?;
    }
}

fn transform(socket: &mut UnixStream, memory: &Memory, each: Transform) -> Result<()> {
    let mut input = memory.alloc(if each.real { each.input_bytes() } else { 0 })?;
    let mut out = memory.alloc(each.output_bytes())?;
    // The first line arrives while the plan is made, which takes longer.
    let plan = thread::scope(|scope| {
        let first = scope.spawn(|| receive(socket, if each.real { &mut input } else { &mut out }));
        let plan = each.plan();
        first.join().expect("reading does not panic").map(|()| plan)
    })?;
    let mut scratch = memory.alloc(plan.scratch_bytes())?;
    loop {
        plan.run(&mut input, &mut out, &mut scratch)?;
        answer(socket, &out)?;
        receive(socket, if each.real { &mut input } else { &mut out })?;
    }
}

fn receive(socket: &mut UnixStream, bytes: &mut [u8]) -> Result<()> {
    socket.read_exact(bytes).map_err(hung_up)
}

fn answer(socket: &mut UnixStream, results: &[u8]) -> Result<()> {
    socket.write_all(bytes_of(&SUCCESS)).and_then(|()| socket.write_all(results)).map_err(hung_up)
}

fn hung_up(cause: io::Error) -> Error {
    error!(Internal, "a child lost its server: {cause}")
}

/// Makes this process end when the server does, and no sooner.
#[allow(unsafe_code)]
fn tie_to_server() -> io::Result<()> {
    // A service manager may send this to every process, while the server lets running requests finish.
    // SAFETY: ignoring a signal installs no handler.
    unsafe { libc::signal(libc::SIGTERM, libc::SIG_IGN) };
    // Linux sends this when the thread that started the child ends, and that thread waits for the child.
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    #[cfg(not(target_os = "linux"))]
    {
        let server = std::os::unix::process::parent_id();
        thread::Builder::new().spawn(move || {
            while std::os::unix::process::parent_id() == server {
                thread::sleep(std::time::Duration::from_millis(100));
            }
            std::process::exit(1)
        })?;
    }
    Ok(())
}
