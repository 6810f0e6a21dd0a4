//! The JSON that describes things: stored arrays, plans and ops.

use arrayd_engine as engine;
use arrayd_store as store;
use axum::http::HeaderValue;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use crate::metadata::{Dtype, Group, UnavailableMount, Unreadable};
pub use crate::metadata::{Metadata, to_json};

/// A response whose body is `document`, on a line of its own.
pub fn json(document: &impl Serialize) -> Response {
    let mut text = to_json(document);
    text.push(b'\n');
    ([(CONTENT_TYPE, HeaderValue::from_static("application/json"))], text).into_response()
}

/// An output that is described, but not sent.
#[derive(Serialize, ToSchema)]
pub struct Omitted<'a> {
    /// Its name in the program.
    name: &'a str,
    /// The type of its elements.
    #[schema(value_type = Dtype)]
    dtype: &'a str,
    /// The length of each axis.
    shape: &'a [usize],
}

impl<'a> From<&'a engine::Output> for Omitted<'a> {
    fn from(engine::Output { name, dtype, shape }: &'a engine::Output) -> Self {
        Self { name, dtype: dtype.name(), shape }
    }
}

/// The outcome of renewing by prefix.
#[derive(Serialize, ToSchema)]
pub struct Renewed {
    /// How many ttls started afresh.
    pub renewed: usize,
}

/// The outcome of dropping by prefix.
#[derive(Serialize, ToSchema)]
pub struct Deleted {
    /// How many arrays were dropped.
    pub deleted: usize,
}

/// What a name stands for.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum Described<'a> {
    /// An array.
    Array(Metadata<'a>),
    /// A group.
    Group(Group<'a>),
}

/// A page of stored arrays.
#[derive(Serialize, ToSchema)]
pub struct Page<'a> {
    /// The arrays, in order of name.
    arrays: Vec<Metadata<'a>>,
    /// The `page_token` of the next page, or null on the last.
    #[schema(required)]
    next_page_token: Option<String>,
    /// The mounts whose arrays are missing from this page, if there are any.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    unavailable_mounts: Vec<UnavailableMount<'a>>,
    /// The files, and the things in files, that cannot be read, if there are any.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    unreadable: Vec<Unreadable<'a>>,
}

impl<'a> From<&'a store::Page> for Page<'a> {
    fn from(page: &'a store::Page) -> Self {
        Self {
            arrays: page.arrays.iter().map(Metadata::from).collect(),
            next_page_token: page.next.clone(),
            unreadable: page.unreadable.iter().map(Unreadable::from).collect(),
            unavailable_mounts: page.unavailable.iter().map(UnavailableMount::from).collect(),
        }
    }
}

/// What a program would give, and how.
#[derive(Serialize, ToSchema)]
pub struct Plan<'a> {
    /// False if planning stopped where a shape depends on data.
    complete: bool,
    /// The step at which it stopped.
    #[schema(required)]
    step: Option<&'a str>,
    /// Where the program would run: `cpu` or `gpu`.
    device: &'a str,
    /// What it would return.
    outputs: Vec<PlannedOutput<'a>>,
    /// The passes that are left after folding and fusion. They are for people, and may change between releases.
    plan: Vec<Stage<'a>>,
    /// How those would be run.
    schedule: Schedule<'a>,
}

/// The schedule of a plan. If the plan is not complete, it covers only the values that are known.
#[derive(Serialize, ToSchema)]
struct Schedule<'a> {
    /// A line for each step, with its tiles and the buffers that it reads and frees. They are for people, and may change
    /// between releases.
    steps: &'a [String],
    /// The most memory that the request would hold, which a run reserves.
    #[schema(required)]
    peak_bytes: Option<usize>,
    /// About how many chunks it would read from storage.
    #[schema(required)]
    read_chunks: Option<usize>,
    /// Their size once they are decoded.
    #[schema(required)]
    read_bytes: Option<usize>,
    /// Why a run would be refused, in which case the figures are null.
    #[schema(required)]
    refusal: Option<&'a str>,
}

/// An output of a plan.
#[derive(Serialize, ToSchema)]
struct PlannedOutput<'a> {
    /// Its name in the program.
    name: &'a str,
    /// The type of its elements, or null where data decides.
    #[schema(required, value_type = Option<Dtype>)]
    dtype: Option<&'a str>,
    /// The length of each axis, or null where data decides.
    #[schema(required)]
    shape: Option<&'a [usize]>,
}

/// One pass of a plan.
#[derive(Serialize, ToSchema)]
struct Stage<'a> {
    /// Its number.
    id: usize,
    /// The kind of work.
    primitive: &'a str,
    /// What it computes.
    detail: &'a str,
    /// The numbers of the passes that it reads.
    inputs: &'a [usize],
    /// The type of its elements.
    #[schema(value_type = Dtype)]
    dtype: &'a str,
    /// The length of each axis.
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
        let engine::PlannedSchedule { ref steps, peak_bytes, read_chunks, read_bytes, ref refusal } =
            plan.schedule;
        Self {
            schedule: Schedule { steps, peak_bytes, read_chunks, read_bytes, refusal: refusal.as_deref() },
            complete: plan.stopped_at.is_none(),
            step: plan.stopped_at.as_deref(),
            device: plan.device.name(),
            outputs: plan.outputs.iter().map(output).collect(),
            plan: plan.stages.iter().map(stage).collect(),
        }
    }
}

/// The catalogue.
#[derive(Serialize, ToSchema)]
pub struct Catalogue<'a> {
    /// Every op.
    pub ops: Vec<Op<'a>>,
}

/// An entry of the catalogue.
#[derive(Serialize, ToSchema)]
pub struct Op<'a> {
    /// The Array API standard's name for it, or else NumPy's.
    name: &'a str,
    /// Its other names.
    aliases: &'a [&'a str],
    /// The heading that it stands under.
    family: &'a str,
    /// What it does.
    summary: &'a str,
    /// Its parameters, in positional order.
    params: Vec<Param<'a>>,
    /// A program that uses it.
    example: &'a str,
    /// What it gives for tensors: `tensor`, `tuple`, `tensors` (one or a tuple), `plain`, `dtype` or `nothing`.
    yields: &'a str,
    /// The names of a tuple's items.
    fields: &'a [&'a str],
}

/// A parameter of an op.
#[derive(Serialize, ToSchema)]
struct Param<'a> {
    /// Its name.
    name: &'a str,
    /// Its other names.
    aliases: &'a [&'a str],
    /// Its default as Python text, or null if it must be given.
    #[schema(required)]
    default: Option<&'a str>,
    /// Whether it can only be given by name.
    keyword_only: bool,
    /// Whether it takes all the remaining arguments.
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
