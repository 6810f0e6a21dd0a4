//! Runs plans on the worker pool.
//!
//! A region is cut into tiles that fit a core's cache, and each tile is planned and run by one
//! thread from its sources to its result. So intermediates never reach main memory, and kernels
//! need no threads of their own.

mod blocks;
mod buckets;
mod chunks;
mod cores;
mod cuts;
mod evaluator;
mod factorisation;
mod fourier;
mod functions;
mod fused;
mod linalg;
mod movement;
mod operand;
mod order;
mod pool;
mod reduce;
#[cfg(test)]
mod routine_tests;
mod scratch;
mod stages;
mod straight;
mod subprocess;
mod sweep;
mod tiles;

pub use arrayd_kernels::Level;
pub use evaluator::Evaluator;
pub use fourier::fourier_workspace;
pub use linalg::{factor_workspace, matmul_workspace};
pub use order::{search_workspace, sort_workspace};
pub use pool::Pool;
pub use subprocess::serve_routines_if_asked;
pub use tiles::SOLO;
