//! Looks for an adapter in a child process, which is this program started with [`ARGUMENT`].
//!
//! Listing adapters loads every installed driver, and Mesa's bring in LLVM, which takes tens of MiB.
//! A server that will not use an adapter is spared that. The child's output also tells why a driver
//! did not load, and a driver that crashes as it loads takes only the child with it.

use std::process::{Command, Stdio};

use arrayd_tensor::{Result, bail};

use crate::adapter;

const ARGUMENT: &str = "--probe-gpu";

/// The starts of the child's answer, which tell it from whatever the drivers print.
const FOUND: &str = "arrayd found: ";
const NOT_FOUND: &str = "arrayd found none: ";

/// The most lines that are quoted from the loader and the drivers.
const MOST_LINES: usize = 6;

/// The best adapter.
pub(crate) struct Found {
    /// As from [`adapter::describe`].
    pub description: String,
    /// What the loader and the drivers complained of, which may be why there is no better one.
    pub complaints: Option<String>,
}

impl Found {
    pub fn is_software(&self) -> bool {
        self.description.ends_with("software)")
    }
}

/// If this process was started to look for an adapter, does so and returns true. `main` must call
/// this first, and then exit.
pub fn answer_probe() -> bool {
    let is_asked = std::env::args_os().nth(1).is_some_and(|first| first == ARGUMENT);
    if is_asked {
        match adapter::find() {
            Ok(adapter) => println!("\n{FOUND}{}", adapter::describe(&adapter)),
            Err(why) => println!("\n{NOT_FOUND}{why}"),
        }
    }
    is_asked
}

/// The best adapter, or why there is none.
pub(crate) fn probe() -> Result<Found> {
    let output = std::env::current_exe().and_then(|program| {
        Command::new(program).arg(ARGUMENT).env("VK_LOADER_DEBUG", "error").stdin(Stdio::null()).output()
    });
    let Ok(output) = output else {
        // A sandbox may forbid new processes, and still have a GPU.
        return adapter::find()
            .map(|adapter| Found { description: adapter::describe(&adapter), complaints: None });
    };
    let answer = String::from_utf8_lossy(&output.stdout);
    let after = |start: &str| answer.lines().find_map(|line| line.strip_prefix(start));
    let complaints = distinct_lines(&String::from_utf8_lossy(&output.stderr));
    if let Some(description) = after(FOUND) {
        return Ok(Found { description: description.to_owned(), complaints });
    }
    let crash = || format!("the search for an adapter crashed ({})", output.status);
    let why = after(NOT_FOUND).map_or_else(crash, str::to_owned);
    let said = complaints.map_or_else(String::new, |lines| format!("; the loader or a driver said: {lines}"));
    bail!(UnsupportedOnDevice, "{why}{said}")
}

/// The first few different lines of `text` on one line, if it has any.
fn distinct_lines(text: &str) -> Option<String> {
    let mut lines = Vec::new();
    for line in text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")) {
        if !line.is_empty() && lines.len() < MOST_LINES && !lines.contains(&line) {
            lines.push(line);
        }
    }
    (!lines.is_empty()).then(|| lines.join("; "))
}
