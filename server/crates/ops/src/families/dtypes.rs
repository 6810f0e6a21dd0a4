//! Questions about dtypes. The answers are plain values, for use in the rest of a program.

use std::sync::Arc;

use arrayd_graph::Builder;
use arrayd_request::hint_or_choices;
use arrayd_tensor::{DType, Kind, Result, Scalar, bail};

use crate::argument::Argument;
use crate::limits::Limits;
use crate::object::Object;
use crate::promotion::{self, Operand};
use crate::{Op, Yields, times};

/// The standard's names for groups of dtypes.
const GROUPS: [(&str, &[Kind]); 6] = [
    ("signed integer", &[Kind::Signed]),
    ("unsigned integer", &[Kind::Unsigned]),
    ("integral", &[Kind::Signed, Kind::Unsigned]),
    ("real floating", &[Kind::Float]),
    ("complex floating", &[Kind::Complex]),
    ("numeric", &[Kind::Signed, Kind::Unsigned, Kind::Float, Kind::Complex]),
];

const FLOAT_LIMITS: &[&str] =
    &["bits", "eps", "max", "min", "smallest_normal", "tiny", "smallest_subnormal", "dtype"];
const INTEGER_LIMITS: &[&str] = &["bits", "max", "min", "dtype"];

pub(super) fn ops() -> Vec<Op> {
    vec![
        Op::new("result_type(*arrays_and_dtypes)", result_type)
            .yields(Yields::Dtype, &[])
            .summary("The dtype in which these tensors, dtypes and plain numbers would meet.")
            .example("zeros(2, result_type(int8, uint8, 1))"),
        Op::new("promote_types(type1, type2)", |_: &mut Builder, a: DType, b: DType| a.try_promote(b).map(Object::DType))
            .yields(Yields::Dtype, &[])
            .summary("The smallest dtype that both can be safely cast to.")
            .example("zeros(2, promote_types(int32, float32))"),
        Op::new("can_cast(from_, to, casting=\"safe\")", can_cast)
            .yields(Yields::Plain, &[])
            .summary("Whether the rule `casting` allows a cast: `\"no\"`, `\"equiv\"`, `\"safe\"`, `\"same_kind\"` or `\"unsafe\"`.")
            .example("can_cast(int32, float32)"),
        Op::new("isdtype(dtype, kind)", is_dtype)
            .yields(Yields::Plain, &[])
            .summary(
                "Whether `dtype` is `kind`, or any in a tuple: a dtype, `\"signed integer\"`, `\"unsigned integer\"`, \
                 `\"integral\"`, `\"real floating\"`, `\"complex floating\"` or `\"numeric\"`.",
            )
            .example("isdtype(uint8, \"integral\")"),
        Op::new("finfo(type|dtype)", float_limits)
            .yields(Yields::Plain, FLOAT_LIMITS)
            .summary(
                "The limits of a float, or of a complex dtype's parts, each in that `dtype`: `eps`, `max`, `min`, \
                 `smallest_normal` or `tiny`, and `smallest_subnormal`. `bits` is a plain integer.",
            )
            .example("finfo(float64).eps"),
        Op::new("iinfo(type|int_type)", integer_limits)
            .yields(Yields::Plain, INTEGER_LIMITS)
            .summary("The limits of an integer dtype, as plain numbers: `bits`, `max`, `min`, and the `dtype`.")
            .example("iinfo(int16).max"),
    ]
}

/// A dtype, or a tensor that stands for its own.
struct Typed(DType);

impl Argument for Typed {
    fn from_object(g: &mut Builder, object: &Object) -> Result<Self> {
        match object {
            Object::Tensor(x) => Ok(Self(x.dtype())),
            other => DType::from_object(g, other).map(Self),
        }
    }
}

fn result_type(g: &mut Builder, items: Vec<Object>) -> Result<Object> {
    if items.is_empty() {
        bail!(InvalidArgument, "needs at least one tensor, dtype or number");
    }
    let operand = |item: &Object| match item {
        Object::Number(number) => Ok(Operand::Weak(*number)),
        other => {
            let Typed(dtype) = Typed::from_object(g, other)?;
            g.scalar(Scalar::Int(0), dtype).map(Operand::Strong)
        }
    };
    let operands = items.iter().map(operand).collect::<Result<Vec<_>>>()?;
    Ok(Object::DType(times::promoted(&operands)?.unwrap_or_else(|| promotion::result_type(&operands))))
}

fn can_cast(_: &mut Builder, Typed(from): Typed, to: DType, casting: Arc<str>) -> Result<Scalar> {
    Ok(Scalar::Bool(match &*casting {
        "no" | "equiv" => from == to,
        "safe" => times::is_safe(from, to),
        "same_kind" => times::is_same_kind(from, to),
        "unsafe" => true,
        _ => {
            let hint = hint_or_choices(&casting, ["no", "equiv", "safe", "same_kind", "unsafe"]);
            bail!(InvalidArgument, "unknown casting {casting:?}{hint}")
        }
    }))
}

fn is_dtype(g: &mut Builder, dtype: DType, kinds: Vec<Object>) -> Result<Scalar> {
    let mut matches = false;
    for kind in &kinds {
        matches |= match (kind, DType::from_object(g, kind)) {
            (Object::Str(name), Err(_)) => match GROUPS.iter().find(|(group, _)| **group == **name) {
                Some((_, members)) => members.contains(&dtype.kind()),
                None => {
                    let hint = hint_or_choices(name, GROUPS.map(|(group, _)| group));
                    bail!(InvalidArgument, "unknown kind {name:?}{hint}")
                }
            },
            (_, other) => other? == dtype,
        };
    }
    Ok(Scalar::Bool(matches))
}

fn float_limits(g: &mut Builder, Typed(dtype): Typed) -> Result<Object> {
    let dtype = dtype.real();
    if dtype.kind() != Kind::Float {
        bail!(InvalidArgument, "{dtype} is not a float; use iinfo for integers");
    }
    let Limits { epsilon, least, least_normal, greatest } = Limits::of(dtype);
    let mut items = vec![Object::int(8 * dtype.size())];
    for limit in [epsilon, greatest, -greatest, least_normal, least_normal, least] {
        items.push(g.scalar(Scalar::Float(limit), dtype)?.into());
    }
    items.push(Object::DType(dtype));
    Object::named(g, FLOAT_LIMITS, items)
}

fn integer_limits(g: &mut Builder, Typed(dtype): Typed) -> Result<Object> {
    let Some((min, max)) = dtype.integer_range() else {
        bail!(InvalidArgument, "{dtype} is not an integer; use finfo for floats");
    };
    let items = [
        Object::int(8 * dtype.size()),
        Scalar::Int(max).into(),
        Scalar::Int(min).into(),
        Object::DType(dtype),
    ];
    Object::named(g, INTEGER_LIMITS, items)
}
