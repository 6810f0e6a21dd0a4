//! The catalogue of ops, and their lowerings to primitives. NumPy's rules all live here.

mod argument;
mod catalogue;
mod families;
mod literal;
mod object;
mod promotion;
mod scope;
mod selection;
mod shapes;
mod signature;
mod variables;
mod weak;

pub use catalogue::{Op, catalogue, find_op};
pub use scope::{Scope, Stop, check_steps};
pub use signature::Param;
