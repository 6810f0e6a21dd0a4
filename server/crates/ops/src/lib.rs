//! The catalogue of ops, and their lowerings to primitives. NumPy's rules all live here.

mod argument;
mod catalogue;
mod checks;
mod contraction;
mod elementwise;
mod families;
mod formula;
mod last_uses;
mod limits;
mod lines;
mod literal;
mod object;
mod op;
mod operator;
mod promotion;
mod reduction;
mod scope;
mod selection;
mod shapes;
mod signature;
mod storage;
mod ufuncs;
mod variables;
mod views;
pub mod weak;

pub use catalogue::{catalogue, find_op};
pub use families::operate;
pub use object::{Object, Sequence};
pub use op::{Op, Yields};
pub use operator::Operator;
pub use promotion::with_weak;
pub use scope::{Scope, Stop, blame, check_steps, input_object, spread};
pub use selection::slice_of;
pub use signature::Param;
pub use storage::{Save, SaveOptions, Storage};
