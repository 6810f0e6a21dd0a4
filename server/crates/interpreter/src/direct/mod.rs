//! Computes the commonest operations of a loop at once, on arrays in memory.
//!
//! Each function here gives `None` or `false`, and leaves its arguments as they were, for anything unusual or invalid.
//! The op then goes through the graph, so NumPy's rules and their messages stay in one place.

mod assignment;
mod elementwise;
mod formula;
mod indexing;
mod masks;
mod numbers;
mod products;
mod recipes;
mod reductions;

use std::rc::Rc;

use arrayd_tensor::Result;
use smallvec::SmallVec;

pub(crate) use self::formula::Formula;
pub(crate) use self::masks::Mask;
pub(crate) use self::numbers::{apply_to_numbers, on_numbers};
pub(crate) use self::recipes::{Callee, Recipes};
use crate::array::Array;
use crate::numpy::{Function, Results};
use crate::runtime::Runtime;
use crate::value::{OPEN, Val};

impl Runtime<'_, '_> {
    /// The result of an op with these positional arguments.
    pub fn call_directly(&mut self, function: &'static Function, args: &mut [Val]) -> Result<Option<Val>> {
        match (function.op.name, args) {
            ("dot" | "matmul", args) => self.product(args),
            ("flip", [Val::Array(x)]) if x.rank() > 0 && x.own_node().is_none() => self.flip(x).map(Some),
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

    /// The view of `x` with all its axes reversed.
    fn flip(&mut self, x: &Rc<Array>) -> Result<Val> {
        self.read(x, &SmallVec::<[Val; 2]>::from_elem(Val::Slice([OPEN, OPEN, -1]), x.rank()))
    }
}
