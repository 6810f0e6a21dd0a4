//! The JSON that describes things: stored arrays, plans and ops.

use arrayd_engine as engine;
use arrayd_store as store;
use axum::http::HeaderValue;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::value::RawValue;

/// A response whose body is `document`, on a line of its own.
pub fn json(document: &impl Serialize) -> Response {
    let mut text = to_json(document);
    text.push(b'\n');
    ([(CONTENT_TYPE, HeaderValue::from_static("application/json"))], text).into_response()
}

/// The text of `document`.
pub fn to_json(document: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(document).expect("documents have only strings as keys")
}

/// A stored array.
#[derive(Serialize)]
pub struct Metadata<'a> {
    name: &'a str,
    dtype: &'a str,
    shape: &'a [usize],
    version: u64,
    durable: bool,
    ttl: Option<f64>,
    #[serde(flatten)]
    zarr: Option<Zarr<'a>>,
}

#[derive(Serialize)]
struct Zarr<'a> {
    dims: Option<&'a [Option<String>]>,
    chunks: &'a [usize],
    attrs: Option<&'a RawValue>,
}

impl<'a> From<&'a store::Metadata> for Metadata<'a> {
    fn from(
        store::Metadata { name, dtype, shape, version, durable, ttl, zarr }: &'a store::Metadata,
    ) -> Self {
        let ttl = ttl.map(|ttl| ttl.as_secs_f64());
        let zarr = zarr.as_deref().map(|store::ZarrMetadata { dims, chunks, attrs }| Zarr {
            dims: dims.as_deref(),
            chunks,
            attrs: serde_json::from_str(attrs).ok(),
        });
        Self { name, dtype: dtype.name(), shape, version: *version, durable: *durable, ttl, zarr }
    }
}

/// A page of stored arrays.
#[derive(Serialize)]
pub struct Page<'a> {
    arrays: Vec<Metadata<'a>>,
    next_page_token: Option<String>,
}

impl<'a> From<&'a store::Page> for Page<'a> {
    fn from(page: &'a store::Page) -> Self {
        Self { arrays: page.arrays.iter().map(Metadata::from).collect(), next_page_token: page.next.clone() }
    }
}

/// What a program would give, and how.
#[derive(Serialize)]
pub struct Plan<'a> {
    complete: bool,
    step: Option<&'a str>,
    device: &'a str,
    outputs: Vec<PlannedOutput<'a>>,
    plan: Vec<Stage<'a>>,
}

#[derive(Serialize)]
struct PlannedOutput<'a> {
    name: &'a str,
    dtype: Option<&'a str>,
    shape: Option<&'a [usize]>,
}

#[derive(Serialize)]
struct Stage<'a> {
    id: usize,
    primitive: &'a str,
    detail: &'a str,
    inputs: &'a [usize],
    dtype: &'a str,
    shape: &'a [usize],
}

impl<'a> From<&'a engine::Plan> for Plan<'a> {
    fn from(plan: &'a engine::Plan) -> Self {
        let output = |engine::PlannedOutput { name, dtype, shape }: &'a _| PlannedOutput {
            name,
            dtype: dtype.map(|dtype| dtype.name()),
            shape: shape.as_deref(),
        };
        let stage = |engine::PlannedStage { id, primitive, detail, inputs, dtype, shape }: &'a _| Stage {
            id: *id,
            primitive,
            detail,
            inputs,
            dtype: dtype.name(),
            shape,
        };
        Self {
            complete: plan.stopped_at.is_none(),
            step: plan.stopped_at.as_deref(),
            device: plan.device.name(),
            outputs: plan.outputs.iter().map(output).collect(),
            plan: plan.stages.iter().map(stage).collect(),
        }
    }
}

/// The catalogue.
#[derive(Serialize)]
pub struct Catalogue<'a> {
    /// Every op.
    pub ops: Vec<Op<'a>>,
}

/// An entry of the catalogue.
#[derive(Serialize)]
pub struct Op<'a> {
    name: &'a str,
    aliases: &'a [&'a str],
    family: &'a str,
    summary: &'a str,
    params: Vec<Param<'a>>,
    example: &'a str,
    yields: &'a str,
    fields: &'a [&'a str],
}

#[derive(Serialize)]
struct Param<'a> {
    name: &'a str,
    aliases: &'a [&'a str],
    default: Option<&'a str>,
    keyword_only: bool,
    variadic: bool,
}

impl<'a> From<&'a engine::Op> for Op<'a> {
    fn from(op: &'a engine::Op) -> Self {
        let param = |param: &'a engine::Param| Param {
            name: param.name,
            aliases: &param.aliases,
            default: param.default,
            keyword_only: param.keyword_only,
            variadic: param.variadic,
        };
        let params = op.params.iter().map(param).collect();
        Self {
            name: op.name,
            aliases: &op.aliases,
            family: op.family,
            summary: op.summary,
            params,
            example: op.example,
            yields: op.yields.name(),
            fields: op.fields,
        }
    }
}
