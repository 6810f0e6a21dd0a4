//! The names that a program can reach without defining them: built-in functions, modules and methods.

use std::f64::consts::{E, EULER_GAMMA, PI, TAU};
use std::fmt;
use std::sync::LazyLock;

use arrayd_ops::catalogue;
use arrayd_request::did_you_mean;
use arrayd_tensor::{DType, Error, Result, error};
use foldhash::HashMap;

use crate::code::Module;
use crate::runtime::Runtime;
use crate::value::{Call, Val};
use crate::{compile, numpy, python};

/// The built-in functions that are written in Python. Each is called `namespace_name`.
pub(crate) static PRELUDE: LazyLock<Module> =
    LazyLock::new(|| compile::library(include_str!("prelude.py")).expect("the prelude compiles"));

/// A built-in function that is written in Rust.
pub(crate) struct Native {
    /// As `namespace_name`, like those of the prelude.
    pub name: &'static str,
    pub run: fn(&mut Runtime<'_, '_>, Call) -> Result<Val>,
}

/// A function or a module that is built in.
#[derive(Clone, Copy)]
pub(crate) enum Builtin {
    Op(&'static numpy::Function),
    Native(&'static Native),
    /// The function of the prelude in this global.
    Prelude(usize),
    /// The same for one that a subscript calls, such as `mgrid`.
    Subscripted(usize),
    Module(Space),
}

/// A set of names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Space {
    NumPy,
    Linalg,
    Fft,
    Lib,
    StrideTricks,
    Math,
    /// SciPy can be imported, and has no members.
    SciPy,
    /// The names that need no prefix, beside NumPy's.
    Bare,
    /// Those that hide NumPy's in a program that imports it.
    Python,
    /// Those that only the prelude has.
    Private,
    /// Methods.
    Array,
    List,
    Dict,
    Str,
    Ufunc,
}

/// Each set with its dotted name, or with the start of its functions' names in Rust and in the prelude.
const SPACES: [(Space, &str); 15] = [
    (Space::NumPy, "numpy"),
    (Space::Linalg, "linalg"),
    (Space::Fft, "fft"),
    (Space::Lib, "lib"),
    (Space::StrideTricks, "lib.stride_tricks"),
    (Space::Math, "math"),
    (Space::SciPy, "scipy"),
    (Space::Bare, "bare"),
    (Space::Python, "python"),
    (Space::Private, "private"),
    (Space::Array, "array"),
    (Space::List, "list"),
    (Space::Dict, "dict"),
    (Space::Str, "str"),
    (Space::Ufunc, "ufunc"),
];

#[derive(Clone, Copy)]
enum Member {
    Builtin(Builtin),
    Float(f64),
    None,
    Ellipsis,
}

type Members = HashMap<&'static str, Member>;

static MEMBERS: LazyLock<[Members; SPACES.len()]> = LazyLock::new(|| {
    let mut all: [Members; SPACES.len()] = Default::default();
    let mut add = |space: Space, name, member| _ = all[space as usize].insert(name, member);
    let named = |prefix: &str| SPACES.into_iter().find(|(_, name)| *name == prefix).map(|(space, _)| space);
    for (path, op) in
        catalogue().iter().flat_map(|op| op.aliases.iter().chain([&op.name]).map(move |&path| (path, op)))
    {
        let (prefix, name) = path.rsplit_once('.').unwrap_or(("numpy", path));
        let function = Box::leak(numpy::Function::new(path, op).into());
        add(named(prefix).expect("an op is in a known module"), name, Member::Builtin(Builtin::Op(function)));
    }
    let natives = [python::NATIVES, numpy::NATIVES].into_iter().flatten().flat_map(|natives| natives.iter());
    let written =
        PRELUDE.globals.iter().enumerate().map(|(slot, name)| match name.strip_prefix("subscript_") {
            Some(name) => (name, Builtin::Subscripted(slot)),
            None => (&**name, Builtin::Prelude(slot)),
        });
    let written =
        written.filter(|(name, _)| PRELUDE.functions.iter().any(|function| function.name.ends_with(name)));
    for (full_name, builtin) in natives.map(|native| (native.name, Builtin::Native(native))).chain(written) {
        if let Some((space, name)) =
            full_name.split_once('_').and_then(|(prefix, name)| Some((named(prefix)?, name)))
        {
            add(space, name, Member::Builtin(builtin));
        }
    }
    for (name, value) in [("pi", PI), ("e", E), ("inf", f64::INFINITY), ("nan", f64::NAN)] {
        add(Space::NumPy, name, Member::Float(value));
        add(Space::Math, name, Member::Float(value));
    }
    add(Space::NumPy, "euler_gamma", Member::Float(EULER_GAMMA));
    add(Space::Math, "tau", Member::Float(TAU));
    add(Space::NumPy, "newaxis", Member::None);
    add(Space::NumPy, "Ellipsis", Member::Ellipsis);
    for (space, name, module) in [
        (Space::Bare, "np", Space::NumPy),
        (Space::Bare, "numpy", Space::NumPy),
        (Space::Bare, "math", Space::Math),
        (Space::NumPy, "linalg", Space::Linalg),
        (Space::NumPy, "fft", Space::Fft),
        (Space::NumPy, "lib", Space::Lib),
        (Space::Lib, "stride_tricks", Space::StrideTricks),
    ] {
        add(space, name, Member::Builtin(Builtin::Module(module)));
    }
    all
});

/// The dtype that `name` stands for. Type codes, such as `f4` and `d`, are strings and not names.
fn dtype(name: &str) -> Option<DType> {
    name.parse().ok().filter(|dtype: &DType| name.len() > 1 && dtype.type_code() != Some(name))
}

impl Space {
    #[inline]
    pub fn get(self, name: &str) -> Option<Val> {
        match MEMBERS[self as usize].get(name) {
            // In NumPy, `bool` is the dtype.
            Some(Member::Builtin(Builtin::Op(function)))
                if matches!(function.name, "bool" | "int" | "float" | "complex") =>
            {
                dtype(name).map(Val::DType)
            }
            Some(&Member::Builtin(builtin)) => Some(Val::Builtin(builtin)),
            Some(&Member::Float(value)) => Some(Val::Float(value)),
            Some(Member::None) => Some(Val::None),
            Some(Member::Ellipsis) => Some(Val::Ellipsis),
            None => (self == Self::NumPy).then(|| dtype(name)).flatten().map(Val::DType),
        }
    }

    #[inline]
    pub fn function(self, name: &str) -> Option<Builtin> {
        match MEMBERS[self as usize].get(name)? {
            Member::Builtin(Builtin::Module(_)) | Member::Float(_) | Member::None | Member::Ellipsis => None,
            Member::Builtin(builtin) => Some(*builtin),
        }
    }

    pub fn names<'n>(self) -> impl Iterator<Item = &'n str> {
        let dtypes = DType::ALL.iter().map(|dtype| dtype.name()).filter(move |_| self == Self::NumPy);
        let mut names: Vec<&str> = MEMBERS[self as usize].keys().copied().chain(dtypes).collect();
        // Sorted, so that suggestions do not vary.
        names.sort_unstable();
        names.into_iter()
    }

    /// Its names, and for NumPy those of the ops in its modules too, such as `fft.rfft`.
    pub fn callable_names<'n>(self) -> impl Iterator<Item = &'n str> {
        let ops = catalogue()
            .iter()
            .map(|op| op.name)
            .filter(move |name| self == Self::NumPy && name.contains('.'));
        self.names().chain(ops.map(|name| -> &'n str { name }))
    }

    /// The refusal of a member that it lacks.
    pub fn lacks(self, name: &str) -> Error {
        let prefix =
            if self == Self::NumPy { String::new() } else { format!("{}.", SPACES[self as usize].1) };
        let hint = did_you_mean(name, self.callable_names());
        let hint = if hint.is_empty() { "; /v1/ops lists those that it has" } else { &hint };
        error!(InvalidArgument, "unknown op {:?}: arrayd has no function of this name{hint}", prefix + name)
    }
}

/// The op with this name in the catalogue, which the interpreter itself relies on.
pub(crate) fn op(name: &str) -> &'static numpy::Function {
    match Space::NumPy.function(name) {
        Some(Builtin::Op(function)) => function,
        _ => unreachable!("{name} is an op"),
    }
}

/// The module or the member that an import with this dotted `path` gives.
pub(crate) fn import(path: &str) -> Result<Val> {
    let mut parts = path.split('.');
    let package = match parts.next() {
        Some("numpy") => Space::NumPy,
        Some("math") => Space::Math,
        _ => return Ok(Val::Builtin(Builtin::Module(Space::SciPy))),
    };
    parts.try_fold(Val::Builtin(Builtin::Module(package)), |owner, name| match owner {
        Val::Builtin(Builtin::Module(space)) => space.get(name).ok_or_else(|| space.lacks(name)),
        other => Err(error!(InvalidArgument, "{other} is not a module")),
    })
}

impl Builtin {
    pub fn name(self) -> &'static str {
        let own = |full_name: &'static str| {
            full_name.trim_start_matches("subscript_").split_once('_').map_or(full_name, |(_, name)| name)
        };
        match self {
            Self::Op(function) => function.name,
            Self::Native(native) => own(native.name),
            Self::Prelude(slot) | Self::Subscripted(slot) => own(&PRELUDE.globals[slot]),
            Self::Module(space) => SPACES[space as usize].1,
        }
    }

    pub fn is(self, other: Self) -> bool {
        match (self, other) {
            (Self::Op(a), Self::Op(b)) => std::ptr::eq(a.op, b.op),
            _ => {
                std::mem::discriminant(&self) == std::mem::discriminant(&other) && self.name() == other.name()
            }
        }
    }

    /// The dtype that it stands for as an argument, as `float` does.
    pub fn dtype(self) -> Option<DType> {
        let is_type = matches!(self, Self::Native(_)) || matches!(self.name(), "datetime64" | "timedelta64");
        is_type.then(|| dtype(self.name())).flatten()
    }
}

impl fmt::Display for Builtin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Module(Space::SciPy) => f.write_str("a part of SciPy, which arrayd does not have"),
            Self::Module(_) => write!(f, "the module {}", self.name()),
            _ => write!(f, "the function {}, which is not called", self.name()),
        }
    }
}
