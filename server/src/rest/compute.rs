//! `/v1/run` and `/v1/plan`: a request from the query, a JSON body, parts, or one tensor.

use std::time::Duration;

use arrayd_engine::Terms;
use arrayd_formats::Format;
use arrayd_request::{Arg, Device, Program, Request};
use arrayd_tensor::{Allocator, Error, Result, bail, error};

use super::body::{Content, Pieces, utf8};
use super::call::Call;
use super::documents::{self, json};
use super::multipart::{Parts, boundary};
use super::openapi::{parameters, schemas};
use super::problem::Answer;
use super::query::Query;
use super::results;
use crate::incoming::blame_absent_x;
use crate::tasks::bulk;
use crate::upload::Inputs;

/// Runs a program.
///
/// Its saves commit together before the first byte of the reply. A failure after that byte aborts the response.
#[utoipa::path(
    method(post, put), path = "/v1/run", tag = "Compute",
    params(parameters::Program, parameters::Options, parameters::Style, parameters::Abridged, parameters::RawBody),
    request_body(
        description = "The request; or a form; or, with the program in the query, one tensor as the input `x`.",
        content(
            (schemas::Request = "application/json"),
            (schemas::Form = "multipart/form-data"),
            (schemas::Binary = "application/vnd.apache.arrow.stream"),
            (schemas::Binary = "application/x-npy"),
            (schemas::Binary = "application/octet-stream"),
        ),
    ),
    responses(schemas::Computed),
)]
pub async fn run(call: Call) -> Answer {
    run_on_terms(call, Ok(())).await
}

/// Runs a program from a link.
///
/// Following a link must change nothing, so `save` is refused.
#[utoipa::path(
    get,
    path = "/v1/run",
    tag = "Compute",
    params(parameters::Program, parameters::Options, parameters::Style, parameters::Abridged),
    responses(schemas::Computed)
)]
pub async fn run_link(call: Call) -> Answer {
    run_on_terms(call, Err(error!(InvalidArgument, "a GET request cannot save; send it with POST"))).await
}

async fn run_on_terms(mut call: Call, method_may_save: Result<()>) -> Answer {
    let mut query = Query::of(&call.uri)?;
    let style = results::style(&mut query, &call.headers)?;
    let max_elements = query.number("max_elements", "a count")?;
    if max_elements.is_some() && style.format != Format::Json {
        return Err(error!(InvalidArgument, "max_elements is only for JSON, not {}", style.format).into());
    }
    let (request, body) = read_request(&mut call, query).await?;
    let terms = results::terms(style, &call);
    let terms = Terms { may_save: terms.may_save.and(method_may_save), max_elements, ..terms };
    let reply = call.engine.run(request, terms).await.map_err(|error| body.explain(error))?;
    results::respond(reply, style, call).await
}

/// Says what a program would give and how, without reading its data.
#[utoipa::path(
    method(post, put), path = "/v1/plan", tag = "Compute",
    params(parameters::Program, parameters::Options, parameters::RawBody),
    request_body(
        description = "The request; or a form; or, with the program in the query, one tensor as the input `x`.",
        content(
            (schemas::Request = "application/json"),
            (schemas::Form = "multipart/form-data"),
            (schemas::Binary = "application/vnd.apache.arrow.stream"),
            (schemas::Binary = "application/x-npy"),
            (schemas::Binary = "application/octet-stream"),
        ),
    ),
    responses((status = OK, description = "The plan.", body = documents::Plan)),
)]
pub async fn plan(mut call: Call) -> Answer {
    let query = Query::of(&call.uri)?;
    let (request, body) = read_request(&mut call, query).await?;
    let plan = call.engine.plan(request, call.received).await.map_err(|error| body.explain(error))?;
    let about_bytes = 100 * (plan.stages.len() + plan.schedule.steps.len() + plan.outputs.len());
    Ok(bulk(about_bytes, || json(&documents::Plan::from(&plan))))
}

/// The fields of a request that the query can set, over any that the request has itself.
pub struct Options {
    /// Where to run.
    pub device: Option<Device>,
    /// When to give up.
    pub timeout: Option<Duration>,
}

impl Options {
    /// Takes them from `query`.
    pub fn take(query: &mut Query) -> Result<Self> {
        let device = query.text("device").map(|name| name.parse()).transpose()?;
        Ok(Self { device, timeout: query.seconds("timeout")? })
    }

    /// `request` with these options.
    pub fn apply(self, request: Request) -> Request {
        Request {
            device: self.device.unwrap_or(request.device),
            timeout: self.timeout.or(request.timeout),
            ..request
        }
    }
}

/// Whether a request came with a body.
#[derive(Clone, Copy)]
enum Body {
    Present,
    Absent,
}

impl Body {
    /// Names the missing body as the cause, if the program failed for want of `x`.
    fn explain(self, error: Error) -> Error {
        match self {
            Self::Present => error,
            Self::Absent => blame_absent_x(error, "the request has no body"),
        }
    }
}

async fn read_request(call: &mut Call, mut query: Query) -> Result<(Request, Body)> {
    let memory = call.engine.memory();
    let options = Options::take(&mut query)?;
    let outputs = query.text("outputs");
    let (expr, json) = (query.text("expr"), query.text("request"));
    query.finish()?;

    let mut draft = Draft { request: None, inputs: Inputs::new(memory)? };
    if let Some(text) = expr {
        draft.set(Request::new(Program::Expr(text)))?;
    }
    if let Some(text) = json {
        draft.set(Request::from_json(text.as_bytes(), memory)?)?;
    }
    let length = call.body.length();
    let body = Content::open(&mut call.body, &call.headers, length, memory).await?;
    let presence = if body.is_absent() { Body::Absent } else { Body::Present };
    if !body.is_binary()
        && let Some(boundary) = boundary(&call.headers)?
    {
        draft.read_parts(Parts::new(body, boundary, memory)).await?;
    } else if !body.is_absent() {
        draft.read_whole(body).await?;
    }

    let Some(mut request) = draft.request else {
        bail!(
            InvalidArgument,
            "there is no program: send a JSON request, a part named \"request\" or \"expr\", or ?expr="
        )
    };
    request.inputs = draft.inputs.finish();
    if let Some(names) = outputs {
        request.outputs = Some(names.split_terminator(',').map(str::to_owned).collect());
    }
    Ok((options.apply(request), presence))
}

/// A request that is put together from the query and the body, in any order.
struct Draft {
    request: Option<Request>,
    inputs: Inputs,
}

impl Draft {
    fn set(&mut self, mut request: Request) -> Result<()> {
        self.inputs.extend(std::mem::take(&mut request.inputs))?;
        if self.request.replace(request).is_some() {
            bail!(InvalidArgument, "there is more than one program: give just one \"request\" or \"expr\"");
        }
        Ok(())
    }

    /// The body is the input `x` if the query held the program, and otherwise the request.
    async fn read_whole(&mut self, body: Content<impl Pieces>) -> Result<()> {
        if self.request.is_some() {
            let tensor = body.tensor().await.map_err(|error| error.about("input \"x\""))?;
            return self.inputs.add("x".into(), Arg::from(tensor));
        }
        if body.is_binary() {
            bail!(
                InvalidArgument,
                "the body is a tensor, so the program must be in the query: ?expr=x.sum()"
            );
        }
        self.set(body.parse(Request::from_json).await?)
    }

    async fn read_parts(&mut self, mut parts: Parts<impl Pieces>) -> Result<()> {
        let expr = |text: &[u8], _: &Allocator| Ok(Request::new(Program::Expr(utf8(text)?.to_owned())));
        while let Some(part) = parts.next().await? {
            match part.name.as_str() {
                "request" => self.set(part.content.parse(Request::from_json).await?)?,
                "expr" => self.set(part.content.parse(expr).await?)?,
                _ => {
                    let (name, value) = part.input().await?;
                    self.inputs.add(name, value)?;
                }
            }
        }
        Ok(())
    }
}
