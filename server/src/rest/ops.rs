//! `/v1/ops`: the catalogue, and calls of a single op.

use arrayd_engine::{Op, Param, catalogue, find_op};
use arrayd_memory::Memory;
use arrayd_request::{Arg, arguments_from_json};
use arrayd_tensor::{Code, Error, Result, bail};

use super::body::{Content, typed_value};
use super::call::{Call, Named};
use super::compute::Options;
use super::documents::{self, Catalogue, json};
use super::multipart::{Parts, boundary};
use super::openapi::{parameters, schemas};
use super::problem::Answer;
use super::query::Query;
use super::results;
use crate::arrays::single_step;
use crate::upload::Inputs;

/// Lists the ops that programs can call.
#[utoipa::path(
    get, path = "/v1/ops", tag = "Ops", operation_id = "list_ops",
    responses((status = OK, description = "The catalogue.", body = Catalogue)),
)]
pub async fn list(call: Call) -> Answer {
    Query::of(&call.uri)?.finish()?;
    Ok(json(&Catalogue { ops: catalogue().iter().map(documents::Op::from).collect() }))
}

/// Describes an op.
#[utoipa::path(
    get, path = "/v1/ops/{op}", tag = "Ops", operation_id = "describe_op",
    params(parameters::OpName),
    responses((status = OK, description = "Its entry in the catalogue.", body = documents::Op)),
)]
pub async fn describe(Named(name, call): Named) -> Answer {
    Query::of(&call.uri)?.finish()?;
    let op = find_op(&name).map_err(|unknown| Error::new(Code::NotFound, unknown.message()))?;
    Ok(json(&documents::Op::from(op)))
}

/// Runs one op.
///
/// Any other query parameter is an argument of that name, as in `?k=1&axis=0`.
#[utoipa::path(
    method(post, put), path = "/v1/ops/{op}", tag = "Ops", operation_id = "call_op",
    params(parameters::OpName, parameters::Options, parameters::Style, parameters::RawBody),
    request_body(
        description = "The arguments by name, as an object or a form; or one tensor as the first argument.",
        content(
            (schemas::Arguments = "application/json"),
            (Object = "multipart/form-data"),
            (schemas::Binary = "application/vnd.apache.arrow.stream"),
            (schemas::Binary = "application/x-npy"),
            (schemas::Binary = "application/octet-stream"),
        ),
    ),
    responses(schemas::Computed),
)]
pub async fn call(Named(name, mut call): Named) -> Answer {
    let op = find_op(&name)?;
    let mut query = Query::of(&call.uri)?;
    let style = results::style(&mut query, &call.headers)?;
    let options = Options::take(&mut query)?;
    let (mut args, mut kwargs) = read_arguments(&mut call, query).await?;
    spread_variadic(op, &mut args, &mut kwargs, call.engine.memory())?;
    let request = options.apply(single_step(&name, args, kwargs));
    let reply = call.engine.run(request, results::terms(style, &call)).await?;
    results::respond(reply, style, call).await
}

/// The arguments by position, of which a binary body is the only one, and those by name.
async fn read_arguments(call: &mut Call, query: Query) -> Result<(Vec<Arg>, Vec<(String, Arg)>)> {
    let memory = call.engine.memory();
    let (mut args, mut kwargs) = (Vec::new(), Inputs::new(memory)?);
    for (name, text) in query.rest() {
        let value = typed_value(&text, &Arg::from_json, memory)
            .map_err(|error| error.about(format_args!("argument {name:?}")))?;
        kwargs.add(name, value)?;
    }
    let length = call.body.length();
    let body = Content::open(&mut call.body, &call.headers, length, memory).await?;
    if body.is_binary() {
        args.push(Arg::from(body.tensor().await?));
    } else if let Some(boundary) = boundary(&call.headers)? {
        let mut parts = Parts::new(body, boundary, memory);
        while let Some(part) = parts.next().await? {
            let (name, value) = part.argument().await?;
            kwargs.add(name, value)?;
        }
    } else if !body.is_absent() {
        kwargs.extend(body.parse(arguments_from_json).await?)?;
    }
    Ok((args, kwargs.finish()))
}

/// Passes a variadic parameter such as `*keys` by position. In this route every argument has a name, but a
/// variadic one cannot be bound by name. So its list is spread out after the arguments that precede it.
fn spread_variadic(
    op: &Op,
    args: &mut Vec<Arg>,
    kwargs: &mut Vec<(String, Arg)>,
    memory: &Memory,
) -> Result<()> {
    let mut take = |param: &Param| {
        let at = kwargs
            .iter()
            .position(|(name, _)| name == param.name || param.aliases.contains(&name.as_str()))?;
        Some(kwargs.remove(at).1)
    };
    let Some(variadic) = op.params.iter().position(|param| param.variadic) else { return Ok(()) };
    let Some(spread) = take(&op.params[variadic]) else { return Ok(()) };
    for param in op.params[..variadic].iter().skip(args.len()) {
        let Some(value) = take(param) else {
            bail!(InvalidArgument, "{} needs the argument {:?}", op.name, param.name)
        };
        args.push(value);
    }
    match spread {
        Arg::List(items) => args.extend(items),
        Arg::Numbers(list) => args.extend(list.spread(memory)?),
        single => args.push(single),
    }
    Ok(())
}
