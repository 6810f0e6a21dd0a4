//! Decides how a computation goes through more chunks than memory holds, reading each about once.
//!
//! Outputs are halved together until the chunks of a [`Task`] fit a window. Whether a cut is good is not derived from
//! the ops: both halves are planned, and their chunks are counted. So any program streams that can.

mod part;
mod partition;

pub use self::part::Part;
pub(crate) use self::partition::refusal;
pub use self::partition::{Decision, Room, Task};
