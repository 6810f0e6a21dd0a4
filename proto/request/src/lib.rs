//! The one request type that every front end builds and the engine runs.

mod json;
mod nearest;
mod request;

pub use json::arguments_from_json;
pub use nearest::did_you_mean;
pub use request::{Arg, Device, MAX_ARG_DEPTH, MAX_STEPS, MAX_TEXT, Origin, Program, Request, Step};
