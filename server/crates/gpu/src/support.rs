//! Says which nodes have a kernel on an adapter.

use arrayd_graph::{Function, Node, Primitive, Routine};
use arrayd_tensor::{DType, Result, bail};

use crate::kernels::combiner;
use crate::shader::LIBRARY;

/// Refuses a node that has no kernel, or none for this adapter.
pub(crate) fn check(node: &Node, has_float64: bool) -> Result<()> {
    let dtype = node.inputs().last().map_or(node.dtype(), |input| input.dtype());
    let (what, function) = match *node.primitive() {
        // These move or order bits, whatever those mean.
        Primitive::Source(_)
        | Primitive::Read { .. }
        | Primitive::Variable
        | Primitive::View(_)
        | Primitive::Merge { .. }
        | Primitive::Map(Function::Select)
        | Primitive::Concat { .. }
        | Primitive::Update(_)
        | Primitive::Band { .. }
        | Primitive::Gather { .. }
        | Primitive::Scatter { add: false, .. }
        | Primitive::Search { .. }
        | Primitive::Routine { routine: Routine::Sort(_), .. }
        | Primitive::Pack
        | Primitive::Omit { .. }
        | Primitive::Compress { .. }
        | Primitive::Nonzero { .. } => return Ok(()),
        Primitive::Routine { ref routine, .. } => {
            bail!(UnsupportedOnDevice, "the GPU has no {}", routine.name())
        }
        Primitive::Group(_) => bail!(UnsupportedOnDevice, "the GPU has no grouped reduction"),
        Primitive::Moving(_) => bail!(UnsupportedOnDevice, "the GPU has no moving window"),
        Primitive::Window(_) if dtype == DType::Float32 && node.size() > i32::MAX as usize => {
            bail!(UnsupportedOnDevice, "a window this long needs float64 arithmetic, which this GPU lacks")
        }
        Primitive::Iota { .. } => ("a range", Function::Multiply),
        Primitive::Window(_) => ("a window", Function::Multiply),
        Primitive::Map(function @ Function::Cast(_)) => ("a cast", function),
        Primitive::Map(function) => (function.name(), function),
        Primitive::Reduce { reducer, .. } => ("a reduction", combiner(reducer)),
        Primitive::Scan { reducer, .. } => ("a running total", combiner(reducer)),
        Primitive::Scatter { add: true, .. } => ("a sum by index", Function::Add),
        Primitive::MatMul => ("a matrix product", Function::Multiply),
    };
    match LIBRARY.reach(function, dtype) {
        None => bail!(UnsupportedOnDevice, "the GPU has no {what} of {dtype}"),
        Some(reach) if reach.float64 && !has_float64 => {
            bail!(UnsupportedOnDevice, "{what} of {dtype} needs float64 arithmetic, which this GPU lacks")
        }
        Some(_) => Ok(()),
    }
}
