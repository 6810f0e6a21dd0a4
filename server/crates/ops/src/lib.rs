//! The catalogue of ops, and their lowerings to primitives. NumPy's rules all live here.

mod argument;
mod catalogue;
mod checks;
mod contraction;
mod elementwise;
mod families;
mod formula;
mod limits;
mod lines;
mod literal;
mod object;
mod promotion;
mod reduction;
mod scope;
mod selection;
mod sequence;
mod shapes;
mod signature;
mod variables;
mod views;
mod weak;

pub use catalogue::{Op, Yields, catalogue, find_op};
pub use scope::{Scope, Stop, blame, check_steps};
pub use signature::Param;
