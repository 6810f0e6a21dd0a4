//! Python-style parameter lists, and the matching of a call's arguments to them.

use arrayd_graph::Builder;
use arrayd_request::hint_or_choices;
use arrayd_tensor::{Result, Scalar, bail};
use smallvec::{SmallVec, smallvec};

use crate::object::Object;

/// A parameter of an op.
#[derive(Debug)]
pub struct Param {
    /// The Array API standard's name for it, where the standard has one.
    pub name: &'static str,
    /// NumPy's other names for it.
    pub aliases: Vec<&'static str>,
    /// Its default as Python text, unless it is required.
    pub default: Option<&'static str>,
    /// Whether it can only be passed by name.
    pub keyword_only: bool,
    /// Whether it takes all the remaining positional arguments.
    pub variadic: bool,
}

/// What a call gives one parameter.
pub(crate) enum Bound<'a, T> {
    Default,
    One(&'a T),
    Rest(&'a [T]),
}

/// Reads a list such as `x|a, axis=None, *, mode="raise"`, where `|` separates spellings. A tuple
/// as a default has no spaces: `axes=(-2,-1)`.
pub(crate) fn parse(signature: &'static str) -> Vec<Param> {
    let mut params = Vec::new();
    let mut keyword_only = false;
    for entry in signature.split(", ") {
        let (names, default) =
            entry.split_once('=').map_or((entry, None), |(names, default)| (names, Some(default)));
        let variadic = names.starts_with('*');
        let mut aliases: Vec<_> = names.trim_start_matches('*').split('|').collect();
        if entry != "*" {
            params.push(Param { name: aliases.remove(0), aliases, default, keyword_only, variadic });
        }
        keyword_only |= variadic;
    }
    params
}

impl Param {
    pub(crate) fn default_object(&self, g: &mut Builder) -> Result<Object> {
        let literal = |text: &str| match text {
            "None" => Object::None,
            "True" | "False" => Scalar::Bool(text == "True").into(),
            _ => (text.parse().map(Scalar::Int).or_else(|_| text.parse().map(Scalar::Float)))
                .map_or_else(|_| Object::Str(text.trim_matches('"').into()), Object::Number),
        };
        let text = self.default.unwrap_or("None");
        match text.strip_prefix('(') {
            Some(items) => Object::tuple(g, items.trim_end_matches(')').split(',').map(literal)),
            None => Ok(literal(text)),
        }
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        std::iter::once(self.name).chain(self.aliases.iter().copied()).filter(|_| !self.variadic)
    }
}

pub(crate) fn bind<'a, T>(
    params: &[Param],
    args: &'a [T],
    kwargs: &'a [(impl AsRef<str>, T)],
) -> Result<SmallVec<[Bound<'a, T>; 6]>> {
    let mut bound: SmallVec<[Bound<'a, T>; 6]> = smallvec![];
    let mut rest = args;
    for param in params {
        bound.push(match rest.split_first() {
            _ if param.variadic => Bound::Rest(std::mem::take(&mut rest)),
            Some((first, others)) if !param.keyword_only => {
                rest = others;
                Bound::One(first)
            }
            _ => Bound::Default,
        });
    }
    if !rest.is_empty() {
        let names: Vec<_> =
            params.iter().filter(|param| !param.keyword_only).map(|param| param.name).collect();
        let (most, names, given) = (names.len(), names.join(", "), args.len());
        bail!(InvalidArgument, "takes at most {most} positional arguments ({names}), not {given}");
    }
    for (name, arg) in kwargs {
        let name = name.as_ref();
        let Some(index) = params.iter().position(|param| param.names().any(|known| known == name)) else {
            let hint = hint_or_choices(name, params.iter().flat_map(Param::names));
            bail!(InvalidArgument, "unknown argument {name:?}{hint}");
        };
        if !matches!(std::mem::replace(&mut bound[index], Bound::One(arg)), Bound::Default) {
            bail!(InvalidArgument, "the argument {name:?} is given twice");
        }
    }
    let missing =
        |(param, bound): &(&Param, &Bound<'a, T>)| param.default.is_none() && matches!(bound, Bound::Default);
    if let Some((param, _)) = params.iter().zip(&bound).find(missing) {
        bail!(InvalidArgument, "the argument {:?} is missing", param.name);
    }
    Ok(bound)
}
