//! The one request type that every front end builds and the engine runs.

mod conversion;
mod declared;
mod definition;
mod json;
mod long_list;
mod nearest;
mod numbers;
mod request;

pub use declared::DeclaredInput;
pub use definition::{Definition, MAX_DEFINITION};
pub use json::arguments_from_json;
pub use nearest::{did_you_mean, hint_or_choices};
pub use numbers::{Item, LONG_LIST, NumberList, Packer, Survey};
pub use request::{
    ATTRIBUTE_KEYWORDS, Arg, Device, MAX_ARG_DEPTH, MAX_STEPS, MAX_TEXT, MAX_VALUES, Program, Request, Step,
};
