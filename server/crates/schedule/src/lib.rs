//! The scheduler, which turns the values that a request wants into a [`Schedule`]: a list of steps that can be
//! printed, tested and run, with the peak memory that they take.
//!
//! It works in three layers.
//!
//! 1. A [`Plan`] is the fused stages that compute one region of one value. Slicing, streaming and tiling all come
//!    down to planning a smaller region.
//! 2. `select` chooses the stages to materialise: those that tiles would repeat, and those that are used again.
//! 3. `scheduler` gives each of those a step, with its tiles, and `lifetimes` frees each buffer after its last use.
//!
//! A region that is far too large for one step, such as a reply of 100 GB, is cut into parts. The schedule holds the
//! cut and the memory that a part takes, and each part is scheduled in the same way when its turn comes.

mod accelerator;
mod buffers;
mod by_products;
mod chunk_set;
pub mod cost;
mod cut;
mod describe;
mod device;
mod display;
mod frontier;
mod lifetimes;
mod look;
pub mod out_of_core;
mod plan;
mod planner;
mod scheduler;
mod select;
mod slabs;
mod step;
mod strips;
mod template;
mod uses;

pub use accelerator::{Accelerator, Queue};
pub use buffers::{BufferId, Buffers};
pub use by_products::by_products;
pub use chunk_set::ChunkSet;
pub use cut::Cut;
pub use describe::{Entry, describe};
pub use device::{Code, Context, Device, Program};
pub use look::Looks;
pub use plan::{Bits, Instruction, Kernel, Operand, Place, Plan, Slot, Stage};
pub use planner::{Planner, Recomputes};
pub use scheduler::{Root, Sink};
pub use step::{
    Action, Delivery, Job, Limits, Method, OutOfCore, Output, Reads, Schedule, Slab, Step, Target, Tiles,
};
pub use strips::Strips;
pub use template::Template;
