//! The intermediate representation: the primitives that every op lowers to, and the builder that joins them
//! into a graph and rewrites it as it goes.

mod builder;
mod chunk_grid;
mod function;
mod labels;
mod mask;
mod node;
mod primitive;
mod region;
mod routine;
mod statistics;
mod view;

pub use builder::{Builder, Groups, Handles, Host, Options};
pub use chunk_grid::Boundaries;
pub use function::Function;
pub use mask::{BLOCK_WORDS, Mask, nth_set_bit};
pub use node::{Node, Value};
pub use primitive::{Order, Origin, Primitive, Ranks, Reducer, Window};
pub use region::{Region, Span};
pub use routine::{Factor, Fourier, Routine, Sort};
pub use statistics::{Accumulator, Grouping, Moving, Statistic};
pub use view::{Axis, Slice, View};
