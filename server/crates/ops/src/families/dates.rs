//! Ops that make single dates and durations, and find the missing ones.

use std::sync::Arc;

use arrayd_graph::{Builder, Value};
use arrayd_tensor::{DType, Result, TimeUnit, bail};

use crate::Op;
use crate::elementwise::unsupported;
use crate::literal::to_tensor;
use crate::object::Object;
use crate::times::{is_same_kind, with_inferred_unit};

pub(super) fn ops() -> Vec<Op> {
    vec![
        Op::new("datetime64(value=None, unit=None)", single(DType::Datetime))
            .summary(
                "A date from ISO 8601 text, from `\"NaT\"`, from another date, or from a count of `unit` since 1970. \
                 Without a `unit`, the last field of the text decides it.",
            )
            .example("datetime64(\"2008-01\") + arange(3)"),
        Op::new("timedelta64(value=0, unit=None)", single(DType::Timedelta))
            .summary("A duration from a count of `unit`, from `\"NaT\"`, or from another duration.")
            .example("datetime64(\"2008-02-28\") + timedelta64(36, \"h\")"),
        Op::new("isnat(x)", is_nat)
            .summary("Where a date or a duration is NaT, which stands for a missing one.")
            .example("isnat(array([\"2008-01-31\", \"NaT\"], \"datetime64[D]\"))"),
    ]
}

fn single(family: fn(TimeUnit) -> DType) -> impl Fn(&mut Builder, Object, Option<Arc<str>>) -> Result<Value> {
    move |g, value, unit| {
        let dtype = family(unit.map_or(Ok(TimeUnit::Generic), |unit| unit.parse())?);
        let dtype = with_inferred_unit(g, &value, dtype)?;
        match &value {
            Object::Tensor(x)
                if x.rank() == 0 && (x.dtype().is_integer() || is_same_kind(x.dtype(), dtype)) => {}
            Object::Tensor(_) | Object::List(_) | Object::Tuple(_) => {
                bail!(UnsupportedDtype, "cannot make a single {dtype} of {value}; use astype or array")
            }
            _ => {}
        }
        to_tensor(g, &value, Some(dtype))
    }
}

fn is_nat(g: &mut Builder, x: Value) -> Result<Value> {
    if x.dtype().is_time() { g.is_nat(&x) } else { Err(unsupported(x.dtype())) }
}
