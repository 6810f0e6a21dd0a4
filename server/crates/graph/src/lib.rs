//! The primitives that every op lowers to, the builder that joins them into a graph, and the
//! planner that turns one region of one value into stages that a device can run.

mod accelerator;
mod builder;
mod function;
mod grain;
mod mask;
mod node;
mod plan;
mod primitive;
mod region;
mod routine;
mod sweep;
mod view;

pub use accelerator::{Accelerator, Evaluator, Reader};
pub use builder::{Builder, Host, Save, ZarrOptions};
pub use function::Function;
pub use mask::{Mask, nth_set_bit};
pub use node::{Node, Origin, Value};
pub use plan::{
    Bits, ByProducts, Cache, Computed, Entry, Instruction, Kernel, Operand, Pin, PinPolicy, Place, Plan,
    Slot, Stage, describe,
};
pub use primitive::{Order, Primitive, Reducer, Window};
pub use region::{Region, Span};
pub use routine::{Factor, Fourier, Routine, Sort};
pub use sweep::{Goal, Move, Needs, Piece, Room, Slabs, Task, shared_goals, slab_of_chunks};
pub use view::Slice;
