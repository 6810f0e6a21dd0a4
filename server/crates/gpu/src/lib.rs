//! Runs plans on a GPU, through wgpu.
//!
//! Each stage becomes a compute shader, which is written for the stage's structure and takes its
//! shapes as parameters. Two things lift the device's limits: an array too large to bind is bound as
//! several banks, and a region too large for the device's memory is cut into tiles.

mod adapter;
mod device;
mod gpu;
mod kernels;
mod probe;
mod queue;
mod rates;
mod shader;
mod simulation;
mod stages;
mod support;

pub use gpu::Gpu;
pub use probe::answer_probe;
