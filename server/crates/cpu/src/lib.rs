//! Runs plans on the CPU, and has the pool of threads that all requests share.
//!
//! One thread runs a tile from its sources to its result. So intermediates never reach main memory, and only the
//! kernels of long lines and large matrices need threads of their own.

mod accumulator;
mod blocks;
mod buckets;
mod cores;
mod device;
pub mod direct;
mod factorisation;
mod fourier;
mod functions;
mod fused;
mod linalg;
mod movement;
mod operand;
mod order;
mod pool;
mod program;
mod reduce;
#[cfg(test)]
mod routine_tests;
mod scratch;
mod stages;
mod statistics;
mod subprocess;
mod worker;

pub use arrayd_kernels::Level;
pub use device::Cpu;
pub use pool::{Membership, Pool};
pub use program::{Mode, Thread};
pub use scratch::Scratch;
pub use statistics::group_loop;
pub use subprocess::serve_routines_if_asked;
