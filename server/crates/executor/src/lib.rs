//! Runs a request's schedules, on the CPU or a GPU, and hands over their results.
//!
//! The executor fills and frees the buffers that the steps name, reads the chunks of an out-of-core step ahead of its
//! tasks, and asks the scheduler for the schedule of each part when that part's turn comes. All that it decides itself
//! is to halve a tile or a slab that proves larger than those which the scheduler sampled.

mod carries;
mod chunks;
mod delivery;
mod executor;
mod runner;
mod slabs;
mod slices;
mod usage;

pub use executor::{Admission, Executor, Recording};
pub use usage::Usage;
