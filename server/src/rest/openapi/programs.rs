//! Published programs in `/openapi.json`: what their routes take, and a path for each with its own inputs.
#![expect(dead_code, reason = "these types only describe")]

use std::collections::BTreeMap;
use std::sync::Arc;

use arrayd_engine::{DeclaredInput, Published};
use arrayd_request::Arg;
use arrayd_tensor::{DType, Kind};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use utoipa::openapi::path::{HttpMethod, ParameterIn, PathItem};
use utoipa::openapi::schema::{AdditionalProperties, AnyOfBuilder, ArrayBuilder, SchemaType};
use utoipa::openapi::{Content, ObjectBuilder, OpenApi, RefOr, Schema, Type};
use utoipa::{IntoParams, ToSchema};

use crate::metadata::Dtype;

/// What one schema, parameter or response takes, with its text.
const SCHEMA_BYTES: usize = 1 << 10;

/// What is escaped where a program's name is part of a path.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'_').remove(b'-').remove(b'/');

#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
pub struct ProgramName {
    /// The program's name, which follows the rules for the name of an array.
    #[param(example = "scale", min_length = 1)]
    name: String,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Version {
    /// The number of the version. By default it is the newest.
    version: Option<u64>,
}

/// A program to publish.
#[derive(ToSchema)]
#[schema(as = Definition, examples(json!({"expr": "x * 2", "inputs": {"x": {"dtype": "float32", "shape": [null]}}})))]
#[serde(deny_unknown_fields)]
pub struct DefinitionSchema {
    /// The program as text, in a subset of Python.
    expr: String,
    /// What a caller gives it, by name and in order.
    inputs: Option<Inputs>,
    /// The names to return. By default the last value comes back, as `result`.
    outputs: Option<Vec<String>>,
    /// What it does, for its callers.
    summary: Option<String>,
}

/// The inputs that a program declares, by name.
#[derive(ToSchema)]
pub struct Inputs(BTreeMap<String, Input>);

/// A declared input.
#[derive(ToSchema)]
#[serde(deny_unknown_fields)]
struct Input {
    /// The dtype that it is converted to. Without one it stays as it is sent.
    dtype: Option<Dtype>,
    /// The length of each axis, with null for any length. Without a shape it may have any.
    shape: Option<Vec<Option<u64>>>,
    /// Its value when a call leaves it out.
    default: Option<Value>,
}

/// About the memory that the path of `program` takes while the document is made.
pub fn bytes(program: &Published) -> usize {
    let input = |input: &DeclaredInput| {
        let elements = if let Some(Arg::Tensor(default)) = &input.default { default.size() } else { 0 };
        SCHEMA_BYTES * (2 + input.shape.as_ref().map_or(0, Vec::len)) + 2 * size_of::<Value>() * elements
    };
    32 * SCHEMA_BYTES + program.inputs.iter().map(input).sum::<usize>()
}

/// Adds the path of each of `programs`: a copy of the general one, with the program's own inputs.
pub fn add(api: &mut OpenApi, programs: &[Arc<Published>]) {
    let general = api.paths.paths.get("/v1/programs/{name}").and_then(|item| item.post.clone());
    let Some(mut general) = general else { return };
    let is_name = |parameter: &RefOr<_>| {
        matches!(
            parameter,
            RefOr::T(utoipa::openapi::path::Parameter { parameter_in: ParameterIn::Path, .. })
        )
    };
    general.parameters.iter_mut().for_each(|parameters| parameters.retain(|parameter| !is_name(parameter)));
    for program in programs {
        let (mut call, path) = (general.clone(), utf8_percent_encode(&program.name, ESCAPED));
        call.operation_id = Some(format!("call_program_{path}"));
        call.summary = Some(format!("Calls {}.", program.name));
        call.description = Some(
            format!("{}\n\nThese are the inputs of version {}.", program.summary, program.version)
                .trim()
                .into(),
        );
        if let Some(RefOr::T(body)) = &mut call.request_body {
            let content = Content::new(Some(inputs(&program.inputs)));
            body.content.insert("application/json".to_owned(), content.into());
        }
        api.paths.paths.insert(format!("/v1/programs/{path}"), PathItem::new(HttpMethod::Post, call));
    }
}

fn inputs(declared: &[DeclaredInput]) -> Schema {
    let add = |object: ObjectBuilder, input: &DeclaredInput| {
        let object = object.property(&input.name, value(input));
        if input.default.is_none() { object.required(&input.name) } else { object }
    };
    let object = declared.iter().fold(ObjectBuilder::new(), add);
    object.additional_properties(Some(AdditionalProperties::FreeForm(false))).into()
}

/// A value for `input`: nested lists of its shape, or a tensor object.
fn value(input: &DeclaredInput) -> Schema {
    let element = ObjectBuilder::new().schema_type(match input.dtype.map(DType::kind) {
        _ if input.shape.is_none() => SchemaType::AnyValue,
        Some(Kind::Bool) => Type::Boolean.into(),
        Some(Kind::Signed | Kind::Unsigned | Kind::Timedelta) => Type::Integer.into(),
        Some(Kind::Float) => Type::Number.into(),
        Some(Kind::Datetime) => Type::String.into(),
        Some(Kind::Complex) | None => SchemaType::AnyValue,
    });
    let list_of = |items: Schema, &len: &Option<usize>| {
        ArrayBuilder::new().items(RefOr::T(items)).min_items(len).max_items(len).into()
    };
    let lists = input.shape.iter().flatten().rev().fold(element.into(), list_of);
    let tensor =
        ObjectBuilder::new().required("data").description(Some("A tensor with `data`, `dtype` and `shape`."));
    let dtype = input.dtype.map_or("Any dtype", DType::name);
    let shape = input
        .shape
        .as_ref()
        .map_or("any shape".to_owned(), |shape| format!("the shape {}", serde_json::json!(shape)));
    let default = input.default_to_json().ok().flatten().and_then(|text| serde_json::from_str(&text).ok());
    let either = AnyOfBuilder::new().item(lists).item(tensor);
    Schema::AnyOf(either.description(Some(format!("{dtype}, with {shape}."))).default(default).build())
}
