//! Runs a request's schedules, on the CPU or a GPU, and hands over their results.
//!
//! The executor decides nothing. It fills and frees the buffers that the steps name, reads the chunks of an out-of-core
//! step ahead of its tasks, and asks the scheduler for the schedule of each part when that part's turn comes.

mod carries;
mod chunks;
mod delivery;
mod executor;
mod runner;
mod slices;
mod usage;

pub use executor::{Admission, Executor};
pub use usage::Usage;
