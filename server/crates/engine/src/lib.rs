//! Runs requests: lowers their programs, admits their schedules, commits their saves, and streams their results.

mod admission;
mod attempt;
mod compactor;
mod config;
mod engine;
mod placement;
mod plan;
mod program;
mod published;
mod replay;
mod reply;
mod run;
mod saver;
mod shared;
mod storage;
mod write_behind;
mod zarr_saver;

pub use admission::Reservation;
pub use arrayd_executor::Usage;
pub use arrayd_ops::{Op, Param, catalogue, find_op};
pub use arrayd_request::DeclaredInput;
pub use arrayd_schedule::Entry as PlannedStage;
pub use config::Config;
pub use engine::Engine;
pub use plan::{Plan, PlannedOutput, PlannedSchedule};
pub use published::{Arguments, DeclaredOutput, Published};
pub use reply::{Chunk, Output, Reply};
pub use run::{Accept, Terms};
