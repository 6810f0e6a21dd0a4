//! Calls the catalogue's ops with a program's values, and gives their results NumPy's aliasing.

mod attributes;
mod function;
mod lowering;
mod objects;
mod options;
mod subscripts;
mod views;

pub(crate) use self::function::{Function, Results};
use crate::namespaces::Native;

pub(crate) const NATIVES: &[&[Native]] = &[attributes::NATIVES];
