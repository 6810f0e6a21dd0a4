//! Runs the Python that numerical code is written in, with NumPy's mutable arrays.
//!
//! A program is compiled to instructions for a stack machine. Outside loops, its calls only add nodes to a graph, which
//! is scheduled as a whole. Within loops, arrays that fit in memory are computed at once and updated in place.
//!
//! A program reaches its own values and the catalogue of ops, and nothing else.

mod array;
mod code;
mod compile;
mod direct;
mod machine;
mod names;
mod namespaces;
mod numpy;
mod outputs;
mod python;
mod runtime;
mod value;

use arrayd_cpu::Pool;
use arrayd_graph::Builder;
use arrayd_memory::Memory;
use arrayd_ops::Storage;
use arrayd_request::Arg;
use arrayd_tensor::{Cancel, Error, Result};

use crate::code::{Instruction, Module};
use crate::machine::Machine;
pub use crate::names::ArrayNames;
pub use crate::outputs::Outputs;
use crate::runtime::Runtime;

/// A compiled program.
pub struct Program(Module);

/// What a program runs with, beside its graph.
pub struct Environment<'a> {
    /// The stored arrays.
    pub storage: &'a mut dyn Storage,
    /// The threads that its loops take turns on.
    pub pool: &'a Pool,
    /// The request's account.
    pub memory: &'a Memory,
    /// The request's token.
    pub cancel: &'a Cancel,
}

impl Program {
    /// Compiles `text`, which will be given these `inputs`, and of which the names in `outputs` will be asked for.
    pub fn compile(
        text: &str,
        inputs: &[(String, Arg)],
        outputs: &[String],
        cancel: &Cancel,
    ) -> Result<Self> {
        let inputs: Vec<&str> = inputs.iter().map(|(name, _)| name.as_str()).collect();
        compile::module(text, &inputs, outputs, cancel).map(Self)
    }

    /// It with each input that has no axes as one of NumPy's scalars, which `+=` replaces and a string can show.
    #[must_use]
    pub fn with_scalar_inputs(self) -> Self {
        Self(Module { has_scalar_inputs: true, ..self.0 })
    }

    /// Runs it, and gives the names in `outputs`, or else the value of its last statement.
    pub fn run<'a>(
        &'a self,
        g: &'a mut Builder<'_>,
        environment: Environment<'a>,
        inputs: &[(String, Arg)],
        outputs: Option<&[String]>,
    ) -> Result<Outputs> {
        let mut machine = Machine::new(Runtime::new(g, environment, self.0.imports_numpy)?, &self.0, inputs)?;
        let stop = machine.run()?;
        outputs::gather(&mut machine, &self.0, outputs, stop)
    }

    /// Checks its names without running it, and finds the arrays that it uses. `text`, `inputs` and `outputs` are those that
    /// it was compiled with. It is refused if it reads a name that nothing defines, or if its inputs could decide the name of
    /// an array.
    pub fn check_names<'a>(
        &'a self,
        g: &'a mut Builder<'_>,
        environment: Environment<'a>,
        text: &str,
        inputs: &[(String, Arg)],
        outputs: &[String],
    ) -> Result<ArrayNames> {
        let cancel = environment.cancel;
        let mut machine = Machine::new(Runtime::new(g, environment, self.0.imports_numpy)?, &self.0, inputs)?;
        names::check_defined(&machine, &self.0, outputs)?;
        if !text.contains("load") && !text.contains("save") {
            return Ok(ArrayNames::default());
        }
        let tree = arrayd_expr::parse(text, cancel)?;
        names::find_arrays(&mut machine, &tree, inputs.iter().map(|(name, _)| name.as_str()))
    }

    /// The program's own words, if `error` comes from one of its `raise` or `assert` statements.
    pub fn raised<'e>(&self, error: &'e Error) -> Option<&'e str> {
        let mut all = self.0.functions.iter().flat_map(|function| function.code.iter().zip(&function.sites));
        all.find(|(instruction, site)| {
            matches!(instruction, Instruction::Raise) && Some(site.position) == error.position()
        })?;
        // The test and the message of an `assert` can fail at its position too.
        let (words, _place) = error.message().rsplit_once(" (line ")?;
        (error.step().is_none() && python::is_exception(words)).then_some(words)
    }

    /// `error`, pointing at the place in the text that made the nodes of this [step](arrayd_graph::Node::step).
    pub fn blame(&self, step: usize, error: Error) -> Error {
        let function = self.0.functions.iter().rfind(|function| function.first_step <= step);
        match function.filter(|function| step - function.first_step < function.code.len()) {
            Some(function) => function.blame(step - function.first_step, error, &[]),
            None => error,
        }
    }
}
