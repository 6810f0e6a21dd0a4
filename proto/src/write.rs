//! Requests to messages.

use std::collections::BTreeMap;

use arrayd_request::{Arg, MAX_ARG_DEPTH, Program, Request, Step};
use arrayd_tensor::{Allocator, Result, Scalar, Tensor, bail};

use crate::v1::argument::Kind;
use crate::{v1, write_shape};

/// The message for `request`, with its tensors inline and raw. It asks for outputs in Arrow.
pub fn write_request(request: &Request) -> Result<v1::RunRequest> {
    let (expr, steps) = match &request.program {
        Program::Expr(text) => (text.clone(), Vec::new()),
        Program::Steps(steps) => (String::new(), steps.iter().map(write_step).collect::<Result<_>>()?),
    };
    Ok(v1::RunRequest {
        expr,
        steps,
        inputs: write_named(&request.inputs)?,
        outputs: request.outputs.clone().unwrap_or_default(),
        no_outputs: request.outputs.as_ref().is_some_and(Vec::is_empty),
        device: request.device.name().to_owned(),
        timeout: request.timeout.map(|timeout| timeout.as_secs_f64()),
        encoding: v1::Encoding::Arrow.into(),
        flat: false,
    })
}

/// The message for one value, with its tensors inline and raw.
pub fn write_argument(arg: &Arg) -> Result<v1::Argument> {
    write_arg(arg, 0)
}

fn write_step(step: &Step) -> Result<v1::Step> {
    let in_step = |error: arrayd_tensor::Error| error.in_step(&step.id, &step.op);
    Ok(v1::Step {
        id: step.id.clone(),
        op: step.op.clone(),
        args: write_all(&step.args, 0).map_err(in_step)?,
        kwargs: write_named(&step.kwargs).map_err(in_step)?,
    })
}

fn write_named(args: &[(String, Arg)]) -> Result<BTreeMap<String, v1::Argument>> {
    let mut named = BTreeMap::new();
    for (name, arg) in args {
        if named.insert(name.clone(), write_arg(arg, 0)?).is_some() {
            bail!(InvalidArgument, "{name:?} is given twice");
        }
    }
    Ok(named)
}

fn write_all(args: &[Arg], depth: usize) -> Result<Vec<v1::Argument>> {
    args.iter().map(|arg| write_arg(arg, depth)).collect()
}

fn write_arg(arg: &Arg, depth: usize) -> Result<v1::Argument> {
    let kind = match arg {
        Arg::None => Kind::None(true),
        Arg::Number(Scalar::Bool(value)) => Kind::Bool(*value),
        Arg::Number(Scalar::Int(value)) => match (i64::try_from(*value), u64::try_from(*value)) {
            (Ok(value), _) => Kind::Int(value),
            (_, Ok(value)) => Kind::Uint(value),
            _ => bail!(InvalidArgument, "the integer {value} does not fit in 64 bits"),
        },
        Arg::Number(Scalar::Float(value)) => Kind::Float(*value),
        &Arg::Number(Scalar::Complex(real, imag)) => Kind::Complex(v1::Complex { real, imag }),
        Arg::Str(text) => Kind::String(text.clone()),
        Arg::Tensor(tensor) => Kind::Tensor(Box::new(write_tensor(tensor))),
        Arg::Ref(name) => Kind::Ref(name.clone()),
        Arg::Ellipsis => Kind::Ellipsis(true),
        Arg::List(_) | Arg::Slice(_) if depth == MAX_ARG_DEPTH => {
            bail!(TooLarge, "an argument is nested past the limit of {MAX_ARG_DEPTH} deep")
        }
        Arg::List(items) => Kind::List(v1::List { items: write_all(items, depth + 1)? }),
        Arg::Numbers(list) => return write_arg(&Arg::List(list.spread(&Allocator::heap())?), depth),
        Arg::Slice(parts) => {
            let [start, stop, step] = parts.each_ref().map(|part| write_arg(part, depth + 1).map(Box::new));
            Kind::Slice(Box::new(v1::Slice { start: Some(start?), stop: Some(stop?), step: Some(step?) }))
        }
    };
    Ok(v1::Argument { kind: Some(kind) })
}

fn write_tensor(tensor: &Tensor) -> v1::Tensor {
    v1::Tensor {
        encoding: v1::Encoding::Raw.into(),
        dtype: tensor.dtype().name().to_owned(),
        shape: write_shape(tensor.shape()),
        data: tensor.dense_bytes().unwrap_or_else(|| tensor.elements().flatten().copied().collect()),
    }
}
