//! The primitives that every op lowers to, the builder that joins them into a graph, and the
//! planner that turns one region of one value into stages that a device can run.

mod accelerator;
mod builder;
mod function;
mod mask;
mod node;
mod plan;
mod primitive;
mod region;
mod routine;
mod view;

pub use accelerator::{Accelerator, Evaluator};
pub use builder::{Builder, Host, Save};
pub use function::Function;
pub use mask::{Mask, nth_set_bit};
pub use node::{Node, Origin, Value};
pub use plan::{
    Bits, Cache, Computed, Entry, Instruction, Kernel, Operand, Pin, PinPolicy, Place, Plan, Slot, Stage,
    describe,
};
pub use primitive::{Primitive, Reducer, Window};
pub use region::{Region, Span};
pub use routine::{Factor, Fourier, Routine, Sort};
pub use view::Slice;
