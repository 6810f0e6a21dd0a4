//! One op: its signature, its documentation, and the function that lowers it.

use arrayd_graph::Builder;
use arrayd_tensor::{Result, bail};
use smallvec::SmallVec;

use crate::argument::{Argument, named_argument};
use crate::object::{Object, Sequence};
use crate::signature::{self, Bound, Param};
use crate::storage::Storage;
use crate::times::{self, Rule};

/// Finds the op that a program names.
pub(crate) type FindOp = fn(&str) -> Result<&'static Op>;

pub(crate) type PureLowering = Box<dyn Fn(&mut Builder, &[Param], &[Object]) -> Result<Object> + Send + Sync>;
type StorageLowering = fn(&mut Builder, &mut dyn Storage, Arguments<'_>) -> Result<Object>;

enum Lower {
    Pure(PureLowering),
    Storage(StorageLowering),
}

/// The arguments of an op that loads or saves, one for each of its parameters.
#[derive(Clone, Copy)]
pub(crate) struct Arguments<'a>(&'a [Param], &'a [Object]);

impl Arguments<'_> {
    /// The argument for the parameter of this name, converted.
    pub fn get<T: Argument>(self, g: &mut Builder, name: &str) -> Result<T> {
        let index =
            self.0.iter().position(|param| param.name == name).expect("a lowering names its own parameters");
        T::from_object(g, &self.1[index]).map_err(|error| error.about(name))
    }
}

/// What an op gives when it is called with tensors, which a lazy client must know without asking.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Yields {
    /// One tensor.
    Tensor,
    /// A tensor for each of the op's fields.
    Tuple,
    /// One tensor or a tuple of them, as its arguments decide.
    Tensors,
    /// A plain number, or a tuple of those and dtypes.
    Plain,
    /// A dtype.
    Dtype,
    /// Nothing.
    Nothing,
}

impl Yields {
    /// Its name in the catalogue.
    pub fn name(self) -> &'static str {
        match self {
            Self::Tensor => "tensor",
            Self::Tuple => "tuple",
            Self::Tensors => "tensors",
            Self::Plain => "plain",
            Self::Dtype => "dtype",
            Self::Nothing => "nothing",
        }
    }
}

/// An op in the catalogue.
pub struct Op {
    /// The Array API standard's name for it, where the standard has one.
    pub name: &'static str,
    /// NumPy's other names for it.
    pub aliases: Vec<&'static str>,
    /// The heading that it stands under.
    pub family: &'static str,
    /// What it does.
    pub summary: &'static str,
    /// Its parameters, in positional order.
    pub params: Vec<Param>,
    /// A program that uses it, and needs no inputs.
    pub example: &'static str,
    /// What it gives.
    pub yields: Yields,
    /// The names of the items, where that is a tuple which has some.
    pub fields: &'static [&'static str],
    lower: Lower,
    /// How it takes dates and durations, unless it refuses them.
    times: Option<Rule>,
}

impl Op {
    /// An op with a header such as `concat|concatenate(arrays, axis=0)`. The lowering takes a
    /// builder and then one [`Argument`] for each parameter.
    pub(crate) fn new<Args, F: Lowering<Args>>(header: &'static str, lowering: F) -> Self {
        let op = Self::with(header, Lower::Pure(boxed(lowering)));
        assert_eq!(op.params.len(), F::ARITY, "{header} does not match its lowering");
        op
    }

    /// An op that loads or saves.
    pub(crate) fn with_storage(header: &'static str, lowering: StorageLowering) -> Self {
        Self::with(header, Lower::Storage(lowering))
    }

    fn with(header: &'static str, lower: Lower) -> Self {
        let (names, params) = header[..header.len() - 1].split_once('(').expect("a header has parameters");
        let (mut aliases, params) = (names.split('|').collect::<Vec<_>>(), signature::parse(params));
        let (name, yields) = (aliases.remove(0), Yields::Tensor);
        let times = times::rule(name);
        Self {
            name,
            aliases,
            family: "",
            summary: "",
            params,
            example: "",
            yields,
            fields: &[],
            lower,
            times,
        }
    }

    pub(crate) fn in_family(self, family: &'static str) -> Self {
        Self { family, ..self }
    }

    pub(crate) fn summary(self, summary: &'static str) -> Self {
        Self { summary, ..self }
    }

    pub(crate) fn example(self, example: &'static str) -> Self {
        Self { example, ..self }
    }

    pub(crate) fn yields(self, yields: Yields, fields: &'static [&'static str]) -> Self {
        Self { yields, fields, ..self }
    }

    /// Lowers a call with one object for each of the first parameters. The rest take their defaults.
    pub(crate) fn call(&self, g: &mut Builder, args: &[Object]) -> Result<Object> {
        let mut args = args.to_vec();
        for param in self.params.iter().skip(args.len()) {
            args.push(param.default_object(g)?);
        }
        let Lower::Pure(lower) = &self.lower else {
            bail!(InvalidArgument, "{} cannot be called by another op", self.name)
        };
        let result = times::prepare(g, self.times.as_ref(), &self.params, &mut args)?;
        result.map_or_else(|| lower(g, &self.params, &args), Ok)
    }

    /// Lowers a call in a program. `convert` gives the object that each argument stands for.
    pub fn call_with<T>(
        &self,
        g: &mut Builder,
        storage: &mut dyn Storage,
        (args, kwargs): (&[T], &[(impl AsRef<str>, T)]),
        mut convert: impl FnMut(&mut Builder, &T) -> Result<Object>,
    ) -> Result<Object> {
        g.account(0)?;
        let objects =
            self.params.iter().zip(signature::bind(&self.params, args, kwargs)?).map(|(param, bound)| {
                match bound {
                    Bound::Default => param.default_object(g),
                    Bound::One(arg) => convert(g, arg),
                    Bound::Rest(args) => Sequence::of(g, args, &mut convert).map(Object::Tuple),
                }
            });
        let args = &mut objects.collect::<Result<SmallVec<[Object; 6]>>>()?;
        if let Some(result) = times::prepare(g, self.times.as_ref(), &self.params, args)? {
            return Ok(result);
        }
        match &self.lower {
            Lower::Pure(lower) => lower(g, &self.params, args),
            Lower::Storage(lower) => lower(g, storage, Arguments(&self.params, args)),
        }
    }
}

/// A function that can be called with objects, each converted to the type that it declares.
pub(crate) trait Lowering<Args>: Send + Sync + 'static {
    const ARITY: usize;

    fn call(&self, g: &mut Builder, params: &[Param], args: &[Object]) -> Result<Object>;
}

pub(crate) fn boxed<Args>(lowering: impl Lowering<Args>) -> PureLowering {
    Box::new(move |g, params, args| lowering.call(g, params, args))
}

macro_rules! lowerings {
    ($($arity:literal: $($index:literal $arg:ident)+;)+) => {$(
        impl<Function, Output: Into<Object>, $($arg: Argument),+> Lowering<($($arg,)+)> for Function
        where
            Function: Fn(&mut Builder, $($arg),+) -> Result<Output> + Send + Sync + 'static,
        {
            const ARITY: usize = $arity;

            #[allow(non_snake_case)]
            fn call(&self, g: &mut Builder, params: &[Param], args: &[Object]) -> Result<Object> {
                $(let $arg = named_argument::<$arg>(g, params[$index].name, &args[$index])?;)+
                self(g, $($arg),+).map(Into::into)
            }
        }
    )+};
}

lowerings! {
    1: 0 A;
    2: 0 A 1 B;
    3: 0 A 1 B 2 C;
    4: 0 A 1 B 2 C 3 D;
    5: 0 A 1 B 2 C 3 D 4 E;
    6: 0 A 1 B 2 C 3 D 4 E 5 F;
    7: 0 A 1 B 2 C 3 D 4 E 5 F 6 G;
    8: 0 A 1 B 2 C 3 D 4 E 5 F 6 G 7 H;
    9: 0 A 1 B 2 C 3 D 4 E 5 F 6 G 7 H 8 I;
}
