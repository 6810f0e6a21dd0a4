//! Makes the adapter at hand behave like others, so that tests can reach every path on any machine.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrayd_tensor::{Result, bail};

/// What goes wrong with a submission.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fault {
    /// The device is lost, and says so.
    Lost,
    /// Its commands do not run, and nothing says so.
    Dropped,
}

#[derive(Debug, Default)]
pub(crate) struct Simulation {
    /// A lower limit on the bytes of one binding.
    pub binding: Option<usize>,
    pub lacks_float64: bool,
    /// Whether placement takes the adapter for a fast card.
    pub hardware: bool,
    /// Whether no kernel runs, so that results show what their new buffers held.
    pub skips_kernels: bool,
    drop_at: Option<usize>,
    lose_at: Option<usize>,
    lose_from: Option<usize>,
    lose_every: Option<usize>,
    submissions: AtomicUsize,
}

impl Simulation {
    /// Reads a list such as `binding=65536,no-float64`.
    pub fn parse(text: &str) -> Result<Self> {
        let mut simulation = Self::default();
        for item in text.split(',').filter(|item| !item.is_empty()) {
            let (name, number) = item.split_once('=').unwrap_or((item, ""));
            match (name, number.parse::<usize>().ok()) {
                ("binding", Some(bytes @ 4096..)) if bytes.is_power_of_two() => {
                    simulation.binding = Some(bytes)
                }
                ("no-float64", None) => simulation.lacks_float64 = true,
                ("hardware", None) => simulation.hardware = true,
                ("no-kernels", None) => simulation.skips_kernels = true,
                ("drop-at", at @ Some(_)) => simulation.drop_at = at,
                ("lose-from", from @ Some(_)) => simulation.lose_from = from,
                ("lose-at", at @ Some(_)) => simulation.lose_at = at,
                ("lose-every", every @ Some(1..)) => simulation.lose_every = every,
                _ => bail!(InvalidArgument, "cannot simulate {item:?}"),
            }
        }
        Ok(simulation)
    }

    /// Counts a submission, and says what is to go wrong with it.
    pub fn next_fault(&self) -> Option<Fault> {
        let number = self.submissions.fetch_add(1, Relaxed) + 1;
        let is_lost = self.lose_at == Some(number)
            || self.lose_from.is_some_and(|from| number >= from)
            || self.lose_every.is_some_and(|every| number.is_multiple_of(every));
        if is_lost { Some(Fault::Lost) } else { (self.drop_at == Some(number)).then_some(Fault::Dropped) }
    }
}
