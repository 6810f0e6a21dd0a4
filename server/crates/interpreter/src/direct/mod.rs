//! Computes the commonest operations of a loop at once, on arrays in memory.
//!
//! Each function here gives `None` or `false`, and leaves its arguments as they were, for anything unusual or invalid.
//! The op then goes through the graph, so NumPy's rules and their messages stay in one place.

mod assignment;
mod formula;
mod indexing;
mod numbers;
mod products;
mod recipes;
mod reductions;

use arrayd_tensor::Result;

pub(crate) use self::formula::Formula;
pub(crate) use self::indexing::LastMask;
pub(crate) use self::numbers::{apply_to_numbers, on_numbers};
pub(crate) use self::recipes::{Callee, Recipes};
use crate::numpy::{Function, Results};
use crate::runtime::Runtime;
use crate::value::Val;

impl Runtime<'_, '_> {
    /// The result of an op with these positional arguments.
    pub fn call_directly(&mut self, function: &'static Function, args: &mut [Val]) -> Result<Option<Val>> {
        match (function.op.name, args) {
            ("dot" | "matmul", args) => self.product(args),
            ("astype", [x @ (Val::Array(_) | Val::Formula(_)), dtype]) if !matches!(&*x, Val::Array(x) if x.rank() == 0) =>
            {
                let Ok(dtype) = self.dtype_named(dtype) else { return Ok(None) };
                self.cast(x, dtype)
            }
            (_, args) if function.results == Results::Elementwise => {
                self.elementwise(Callee::Op(function), args)
            }
            _ => Ok(None),
        }
    }
}
