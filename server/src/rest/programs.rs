//! `/v1/programs`: publishes, lists, describes, calls and drops programs.

use std::sync::Arc;

use arrayd_engine::{Arguments, DeclaredInput, DeclaredOutput, Published, Terms};
use arrayd_formats::Format;
use arrayd_request::{Arg, Definition};
use arrayd_tensor::{Allocator, Result, bail, error};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::body::{Content, typed_value};
use super::call::{Call, Named};
use super::compute::Options;
use super::documents::json;
use super::multipart::{Parts, boundary};
use super::openapi::programs::{DefinitionSchema, Inputs, ProgramName, Version};
use super::openapi::{parameters, schemas};
use super::problem::Answer;
use super::query::Query;
use super::results;
use crate::access::Right;
use crate::tasks::bulk;

/// A page of a listing ends once it has about this many bytes.
const PAGE_BYTES: usize = 4 << 20;

/// One version of a published program.
#[derive(Serialize, ToSchema)]
pub struct Program<'a> {
    /// Its name.
    name: &'a str,
    /// This version's number.
    version: u64,
    /// The numbers of all the versions that there are.
    versions: Vec<u64>,
    /// What it does.
    summary: &'a str,
    /// What a caller gives it, by name and in order.
    #[schema(value_type = Inputs)]
    inputs: Box<RawValue>,
    /// What it returns. A listing gives the names alone.
    outputs: Vec<ProgramOutput>,
    /// Its text. It is absent from a listing, and for a caller that may only call it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    expr: Option<&'a str>,
}

/// An output of a published program.
#[derive(Serialize, ToSchema)]
struct ProgramOutput {
    /// Its name in a reply.
    name: String,
    /// The type of its elements, or null if that is not known.
    dtype: Option<&'static str>,
    /// The length of each axis, with null where that varies. It is null if the number of axes is not known.
    shape: Option<Vec<Option<usize>>>,
}

/// A page of programs.
#[derive(Serialize, ToSchema)]
pub struct Programs<'a> {
    /// The newest version of each, by name.
    programs: Vec<Program<'a>>,
    /// If there are more: the `after` of the next page.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    next: Option<&'a str>,
}

impl<'a> Program<'a> {
    fn new(program: &'a Published, outputs: Vec<DeclaredOutput>, call: &Call) -> Result<Self> {
        let inputs = RawValue::from_string(DeclaredInput::all_to_json(&program.inputs)?);
        let output = |DeclaredOutput { name, dtype, shape }| ProgramOutput {
            name,
            dtype: dtype.map(|dtype| dtype.name()),
            shape,
        };
        Ok(Self {
            name: &program.name,
            version: program.version,
            versions: call.engine.program_versions(&program.name),
            summary: &program.summary,
            inputs: inputs.map_err(|cause| error!(Internal, "a program's inputs are not JSON: {cause}"))?,
            outputs: outputs.into_iter().map(output).collect(),
            expr: None,
        })
    }

    /// All that the caller may know of `program`.
    async fn described(program: &'a Arc<Published>, call: &mut Call) -> Result<Self> {
        let outputs = call.engine.describe_outputs(program).await;
        let expr = call.engine.program_text(program).filter(|_| call.right >= Right::Read);
        Ok(Self { expr, ..Self::new(program, outputs, call)? })
    }
}

fn version(query: &mut Query) -> Result<Option<u64>> {
    query.number("version", "the number of a version")
}

/// Lists the programs that the caller may call.
#[utoipa::path(
    get, path = "/v1/programs", tag = "Programs", operation_id = "list_programs",
    params(
        ("prefix" = Option<String>, Query, description = "Only those whose names start with this."),
        ("after" = Option<String>, Query, description = "The `next` of the page before."),
    ),
    responses((status = OK, description = "The newest version of each.", body = Programs)),
)]
pub async fn list(call: Call) -> Answer {
    let mut query = Query::of(&call.uri)?;
    let [prefix, after] = ["prefix", "after"].map(|name| query.text(name).unwrap_or_default());
    query.finish()?;
    let all = call.engine.programs(&prefix);
    let rest = &all[all.partition_point(|program| program.name <= after)..];
    bulk(rest.len() << 12, || {
        let (mut programs, mut bytes) = (Vec::new(), 0);
        while let Some(program) = rest.get(programs.len()).filter(|_| bytes < PAGE_BYTES) {
            let entry = Program::new(program, program.named_outputs(), &call)?;
            let outputs = entry.outputs.iter().map(|output| output.name.len() + 40).sum::<usize>();
            bytes += entry.name.len()
                + entry.summary.len()
                + entry.inputs.get().len()
                + 8 * entry.versions.len()
                + outputs;
            programs.push(entry);
        }
        let next = programs.last().filter(|_| programs.len() < rest.len()).map(|last| last.name);
        Ok(json(&Programs { programs, next }))
    })
}

/// Describes a program.
#[utoipa::path(
    get, path = "/v1/programs/{name}", tag = "Programs", operation_id = "describe_program",
    params(ProgramName, Version),
    responses((status = OK, description = "That version.", body = Program)),
)]
pub async fn describe(Named(name, mut call): Named) -> Answer {
    let mut query = Query::of(&call.uri)?;
    let version = version(&mut query)?;
    query.finish()?;
    let program = call.engine.program(&name, version)?;
    Ok(json(&Program::described(&program, &mut call).await?))
}

/// Publishes a program as the next version of its name.
#[utoipa::path(
    put, path = "/v1/programs/{name}", tag = "Programs", operation_id = "publish_program",
    params(ProgramName),
    request_body = DefinitionSchema,
    responses((status = OK, description = "The new version.", body = Program)),
)]
pub async fn publish(Named(name, mut call): Named) -> Answer {
    call.engine.check_change(&name)?;
    Query::of(&call.uri)?.finish()?;
    let length = call.body.length();
    let body = Content::open(&mut call.body, &call.headers, length, call.engine.memory()).await?;
    let program = call.engine.publish(name, body.parse(Definition::from_json).await?).await?;
    Ok(json(&Program::described(&program, &mut call).await?))
}

/// Drops one version of a program, or all of them.
#[utoipa::path(
    delete, path = "/v1/programs/{name}", tag = "Programs", operation_id = "delete_program",
    params(ProgramName, ("version" = Option<u64>, Query, description = "The one version to drop.")),
    responses((status = NO_CONTENT, description = "They are gone. Their numbers are not used again.")),
)]
pub async fn delete(Named(name, call): Named) -> Answer {
    let mut query = Query::of(&call.uri)?;
    let version = version(&mut query)?;
    query.finish()?;
    call.engine.delete_program(name, version).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// Calls a program.
///
/// Any other query parameter is an input of that name, as in `?gain=2`.
#[utoipa::path(
    post, path = "/v1/programs/{name}", tag = "Programs", operation_id = "call_program",
    params(ProgramName, Version, parameters::Options, parameters::Style, parameters::Abridged, parameters::RawBody),
    request_body(
        description = "The inputs by name, as an object or a form; or one tensor as the first input that still needs a value.",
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
    let mut query = Query::of(&call.uri)?;
    let program = call.engine.program(&name, version(&mut query)?)?;
    let style = results::style(&mut query, &call.headers)?;
    let max_elements = query.number("max_elements", "a count")?;
    if max_elements.is_some() && style.format != Format::Json {
        return Err(error!(InvalidArgument, "max_elements is only for JSON, not {}", style.format).into());
    }
    let Options { device, timeout } = Options::take(&mut query)?;
    let inputs = read_inputs(&program.inputs, &mut call, query).await?;
    let arguments = Arguments { inputs, device: device.unwrap_or_default(), timeout, outputs: None };
    let reply =
        call.engine.call(program, arguments, Terms { max_elements, ..results::terms(style, &call) }).await?;
    results::respond(reply, style, call).await
}

/// The values that the query and the body give for the `declared` inputs.
async fn read_inputs(
    declared: &[DeclaredInput],
    call: &mut Call,
    query: Query,
) -> Result<Vec<(String, Arg)>> {
    let (memory, mut inputs) = (call.engine.memory(), Vec::new());
    for (name, text) in query.rest() {
        let input = &declared[DeclaredInput::find(declared, &name)?];
        let value = typed_value(&text, &|text, memory| input.value_from_json(text, memory), memory);
        inputs.push((name, value.map_err(|error| input.blame(error))?));
    }
    let length = call.body.length();
    let body = Content::open(&mut call.body, &call.headers, length, memory).await?;
    if body.is_binary() {
        let open = declared.iter().filter(|input| inputs.iter().all(|(name, _)| *name != input.name));
        let Some(input) = open.min_by_key(|input| input.default.is_some()) else {
            bail!(InvalidArgument, "the body is a tensor, and the program has no input left for it")
        };
        let tensor = Box::pin(body.tensor()).await.map_err(|error| input.blame(error))?;
        inputs.push((input.name.clone(), tensor.into()));
    } else if let Some(boundary) = boundary(&call.headers)? {
        let mut parts = Box::new(Parts::new(body, boundary, memory));
        while let Some(part) = Box::pin(parts.next()).await? {
            let input = &declared[DeclaredInput::find(declared, &part.name)?];
            if inputs.iter().any(|(name, _)| *name == part.name) {
                bail!(InvalidArgument, "the input {:?} is given twice", part.name);
            }
            let from_json = |text: &[u8], memory: &Allocator| input.value_from_json(text, memory);
            inputs.push(Box::pin(part.value("input", &from_json)).await?);
        }
    } else if !body.is_absent() {
        let mut values =
            body.parse(|text, memory| DeclaredInput::values_from_json(declared, text, memory)).await?;
        values.append(&mut inputs);
        return Ok(values);
    }
    Ok(inputs)
}
