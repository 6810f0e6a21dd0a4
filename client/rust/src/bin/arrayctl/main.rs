//! `arrayctl`, the command-line client: runs one command, and turns its end into an exit status.

mod backup;
mod cli;
mod commands;
mod input;
mod listing;
mod npz;
mod output;
mod print;
mod programs;
mod progress;
mod terminal;

use std::io;
use std::process::ExitCode;

use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::Cli;

fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(until_signalled(&cli));
        // A read of standard input cannot be interrupted, and must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(status) => status,
        // Whoever reads the output, such as `head`, has all that it wants.
        Err(error) if error.downcast_ref::<io::Error>().is_some_and(is_closed_pipe) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::note(terminal::report(&error, cli.command.program()));
            ExitCode::FAILURE
        }
    }
}

/// Runs the command. A signal drops it, which stops the server's work and removes unfinished files.
async fn until_signalled(cli: &Cli) -> anyhow::Result<ExitCode> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let killed_by = |kind: SignalKind| Ok(ExitCode::from(128 + kind.as_raw_value() as u8));
    tokio::select! {
        outcome = commands::run(cli) => outcome.map(|()| ExitCode::SUCCESS),
        _ = interrupt.recv() => killed_by(SignalKind::interrupt()),
        _ = terminate.recv() => killed_by(SignalKind::terminate()),
    }
}

fn is_closed_pipe(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::BrokenPipe
}
