//! Lowers calls, methods and attributes to the ops that they stand for.

use std::iter::Peekable;
use std::vec;

use arrayd_request::{Arg, did_you_mean};
use arrayd_tensor::{Position, Result, Scalar};

use super::expression::slice;
use super::{Lowering, names};
use crate::syntax::{Arguments, Expr, Form, Literal, Operator, Suffix};

/// Each attribute of an array, and the op that gives it.
const ATTRIBUTES: [(&str, &str); 8] = [
    ("T", "permute_dims"),
    ("mT", "matrix_transpose"),
    ("real", "real"),
    ("imag", "imag"),
    ("shape", "shape"),
    ("ndim", "ndim"),
    ("size", "size"),
    ("dtype", "dtype"),
];

type Suffixes<'a> = Peekable<vec::IntoIter<Suffix<'a>>>;

/// The part of a chain such as `np.linalg.inv(x).T` that has been lowered so far.
enum Link<'a> {
    Value(Arg),
    /// A bare name that is called. Variables are never functions, so they do not shadow it.
    Builtin(&'a str, Position),
    /// A dotted name within NumPy, which is empty for NumPy itself.
    NumPy(String, Position),
    /// `value.name`, which is a method if a call follows and otherwise an attribute.
    Member(Arg, &'a str, Position),
}

impl Link<'_> {
    /// Whether it is NumPy's function of this name, with or without `np.`.
    fn is_function(&self, function: &str) -> bool {
        match self {
            Self::Builtin(name, _) => *name == function,
            Self::NumPy(path, _) => path == function,
            Self::Value(_) | Self::Member(..) => false,
        }
    }
}

/// The lowered arguments of a call.
struct Call {
    args: Vec<Arg>,
    kwargs: Vec<(String, Arg)>,
}

impl<'a> Lowering<'a> {
    pub(super) fn chain(&mut self, base: Expr<'a>, suffixes: Vec<Suffix<'a>>) -> Result<Arg> {
        let mut suffixes = suffixes.into_iter().peekable();
        let mut link = self.first_link(base, &mut suffixes)?;
        for suffix in suffixes {
            link = match suffix {
                Suffix::Attribute(name, position) => self.member(link, name, position),
                Suffix::Call(arguments, position) => self.call(link, arguments, position),
                Suffix::Subscript(key, position) => self.item(link, key, position),
            }?;
        }
        self.value(link)
    }

    fn first_link(&mut self, base: Expr<'a>, suffixes: &mut Suffixes<'a>) -> Result<Link<'a>> {
        Ok(match (&base.form, suffixes.peek()) {
            (Form::Name(name), Some(Suffix::Call(..))) => Link::Builtin(name, base.position),
            (Form::Name(name), _) if !self.variables.contains(name) && names::NUMPY.contains(name) => {
                Link::NumPy(String::new(), base.position)
            }
            (Form::Name(name), _) if !self.variables.contains(name) && names::MODULES.contains(name) => {
                Link::NumPy((*name).to_owned(), base.position)
            }
            _ => Link::Value(self.expression(base)?),
        })
    }

    fn member(&mut self, link: Link<'a>, name: &'a str, position: Position) -> Result<Link<'a>> {
        Ok(match link {
            Link::NumPy(mut path, start) if path.contains('.') || names::constant(&path).is_none() => {
                path.extend((!path.is_empty()).then_some('.'));
                Link::NumPy(path + name, start)
            }
            _ => Link::Member(self.value(link)?, name, position),
        })
    }

    fn item(&mut self, link: Link<'a>, key: Expr<'a>, position: Position) -> Result<Link<'a>> {
        if matches!(&link, Link::NumPy(path, _) if path == "s_") {
            return self.expression(key).map(Link::Value);
        }
        self.value(link).and_then(|value| self.subscript(value, key, position)).map(Link::Value)
    }

    /// The value of a link that is not called.
    fn value(&mut self, link: Link<'a>) -> Result<Arg> {
        match link {
            Link::Value(value) => Ok(value),
            Link::Builtin(name, position) => self.name(name, position),
            Link::NumPy(path, position) => names::constant(&path).ok_or_else(|| {
                let nearest = did_you_mean(&path, names::constant_names());
                invalid!(position, "np.{path} is not called, and is no constant or dtype{nearest}")
            }),
            Link::Member(value, name, position) => {
                match ATTRIBUTES.iter().find(|(known, _)| *known == name) {
                    Some((_, op)) => self.emit(op, vec![value], position),
                    None => self.emit("getattr", vec![value, Arg::Str(name.to_owned())], position),
                }
            }
        }
    }

    fn call(&mut self, link: Link<'a>, mut arguments: Arguments<'a>, position: Position) -> Result<Link<'a>> {
        if link.is_function("block_reduce") {
            let by_name =
                arguments.keywords.iter_mut().find(|(name, _)| *name == "func").map(|(_, func)| func);
            arguments.positional.get_mut(2).or(by_name).into_iter().for_each(|func| self.name_function(func));
        }
        let changed = if link.is_function("nan_to_num") { self.changed_in_place(&arguments)? } else { None };
        let mut call = Call { args: self.expressions(arguments.positional)?, kwargs: Vec::new() };
        for (keyword, expr) in arguments.keywords {
            call.kwargs.push((keyword.to_owned(), self.expression(expr)?));
        }
        let result = self.apply(link, call, position)?;
        let Some(name) = changed else { return Ok(result) };
        let value = self.value(result)?;
        self.bind(name, value, position)?;
        Ok(Link::Value(Arg::Ref(name.to_owned())))
    }

    /// The variable that `nan_to_num(x, copy=False)` changes, as `x += 1` would. It refuses to change
    /// a part or a view of one, since the variable would keep its old values.
    fn changed_in_place(&self, arguments: &Arguments<'a>) -> Result<Option<&'a str>> {
        let argument = |index: usize, keyword: &str| {
            let by_name =
                || arguments.keywords.iter().find(|(name, _)| *name == keyword).map(|(_, expr)| expr);
            arguments.positional.get(index).or_else(by_name)
        };
        let (Some(x), Some(copy)) = (argument(0, "x"), argument(1, "copy")) else { return Ok(None) };
        let is_variable =
            |expr: &Expr| matches!(expr.form, Form::Name(name) if self.variables.contains(name));
        let is_view = match &x.form {
            Form::Chain(base, suffixes) => {
                is_variable(base) && !matches!(suffixes.first(), Some(Suffix::Call(..)))
            }
            _ => false,
        };
        match (&x.form, &copy.form) {
            (_, Form::Literal(Literal::Number(Scalar::Bool(true)) | Literal::Integer(1..))) => Ok(None),
            (Form::Name(name), Form::Literal(_)) if is_variable(x) => Ok(Some(name)),
            _ if is_view || is_variable(x) => Err(invalid!(
                copy.position,
                "nan_to_num can work in place only on a whole variable, with copy=False written out; \
                 assign its result instead, as in x[0] = nan_to_num(x[0])"
            )),
            _ => Ok(None),
        }
    }

    /// Turns a function that is passed, such as `np.mean`, into the string of its name.
    fn name_function(&self, func: &mut Expr<'a>) {
        let name = match &func.form {
            Form::Name(name) if !self.variables.contains(name) => name,
            Form::Chain(base, suffixes) => match (&base.form, &suffixes[..]) {
                (Form::Name(module), [Suffix::Attribute(name, _)]) if names::NUMPY.contains(module) => name,
                _ => return,
            },
            _ => return,
        };
        func.form = Form::Literal(Literal::Str((*name).to_owned()));
    }

    fn apply(&mut self, link: Link<'a>, call: Call, bracket: Position) -> Result<Link<'a>> {
        let value = match link {
            Link::Builtin(name, position) => self.builtin(name, call, position),
            Link::NumPy(path, position) => self.function(&path, call, position),
            Link::Member(value, name, position) => self.method(value, name, call, position),
            Link::Value(_) => Err(invalid!(bracket, "a value cannot be called; is an operator missing?")),
        };
        value.map(Link::Value)
    }

    /// A call of a bare name: NumPy's function, unless Python has one that users mean instead.
    fn builtin(&mut self, name: &str, call: Call, position: Position) -> Result<Arg> {
        match (name, call.args.len(), call.kwargs.is_empty()) {
            ("int" | "float" | "bool" | "complex", ..) => self.step(name, call, position),
            // Python's `abs` leaves a weak number weak, but only NumPy's takes a list.
            ("abs", 1, true) if !matches!(call.args[0], Arg::List(_)) => {
                self.operator(Operator { symbol: "abs", position }, call.args)
            }
            ("round", 1, true) => self.operator(Operator { symbol: "round", position }, call.args),
            ("slice", _, true) => slice(call.args, position),
            ("slice", _, false) => Err(invalid!(position, "slice takes no keyword arguments")),
            ("min", 1, true) => self.operator(Operator { symbol: "min", position }, call.args),
            ("max", 1, true) => self.operator(Operator { symbol: "max", position }, call.args),
            ("min", 2.., true) => self.extreme(Operator { symbol: "min", position }, call.args),
            ("max", 2.., true) => self.extreme(Operator { symbol: "max", position }, call.args),
            ("print", ..) => Err(invalid!(
                position,
                "print is not supported; the value of the last statement is the result"
            )),
            _ => self.function(name, call, position),
        }
    }

    /// Python's `min` or `max` of several numbers, or NumPy's of an array along an axis. Only the
    /// values can tell which, so the operator decides.
    fn extreme(&mut self, operator: Operator, candidates: Vec<Arg>) -> Result<Arg> {
        let mut candidates = candidates.into_iter();
        let first = candidates.next().unwrap_or(Arg::None);
        candidates.try_fold(first, |best, candidate| self.operator(operator, [best, candidate]))
    }

    /// A call of `np.name`.
    fn function(&mut self, name: &str, mut call: Call, position: Position) -> Result<Arg> {
        let Some(dtype) = names::dtype(name) else { return self.step(name, call, position) };
        if call.args.len() != 1 || !call.kwargs.is_empty() {
            return Err(invalid!(position, "{name} takes one argument, the value to convert"));
        }
        call.kwargs.push(("dtype".to_owned(), Arg::Str(dtype.name().to_owned())));
        self.step("asarray", call, position)
    }

    fn method(&mut self, value: Arg, name: &str, mut call: Call, position: Position) -> Result<Arg> {
        if let Some(instead) = replacement_of_in_place(name) {
            return Err(invalid!(
                position,
                "x.{name}() changes x in place, which nothing can; write {instead}"
            ));
        }
        if matches!(name, "reshape" | "transpose") && call.args.len() > 1 {
            call.args = vec![self.tuple(call.args, position)?];
        }
        call.args.insert(0, value);
        self.step(if name == "flatten" { "ravel" } else { name }, call, position)
    }

    fn step(&mut self, op: &str, call: Call, position: Position) -> Result<Arg> {
        self.push(op, call.args, call.kwargs, position).map(Arg::Ref)
    }
}

/// What to write for a method that works in place, where the function of its name would not.
fn replacement_of_in_place(method: &str) -> Option<&'static str> {
    Some(match method {
        "sort" => "x = sort(x)",
        "partition" => "x = partition(x, kth)",
        "fill" => "x[...] = value",
        "put" | "itemset" => "x[indices] = values",
        "resize" => "x = x.reshape(shape)",
        "append" | "extend" | "insert" => "x = concat([x, more])",
        _ => return None,
    })
}
