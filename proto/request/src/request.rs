//! A program, its inputs, and how to run it.

use std::str::FromStr;
use std::time::Duration;

use arrayd_tensor::{Error, Result, Scalar, Tensor, error};

use crate::{NumberList, hint_or_choices};

/// The keywords that take the text of a JSON object, for which a program may write the object itself.
pub const ATTRIBUTE_KEYWORDS: [&str; 2] = ["attrs", "group_attrs"];

/// The most steps in a program.
pub const MAX_STEPS: usize = 100_000;

/// The most bytes in a program's text.
pub const MAX_TEXT: usize = 1 << 20;

/// The most arguments, list items and names in a JSON request, apart from tensors and long lists of numbers.
pub const MAX_VALUES: usize = 1_000_000;

/// The deepest that lists may nest in an argument.
pub const MAX_ARG_DEPTH: usize = 40;

/// What a client asks for.
#[derive(Clone, Debug)]
pub struct Request {
    /// What to compute.
    pub program: Program,
    /// Tensors, numbers and strings, by the names that the program knows them by.
    pub inputs: Vec<(String, Arg)>,
    /// The names to return. `None` means the last step, as `result`.
    pub outputs: Option<Vec<String>>,
    /// Where to run.
    pub device: Device,
    /// How long it may take, if that is less than the server allows.
    pub timeout: Option<Duration>,
}

impl Request {
    /// A request for `program`, without inputs and with every default.
    pub fn new(program: Program) -> Self {
        Self { program, inputs: Vec::new(), outputs: None, device: Device::Auto, timeout: None }
    }

    /// The bytes that it holds, apart from tensors, which carry their own charge.
    pub fn footprint(&self) -> usize {
        let named = |args: &[(String, Arg)]| {
            size_of_val(args) + args.iter().map(|(name, arg)| name.len() + arg.footprint()).sum::<usize>()
        };
        let step = |step: &Step| {
            size_of::<Step>() + step.id.len() + step.op.len() + footprint(&step.args) + named(&step.kwargs)
        };
        let outputs = self.outputs.iter().flatten().map(|name| size_of::<String>() + name.len());
        named(&self.inputs)
            + outputs.sum::<usize>()
            + match &self.program {
                Program::Expr(text) => text.len(),
                Program::Steps(steps) => steps.iter().map(step).sum(),
            }
    }
}

/// A program in either of its forms.
#[derive(Clone, Debug)]
pub enum Program {
    /// A subset of Python.
    Expr(String),
    /// Steps with distinct ids, each using only inputs and earlier steps.
    Steps(Vec<Step>),
}

/// One call of an op.
#[derive(Clone, Debug)]
pub struct Step {
    /// The name of the result.
    pub id: String,
    /// The op's name in the catalogue.
    pub op: String,
    /// Arguments by position.
    pub args: Vec<Arg>,
    /// Arguments by name.
    pub kwargs: Vec<(String, Arg)>,
}

/// An argument of a step, or an input.
#[derive(Clone, Debug)]
pub enum Arg {
    /// Python's `None`.
    None,
    /// A weak number or boolean.
    Number(Scalar),
    /// Text, which may name a dtype.
    Str(String),
    /// A list, which may hold references.
    List(Vec<Arg>),
    /// A long list of numbers, which means just what the same [`List`](Self::List) would.
    Numbers(Box<NumberList>),
    /// A tensor, boxed so that a long list of numbers stays small.
    Tensor(Box<Tensor>),
    /// An input or an earlier step by its name, or an item of a tuple as `name.0`.
    Ref(String),
    /// Start, stop and step.
    Slice(Box<[Arg; 3]>),
    /// Python's `...`.
    Ellipsis,
}

impl Arg {
    /// The bytes that it holds beyond its own size, apart from a tensor's elements.
    pub fn footprint(&self) -> usize {
        match self {
            Self::Str(text) | Self::Ref(text) => text.len(),
            Self::List(list) => footprint(list),
            Self::Slice(parts) => footprint(&parts[..]),
            Self::Numbers(_) => size_of::<NumberList>(),
            Self::Tensor(_) => size_of::<Tensor>(),
            Self::None | Self::Number(_) | Self::Ellipsis => 0,
        }
    }
}

fn footprint(args: &[Arg]) -> usize {
    size_of_val(args) + args.iter().map(Arg::footprint).sum::<usize>()
}

impl From<Tensor> for Arg {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(Box::new(tensor))
    }
}

/// Where a request runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Device {
    /// Wherever the server thinks best.
    #[default]
    Auto,
    /// The worker pool.
    Cpu,
    /// The GPU, or nowhere.
    Gpu,
}

impl Device {
    /// The name that clients use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Cpu => "cpu",
            Self::Gpu => "gpu",
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let all = [Self::Auto, Self::Cpu, Self::Gpu];
        all.into_iter().find(|device| device.name() == name).ok_or_else(|| {
            error!(InvalidArgument, "unknown device {name:?}{}", hint_or_choices(name, all.map(Self::name)))
        })
    }
}
