//! Compiled programs: instructions for a stack machine.

use std::sync::Arc;

use arrayd_expr::syntax::Passing;
use arrayd_ops::Operator;
use arrayd_request::Arg;
use arrayd_tensor::{Error, Position};

/// A name in a program.
pub(crate) type Name = Arc<str>;

/// The global that holds the value of the last statement. No program can spell it.
pub(crate) const RESULT: u32 = 0;

/// The functions and the globals of one text.
pub(crate) struct Module {
    /// All of them, in the order of their steps. The last is the top level.
    pub functions: Vec<Arc<Function>>,
    pub globals: Vec<Name>,
    /// The global of each of the request's inputs.
    pub inputs: Vec<u32>,
    /// The globals that are variables of gradients.
    pub variables: Vec<u32>,
    /// The first instruction of each statement of the top level.
    pub statements: Vec<usize>,
    pub ending: Ending,
    /// If it does, `sum`, `min` and a few other bare names are Python's and not NumPy's.
    pub imports_numpy: bool,
    /// Whether an input without axes is one of NumPy's scalars, and not an array.
    pub has_scalar_inputs: bool,
}

/// What the last statement of a program is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    Expression,
    Assignment,
    /// It has no value: a call of `save` or `print`, a loop, a definition and so on.
    Other,
}

impl Module {
    pub fn top_level(&self) -> &Arc<Function> {
        self.functions.last().expect("a module has a top level")
    }

    pub fn global(&self, name: &str) -> Option<usize> {
        self.globals.iter().position(|global| **global == *name)
    }
}

/// The code of a `def`, a `lambda` or the top level.
#[derive(Default)]
pub(crate) struct Function {
    pub name: Name,
    /// Their values are its first locals.
    pub parameters: Vec<Parameter>,
    pub locals: Vec<Name>,
    /// The variables of enclosing functions that it uses: each one's local in the function around it, and its own.
    pub captures: Vec<(u32, u32)>,
    pub code: Vec<Instruction>,
    /// One for each instruction.
    pub sites: Vec<Site>,
    /// The tables that instructions refer to by index.
    pub constants: Vec<Arg>,
    pub names: Vec<Name>,
    pub calls: Vec<CallShape>,
    pub children: Vec<Arc<Function>>,
    /// The step that the graph knows its first instruction by.
    pub first_step: usize,
}

pub(crate) struct Parameter {
    pub passing: Passing,
    pub has_default: bool,
}

/// Where an instruction came from.
#[derive(Clone, Copy)]
pub(crate) struct Site {
    pub position: Position,
    /// What errors call its statement, as an index of a name: the one that it assigns, or `result`.
    pub statement: u32,
    /// What they call its op, if it is one.
    pub op: Option<u32>,
}

/// The arguments of a call that has more than plain positional ones.
pub(crate) struct CallShape {
    /// For each positional argument, whether it has a star.
    pub starred: Vec<bool>,
    /// One without a name is `**options`.
    pub keywords: Vec<Option<Name>>,
}

/// Where a variable is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Local(u32),
    Global(u32),
}

/// Each takes its operands from the top of the stack, and pushes its result. Jumps give the index of an instruction.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Instruction {
    Constant(u32),
    Load(Place),
    /// A load after which the variable is never read, and which so empties it.
    Take(Place),
    Store(Place),
    Clear(Place),
    /// Makes the value on top a variable of gradients: anew, or only if it is not one yet.
    Differentiable {
        anew: bool,
    },
    Pop,
    /// Pushes this many values from the top again.
    Duplicate(u32),
    /// Moves the top value beneath this many others.
    Bury(u32),

    Unary(Operator),
    Binary(Operator),
    InPlace(Operator),
    Not,
    Is,
    In,

    Attribute(u32),
    /// Takes the value and then its owner.
    SetAttribute(u32),
    /// Takes the owner and this many keys. A single key may be a tuple.
    Item(u32),
    /// The same, after the value.
    SetItem(u32),
    DeleteItem,

    Slice,
    Tuple(u32),
    List(u32),
    /// An empty one.
    Dict,
    /// Joins this many values, each followed by its format.
    Format(u32),
    ToTuple,
    /// These add to the list or the dict that has this many values above it once they have taken theirs.
    Append(u32),
    Extend(u32),
    Insert(u32),
    /// Pushes this many items, the first on top. The one at `star` is a list of those that are over.
    Unpack {
        count: u32,
        star: Option<u32>,
    },

    Jump(u32),
    JumpUnless(u32),
    /// Jumps, and keeps the value, if its truth is this. Otherwise it pops it.
    ShortCircuit(bool, u32),
    BeginLoop,
    EndLoop,
    Iterate,
    /// Pushes the next item of the iterator on top, or else pops that and jumps.
    Next(u32),

    /// Replaces a value that cannot be called by the built-in function of this name, so that `diff = diff(x)` hides nothing.
    Callee(u32),
    /// Takes the function and this many arguments.
    Call(u32),
    /// The same with the [`CallShape`] at this index.
    CallWith(u32),
    /// Takes the defaults of the child at this index.
    Function(u32),
    Return,
    Raise,
    /// Pushes the module or the member with this dotted name.
    Import(u32),
    /// Checks the value of a `with`.
    Enter,
}

impl Instruction {
    /// Where it may jump to.
    pub fn target(&mut self) -> Option<&mut u32> {
        match self {
            Self::Jump(to) | Self::JumpUnless(to) | Self::ShortCircuit(_, to) | Self::Next(to) => Some(to),
            _ => None,
        }
    }
}

impl Function {
    /// What errors and plans call the statement of the instruction `at`.
    pub fn statement(&self, at: usize) -> &str {
        &self.names[self.sites[at].statement as usize]
    }

    /// `error`, pointing at the instruction `at` and at the lines of the `calls` that led there.
    pub fn blame(&self, at: usize, error: Error, calls: &[u32]) -> Error {
        let Site { position, op, .. } = self.sites[at];
        let error = match op {
            Some(op) => error.in_step(self.statement(at), &self.names[op as usize]),
            None => error,
        };
        error.called_from(position, calls)
    }
}
