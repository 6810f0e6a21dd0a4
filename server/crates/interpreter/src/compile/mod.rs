//! Compiles a syntax tree to instructions.

mod expression;
mod last_uses;
mod scopes;
mod statement;
mod variables;

use std::sync::Arc;

use arrayd_expr::syntax::{Action, Block, Definition, Expr, Form, Statement, Suffix};
use arrayd_request::Arg;
use arrayd_tensor::{Cancel, Error, Position, Result, error};
use foldhash::{HashMap, HashSet};

use self::scopes::Scope;
use self::variables::Variables;
use crate::code::{Ending, Function, Instruction, Module, Name, Parameter, Place, RESULT, Site};

/// The name of the previous statement's value.
const PREVIOUS: &str = "__last__";

/// The most bytes of a name that errors show.
const MAX_LABEL: usize = 128;

/// The module of `text`, whose names in `outputs` are read once it has run.
pub(crate) fn module<'a>(
    text: &'a str,
    inputs: &[&'a str],
    outputs: &[String],
    cancel: &Cancel,
) -> Result<Module> {
    let tree = arrayd_expr::parse(text, cancel)?;
    let keeps_previous = text.contains(PREVIOUS);
    let (module, variables) =
        Compiler::new(HashSet::default(), cancel).top_level(&tree, inputs, outputs, keeps_previous)?;
    // What a gradient is taken with respect to must be marked where it is assigned, which comes first.
    match variables.names() {
        names if names.is_empty() => Ok(module),
        names => Ok(Compiler::new(names, cancel).top_level(&tree, inputs, outputs, keeps_previous)?.0),
    }
}

/// The module of `text`, all of whose functions may be called once it has run.
pub(crate) fn library(text: &str) -> Result<Module> {
    let tree = arrayd_expr::parse(text, &Cancel::default())?;
    let name = |statement: &Statement<'_>| {
        if let Action::Def { name, .. } = statement.action { Some(name.to_owned()) } else { None }
    };
    module(text, &[], &tree.iter().filter_map(name).collect::<Vec<_>>(), &Cancel::default())
}

struct Compiler<'a> {
    /// The top level, and the functions within it that are being compiled.
    scopes: Vec<Scope<'a>>,
    /// Its locals are the names that the top level assigns.
    assigned: Scope<'a>,
    finished: Vec<Arc<Function>>,
    globals: HashMap<&'a str, u32>,
    /// The globals that some function uses.
    shared: HashSet<u32>,
    /// The names that are marked as variables of gradients, and what is learnt about which should be.
    marked: HashSet<&'a str>,
    variables: Variables<'a>,
    imports_numpy: bool,
    cancel: &'a Cancel,
}

fn invalid(position: Position, message: impl std::fmt::Display) -> Error {
    error!(InvalidArgument, "{message}").at(position)
}

/// Tables are no longer than the text.
fn index(len: usize) -> u32 {
    len as u32
}

impl<'a> Compiler<'a> {
    fn new(marked: HashSet<&'a str>, cancel: &'a Cancel) -> Self {
        Self {
            scopes: vec![Scope::default()],
            assigned: Scope::default(),
            finished: Vec::new(),
            globals: [("", RESULT)].into_iter().collect(),
            shared: HashSet::default(),
            marked,
            variables: Variables::default(),
            imports_numpy: false,
            cancel,
        }
    }

    fn top_level(
        mut self,
        tree: &Block<'a>,
        inputs: &[&'a str],
        outputs: &[String],
        keeps_previous: bool,
    ) -> Result<(Module, Variables<'a>)> {
        self.assigned = Scope::of_function(&[], tree);
        let inputs = inputs.iter().map(|name| self.global(name)).collect();
        let mut statements = Vec::with_capacity(tree.len());
        for (number, statement) in tree.iter().enumerate() {
            statements.push(self.here() as usize);
            let is_last = number + 1 == tree.len();
            if is_last || keeps_previous {
                self.statement_with_value(statement)?;
                let place = if is_last { Place::Global(RESULT) } else { self.place(PREVIOUS) };
                self.emit(Instruction::Store(place), statement.position);
            } else {
                self.statement(statement)?;
            }
        }
        let end = tree.last().map_or(Position { line: 1, column: 1 }, |last| last.position);
        let mut function = self.end_function(end).function;
        let wanted = outputs.iter().filter_map(|output| self.globals.get(output.split('.').next()?));
        self.shared.extend(wanted.chain([&RESULT]));
        let is_private = |place| {
            if let Place::Global(slot) = place {
                (!self.shared.contains(&slot)).then_some(slot)
            } else {
                None
            }
        };
        last_uses::mark(&mut function.code, self.globals.len(), is_private);
        self.finish(function);

        let mut globals = vec![Name::default(); self.globals.len()];
        self.globals.iter().for_each(|(&name, &slot)| globals[slot as usize] = name.into());
        let module = Module {
            functions: self.finished,
            globals,
            inputs,
            variables: self.marked.iter().filter_map(|name| self.globals.get(name).copied()).collect(),
            statements,
            ending: tree.last().map_or(Ending::Other, ending),
            imports_numpy: self.imports_numpy,
            has_scalar_inputs: false,
        };
        Ok((module, self.variables))
    }

    /// Pushes the function that a `def` or a `lambda` defines.
    fn definition(&mut self, name: &str, definition: &Definition<'a>, position: Position) -> Result<()> {
        let Definition { parameters, body } = definition;
        for default in parameters.iter().filter_map(|parameter| parameter.default.as_ref()) {
            self.expression(default)?;
        }
        self.scopes.push(Scope::of_function(parameters, body));
        for parameter in parameters {
            self.mark_again(parameter.name, position);
        }
        self.block(body)?;
        let Scope { mut function, captured, .. } = self.end_function(position);
        let is_private = |place| {
            if let Place::Local(slot) = place { (!captured.contains(&slot)).then_some(slot) } else { None }
        };
        last_uses::mark(&mut function.code, function.locals.len(), is_private);
        function.name = name[..name.floor_char_boundary(MAX_LABEL)].into();
        function.parameters = parameters
            .iter()
            .map(|each| Parameter { passing: each.passing, has_default: each.default.is_some() })
            .collect();

        let child = self.finish(function);
        let children = &mut self.scope().function.children;
        children.push(child);
        let number = index(children.len() - 1);
        self.emit(Instruction::Function(number), position);
        Ok(())
    }

    fn end_function(&mut self, position: Position) -> Scope<'a> {
        self.constant(Arg::None, position);
        self.emit(Instruction::Return, position);
        self.scopes.pop().expect("a function is being compiled")
    }

    fn finish(&mut self, mut function: Function) -> Arc<Function> {
        function.first_step = self.finished.last().map_or(0, |last| last.first_step + last.code.len());
        self.finished.push_mut(function.into()).clone()
    }

    fn scope(&mut self) -> &mut Scope<'a> {
        self.scopes.last_mut().expect("a function is being compiled")
    }

    /// The index of the next instruction.
    fn here(&mut self) -> u32 {
        index(self.scope().function.code.len())
    }

    /// Adds an instruction, and gives its index.
    fn emit(&mut self, instruction: Instruction, position: Position) -> u32 {
        self.emit_site(instruction, None, position)
    }

    /// The same for one whose errors name the op `op`.
    fn emit_op(&mut self, instruction: Instruction, op: &str, position: Position) -> u32 {
        let op = self.name(&op[..op.floor_char_boundary(MAX_LABEL)]);
        self.emit_site(instruction, Some(op), position)
    }

    fn emit_site(&mut self, instruction: Instruction, op: Option<u32>, position: Position) -> u32 {
        let (at, Scope { function, statement, .. }) = (self.here(), self.scope());
        function.code.push(instruction);
        function.sites.push(Site { position, statement: *statement, op });
        at
    }

    /// Makes the jump at index `from` go to the next instruction.
    fn land(&mut self, from: u32) {
        let here = self.here();
        self.scope().function.code[from as usize].target().into_iter().for_each(|target| *target = here);
    }

    fn constant(&mut self, value: Arg, position: Position) {
        let constants = &mut self.scope().function.constants;
        constants.push(value);
        let number = index(constants.len() - 1);
        self.emit(Instruction::Constant(number), position);
    }

    /// The index of `name` among the function's names.
    fn name(&mut self, name: &str) -> u32 {
        let Scope { function, names, .. } = self.scope();
        names.get(name).copied().unwrap_or_else(|| {
            let number = index(function.names.len());
            names.insert(function.names.push_mut(name.into()).clone(), number);
            number
        })
    }
}

fn ending(last: &Statement<'_>) -> Ending {
    match &last.action {
        Action::Expression(expr) if matches!(called(expr), Some("save" | "print")) => Ending::Other,
        Action::Expression(_) => Ending::Expression,
        Action::Assignment { .. } | Action::Update { .. } => Ending::Assignment,
        _ => Ending::Other,
    }
}

/// The last name of the function, if `expr` is a call of a name or an attribute.
fn called<'a>(expr: &Expr<'a>) -> Option<&'a str> {
    match &expr.form {
        Form::Chain(base, suffixes) => match (&base.form, &suffixes[..]) {
            (Form::Name(name), [Suffix::Call(..)])
            | (_, [.., Suffix::Attribute(name, _), Suffix::Call(..)]) => Some(name),
            _ => None,
        },
        _ => None,
    }
}
