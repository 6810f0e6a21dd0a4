//! Runs plans on the worker pool.
//!
//! A region is cut into tiles that fit a core's cache, and each tile is planned and run by one
//! thread from its sources to its result. So intermediates never reach main memory, and kernels
//! need no threads of their own.

mod buckets;
mod chunks;
mod cores;
mod cuts;
mod evaluator;
mod fourier;
mod functions;
#[expect(dead_code, reason = "the scheduler will ask for the scratch space")]
mod fused;
mod linalg;
mod movement;
mod operand;
mod order;
mod pool;
#[expect(dead_code, reason = "the scheduler will ask for the scratch space")]
mod reduce;
mod scratch;
mod stages;
mod straight;
mod sweep;
mod tiles;

pub use arrayd_kernels::Level;
pub use evaluator::Evaluator;
pub use pool::Pool;
pub use tiles::SOLO;
