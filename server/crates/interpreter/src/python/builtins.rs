//! Python's built-in functions on numbers, and those that a bare name shares with NumPy.

use arrayd_ops::{Object, Operator, spread};
use arrayd_tensor::{DType, Kind, Result, Scalar, bail};

use crate::array::Access;
use crate::namespaces::{Builtin, Native, op};
use crate::runtime::Runtime;
use crate::value::{Call, Val};

pub(super) const NATIVES: &[Native] = &[
    Native { name: "bare_bool", run: truth },
    Native { name: "bare_int", run: |rt, call| convert(rt, "int", call) },
    Native { name: "bare_float", run: |rt, call| convert(rt, "float", call) },
    Native { name: "bare_complex", run: |rt, call| convert(rt, "complex", call) },
    Native { name: "bare_abs", run: abs },
    Native { name: "bare_round", run: round },
    Native { name: "bare_min", run: |rt, call| either_extreme(rt, Operator::Min, call) },
    Native { name: "bare_max", run: |rt, call| either_extreme(rt, Operator::Max, call) },
    Native { name: "python_min", run: |rt, call| extreme(rt, Operator::Min, &call) },
    Native { name: "python_max", run: |rt, call| extreme(rt, Operator::Max, &call) },
    Native { name: "python_round", run: python_round },
    Native { name: "bare_isinstance", run: isinstance },
    Native { name: "bare_ord", run: ord },
    Native { name: "bare_print", run: print },
    Native { name: "bare_take_printed", run: take_printed },
    Native { name: "bare_callable", run: callable },
    Native { name: "bare_hasattr", run: hasattr },
];

/// Whether `value` is a number or a time that needs no computing.
fn is_known(value: &Val) -> bool {
    matches!(value, Val::Scalar(..)) || value.number().is_some()
}

fn truth(rt: &mut Runtime<'_, '_>, call: Call) -> Result<Val> {
    call.positional(0, 1)?.first().map_or(Ok(false), |value| rt.truth(value)).map(Val::Bool)
}

fn convert(rt: &mut Runtime<'_, '_>, name: &str, call: Call) -> Result<Val> {
    let only = call.args.first().filter(|_| call.values().count() == 1);
    match (name, only, only.and_then(Val::known_number)) {
        ("int", _, Some(Scalar::Int(value))) => Ok(Val::Int(value)),
        ("int", _, Some(Scalar::Float(value))) if value.abs() < 1e18 => Ok(Val::Int((value as i64).into())),
        ("int", Some(Val::Str(text)), _) if let Ok(value) = text.text.trim().parse() => Ok(Val::Int(value)),
        ("float", _, Some(number @ (Scalar::Int(_) | Scalar::Float(_)))) => Ok(Val::Float(number.parts().0)),
        _ => rt.call_op(op(name), call),
    }
}

/// Python's `abs` leaves a plain number plain, but only NumPy's takes a list.
fn abs(rt: &mut Runtime<'_, '_>, mut call: Call) -> Result<Val> {
    match call.positional(1, 1) {
        Ok([value]) if !matches!(value, Val::List(_)) => rt.unary(Operator::Abs, call.args.remove(0)),
        _ => rt.call_op(op("abs"), call),
    }
}

fn round(rt: &mut Runtime<'_, '_>, mut call: Call) -> Result<Val> {
    if call.positional(1, 1).is_ok() {
        rt.unary(Operator::Round, call.args.remove(0))
    } else {
        rt.call_op(op("round"), call)
    }
}

fn python_round(rt: &mut Runtime<'_, '_>, mut call: Call) -> Result<Val> {
    let digits = call.take_keyword("ndigits");
    let args = call.positional(1, 2)?;
    let Some(digits) = args.get(1).or(digits.as_ref()).filter(|digits| !matches!(digits, Val::None)) else {
        let number = rt.known(args[0].clone())?;
        return rt.unary(Operator::Round, number.known_number().map_or(number, Val::from));
    };
    match (&args[0], usize::try_from(rt.index(digits)?)) {
        // Rust's decimal digits are correctly rounded, ties to even, as Python's are.
        (&Val::Float(value), Ok(digits)) => {
            Ok(Val::Float(format!("{value:.0$}", digits.min(330)).parse().unwrap_or(value)))
        }
        (Val::Int(_), Ok(_)) => Ok(args[0].clone()),
        (value, _) => {
            let rounded = rt.call_op(op("round"), Call::of([value.clone(), digits.clone()]))?;
            if value.is_numpy() { Ok(rounded) } else { rt.call_op(op("item"), Call::of([rounded])) }
        }
    }
}

/// Python's `min` or `max` of single numbers, and otherwise NumPy's, whose second argument is the axis.
fn either_extreme(rt: &mut Runtime<'_, '_>, operator: Operator, mut call: Call) -> Result<Val> {
    let is_number = |value: &Val| value.number().is_some();
    let is_single = |value: &Val| is_known(value) || matches!(value, Val::Array(x) if x.rank() == 0);
    if !call.keywords.is_empty() || call.args.is_empty() {
        return rt.call_op(op(operator.op_name()), call);
    }
    match &call.args[..] {
        [items]
            if items.with_items(|items| !items.is_empty() && items.iter().all(is_number)) == Some(true) =>
        {
            extreme(rt, operator, &call)
        }
        [Val::Range(_) | Val::Iterator(_) | Val::Dict(_)] => extreme(rt, operator, &call),
        [_] => rt.operate(operator, [call.args.remove(0)]),
        all if all.iter().all(is_single) => extreme(rt, operator, &call),
        _ => {
            let first = call.args.remove(0);
            call.args.into_iter().try_fold(first, |best, candidate| rt.operate(operator, [best, candidate]))
        }
    }
}

/// Python's `min` or `max`, which gives one of the candidates as it is.
fn extreme(rt: &mut Runtime<'_, '_>, operator: Operator, call: &Call) -> Result<Val> {
    let beats = if operator == Operator::Min { Operator::Less } else { Operator::Greater };
    let better = |rt: &mut Runtime<'_, '_>, best: Val, next: &Val| {
        Ok(if rt.compare(beats, next, &best, 0)? { next.clone() } else { best })
    };
    let candidates = call.positional(1, usize::MAX)?;
    if let [first, others @ ..] = candidates
        && !others.is_empty()
    {
        return others.iter().try_fold(first.clone(), |best, next| better(rt, best, next));
    }
    let mut items = rt.iterate(candidates[0].clone())?;
    // An array's items are gone through as in a loop.
    let loops = rt.loops;
    if candidates[0].is_numpy() {
        rt.begin_loop()?;
    }
    let Some(mut best) = rt.next(&mut items)? else {
        bail!(InvalidArgument, "there is no {operator} of no items")
    };
    while let Some(next) = rt.next(&mut items)? {
        best = rt.work(16).and_then(|()| better(rt, best, &next))?;
    }
    rt.loops = loops;
    Ok(best)
}

fn ord(_: &mut Runtime<'_, '_>, call: Call) -> Result<Val> {
    let value = &call.positional(1, 1)?[0];
    let mut characters = if let Val::Str(text) = value { text.text.chars() } else { "".chars() };
    match (characters.next(), characters.next()) {
        (Some(character), None) => Ok(Val::Int(u32::from(character).into())),
        _ => bail!(UnsupportedDtype, "expected one character, not {value}"),
    }
}

fn isinstance(_: &mut Runtime<'_, '_>, call: Call) -> Result<Val> {
    let args = call.positional(2, 2)?;
    let any = args[1].with_items(|types| {
        types.iter().try_fold(false, |any, type_| Ok(any || is_instance(&args[0], type_)?))
    });
    any.unwrap_or_else(|| is_instance(&args[0], &args[1])).map(Val::Bool)
}

fn is_instance(value: &Val, type_: &Val) -> Result<bool> {
    let scalar = match value {
        Val::Scalar(dtype, _) => Some(*dtype),
        Val::Array(x) if x.access == Access::Scalar => Some(x.dtype()),
        _ => None,
    };
    let name = match type_ {
        Val::DType(dtype) => return Ok(scalar == Some(*dtype)),
        Val::Builtin(builtin) => builtin.name(),
        _ => "",
    };
    let kind = scalar.map(DType::kind);
    Ok(match name {
        "bool" => matches!(value, Val::Bool(_)),
        "int" => matches!(value, Val::Bool(_) | Val::Int(_)),
        "float" => matches!(value, Val::Float(_)) || scalar == Some(DType::Float64),
        "complex" => matches!(value, Val::Complex(..)) || scalar == Some(DType::Complex128),
        "dtype" => matches!(value, Val::DType(_)),
        "str" => matches!(value, Val::Str(_)),
        "list" => matches!(value, Val::List(_)),
        "tuple" => matches!(value, Val::Tuple(_)),
        "dict" => matches!(value, Val::Dict(_)),
        "range" => matches!(value, Val::Range(_)),
        "slice" => matches!(value, Val::Slice(_) | Val::OtherSlice(_)),
        "ndarray" => matches!(value, Val::Array(_)) && scalar.is_none(),
        "generic" => scalar.is_some(),
        "number" => kind > Some(Kind::Bool) && kind != Some(Kind::Datetime),
        "datetime64" => kind == Some(Kind::Datetime),
        "timedelta64" => kind == Some(Kind::Timedelta),
        "integer" => matches!(kind, Some(Kind::Signed | Kind::Unsigned | Kind::Timedelta)),
        "floating" => kind == Some(Kind::Float),
        _ => bail!(UnsupportedDtype, "expected a type, not {type_}"),
    })
}

fn callable(_: &mut Runtime<'_, '_>, call: Call) -> Result<Val> {
    Ok(Val::Bool(match call.positional(1, 1)?[0] {
        Val::Builtin(builtin) => !matches!(builtin, Builtin::Module(_) | Builtin::Subscripted(_)),
        ref other => matches!(other, Val::Function(_) | Val::Method(_) | Val::DType(_)),
    }))
}

/// Here, numbers and lists have the attributes of arrays too, so only the common tests for an array are answered.
fn hasattr(rt: &mut Runtime<'_, '_>, call: Call) -> Result<Val> {
    let [value, Val::Str(name)] = call.positional(2, 2)? else {
        bail!(UnsupportedDtype, "the name must be a string")
    };
    Ok(Val::Bool(match &*name.text {
        "shape" | "dtype" | "ndim" | "size" | "__array__"
            if !matches!(value, Val::Builtin(_) | Val::DType(_)) =>
        {
            value.is_numpy()
        }
        "__len__" | "__iter__"
            if !matches!(value, Val::Array(x) if x.rank() == 0) && !matches!(value, Val::Iterator(_)) =>
        {
            rt.length(value).is_some()
        }
        name => bail!(InvalidArgument, "cannot tell whether {value} has {name:?} in Python; use isinstance"),
    }))
}

/// The arrays that have been printed so far, which are then no longer outputs.
fn take_printed(rt: &mut Runtime<'_, '_>, call: Call) -> Result<Val> {
    call.positional(0, 0)?;
    let mut items = rt.heap.with_capacity(rt.printed.len())?;
    std::mem::take(&mut rt.printed)
        .into_iter()
        .try_for_each(|node| items.push(rt.input(node.into(), false)?))?;
    Ok(Val::tuple(items))
}

/// Adds the arrays and the numbers among the arguments to the outputs.
fn print(rt: &mut Runtime<'_, '_>, call: Call) -> Result<Val> {
    let mut values: Vec<Val> = call.args.into_iter().rev().collect();
    while let Some(value) = values.pop() {
        rt.work(16)?;
        let is_numeric = |value: &Val| value.is_numpy() || value.number().is_some();
        // A list of numbers is one array, and so is a shape. Any other container is printed item by item.
        if is_numeric(&value)
            || value.with_items(|items| !items.is_empty() && items.iter().all(is_known)) == Some(true)
        {
            let object = match rt.object(&value)? {
                Object::Tuple(items) => Object::List(items),
                object => object,
            };
            let mut printed = Vec::new();
            spread(rt.g, "print".into(), &object, &mut printed)?;
            rt.printed.extend(printed.into_iter().map(|(_, value)| value));
        } else if let Val::Dict(dict) = &value {
            values.extend(dict.borrow().values.borrow().iter().rev().cloned());
        } else {
            value.with_items(|items| values.extend(items.iter().rev().cloned()));
        }
        rt.heap.with_capacity(values.len())?;
    }
    Ok(Val::None)
}
