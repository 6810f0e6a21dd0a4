//! Runs requests: lowers their programs, commits their saves, and streams their results.

mod admission;
mod engine;
mod host;
mod placement;
mod plan;
mod program;
mod reply;
mod run;
mod saver;
mod write_behind;

pub use admission::Reservation;
pub use arrayd_graph::Entry as PlannedStage;
pub use arrayd_ops::{Op, Param, catalogue, find_op};
pub use engine::{Config, Engine};
pub use plan::{Plan, PlannedOutput};
pub use reply::{Chunk, Output, Reply};
pub use run::{Accept, Terms};
