//! Lowers the syntax tree to steps. An expression becomes an argument: a literal, or a reference
//! to the step that computes it.

mod call;
mod expression;
mod names;
mod statement;

use std::collections::BTreeSet;

use arrayd_request::{Arg, MAX_ARG_DEPTH, MAX_STEPS, Origin, Step};
use arrayd_tensor::{Cancel, Position, Result, error};

use crate::parser::Parser;

/// The name of a last statement that assigns nothing.
const RESULT: &str = "result";

/// The name of the previous statement's value.
const PREVIOUS: &str = "__last__";

const STEPS_PER_CHECK: usize = 1024;

/// The steps of a program, which may use the names in `inputs`. Only one statement's tree is held
/// at a time.
pub fn program<'a>(text: &'a str, inputs: &[&'a str], cancel: &'a Cancel) -> Result<Vec<Step>> {
    let mut parser = Parser::new(text, cancel)?;
    // Binding every statement's value to `__last__` takes extra steps, so it is done only for a program that
    // mentions that name.
    let earlier = text.contains(PREVIOUS).then_some(PREVIOUS);
    let variables = inputs.iter().copied().collect();
    let mut lowering =
        Lowering { steps: Vec::new(), variables, has_inputs: !inputs.is_empty(), statement: "", cancel };
    loop {
        let statement = parser.next_statement()?;
        lowering.statement(statement, if parser.is_done() { Some(RESULT) } else { earlier })?;
        if parser.is_done() {
            return Ok(lowering.steps);
        }
    }
}

struct Lowering<'a> {
    steps: Vec<Step>,
    /// The inputs, and the names assigned so far. Ordered, so that suggestions do not vary.
    variables: BTreeSet<&'a str>,
    has_inputs: bool,
    /// What errors call the statement that is being lowered.
    statement: &'a str,
    cancel: &'a Cancel,
}

impl Lowering<'_> {
    /// Adds a step without keywords, and gives a reference to it.
    fn emit(&mut self, op: &str, args: Vec<Arg>, position: Position) -> Result<Arg> {
        self.push(op, args, Vec::new(), position).map(Arg::Ref)
    }

    /// Adds a step, and gives its id.
    fn push(
        &mut self,
        op: &str,
        args: Vec<Arg>,
        kwargs: Vec<(String, Arg)>,
        position: Position,
    ) -> Result<String> {
        if self.steps.len() == MAX_STEPS {
            return Err(error!(TooLarge, "the program is past the limit of {MAX_STEPS} steps").at(position));
        }
        if self.steps.len().is_multiple_of(STEPS_PER_CHECK) {
            self.cancel.check()?;
        }
        let id = format!("%{}", self.steps.len() + 1);
        let origin = Some(Origin { statement: self.statement.to_owned(), position });
        self.steps.push(Step { id: id.clone(), op: op.to_owned(), args, kwargs, origin });
        Ok(id)
    }
}

/// Returns a list or a slice as it is, or refuses it if it nests deeper than an argument may.
pub fn within_depth(arg: Arg, position: Position) -> Result<Arg> {
    if depth(&arg) > MAX_ARG_DEPTH {
        return Err(error!(TooLarge, "lists nest past the limit of {MAX_ARG_DEPTH}").at(position));
    }
    Ok(arg)
}

fn depth(arg: &Arg) -> usize {
    let items = match arg {
        Arg::List(items) => &items[..],
        Arg::Slice(bounds) => &bounds[..],
        _ => return 0,
    };
    1 + items.iter().map(depth).max().unwrap_or(0)
}
