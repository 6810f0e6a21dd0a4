//! The routes under `/v2`.

mod documents;
mod reader;
mod writer;

use arrayd_engine::Engine;
use arrayd_tensor::{Code, Error, Result, bail, error};
use axum::http::header::{ALLOW, CONTENT_TYPE};
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, any};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use self::writer::Forms;
use super::{SERVED, model};
use crate::rest::{Call, Problem};

/// The header that gives the length of the JSON, where binary tensors follow it.
const JSON_LENGTH: &str = "Inference-Header-Content-Length";

/// A model's name may have slashes, so one handler reads every path.
pub fn routes() -> [(&'static str, MethodRouter<Engine>); 3] {
    ["/v2", "/v2/", "/v2/{*path}"].map(|path| (path, any(answer)))
}

/// Whether `path` is one of this protocol's.
pub fn has_path(path: &str) -> bool {
    path.strip_prefix("/v2").is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// The response to a request that failed with `error`, in the protocol's form.
pub fn refusal(error: Error) -> Response {
    let body = json!({"error": error.message(), "code": error.code().name()});
    let (mut head, _) = Problem(error).into_response().into_parts();
    head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Response::from_parts(head, body.to_string().into())
}

/// What a path asks for.
enum Target {
    Server,
    Live,
    Ready,
    Index,
    Model { name: String, version: String, action: Action },
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Metadata,
    Ready,
    Config,
    Infer,
}

impl Target {
    /// Reads `path` before it is decoded, so that `%2F` keeps a name's own `/config` from being the action.
    fn of(method: &Method, path: &str) -> Result<Self> {
        let rest = match path["/v2".len()..].trim_end_matches('/') {
            "" => return Ok(Self::Server),
            "/health/live" => return Ok(Self::Live),
            "/health/ready" => return Ok(Self::Ready),
            "/repository/index" => return Ok(Self::Index),
            other => other.strip_prefix("/models/").ok_or_else(|| unsupported(path))?,
        };
        let (rest, action) = match rest.rsplit_once('/') {
            Some((rest, "ready")) => (rest, Action::Ready),
            Some((rest, "config")) => (rest, Action::Config),
            Some((rest, "infer")) => (rest, Action::Infer),
            _ if method == Method::POST => return Err(unsupported(path)),
            _ => (rest, Action::Metadata),
        };
        let versioned = rest.rsplit_once("/versions/").filter(|(_, version)| !version.contains('/'));
        let (name, version) = versioned.unwrap_or((rest, ""));
        let Ok(name) = percent_decode_str(name).decode_utf8() else {
            bail!(InvalidArgument, "the model's name is not UTF-8")
        };
        Ok(Self::Model { name: name.into_owned(), version: version.to_owned(), action })
    }

    fn methods(&self) -> &'static str {
        match self {
            Self::Index | Self::Model { action: Action::Infer, .. } => "POST",
            _ => "GET,HEAD",
        }
    }
}

fn unsupported(path: &str) -> Error {
    error!(NotFound, "{path:?} is not supported; {SERVED}")
}

async fn answer(method: Method, call: Call) -> Response {
    let answered = async {
        let target = Target::of(&method, call.uri.path())?;
        let allowed = target.methods();
        if allowed.split(',').any(|allowed| method == allowed) {
            return serve(target, call).await;
        }
        let error =
            error!(InvalidArgument, "{method} is not allowed on {:?}, only {allowed}", call.uri.path());
        Ok((StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, allowed)], refusal(error)).into_response())
    };
    answered.await.unwrap_or_else(refusal)
}

async fn serve(target: Target, call: Call) -> Result<Response> {
    let Call { engine, received, uri, headers, body, right } = call;
    let (name, version, action) = match target {
        Target::Server => return Ok(document(&documents::server())),
        Target::Live => return Ok(document(&json!({"live": true}))),
        // Once the server has begun to stop, the gate answers in its place.
        Target::Ready => return Ok(document(&json!({"ready": true}))),
        Target::Index => return Ok(document(&documents::index(&engine))),
        Target::Model { name, version, action } => (name, version, action),
    };
    // Triton's routes for statistics and traces read like the metadata of a model that does not exist.
    let is_tritons = name == "stats" || name.ends_with("/stats") || name.ends_with("/trace/setting");
    let program = model::find(&engine, &name, &version).map_err(|error| match error.code() {
        Code::NotFound | Code::PermissionDenied if is_tritons && action == Action::Metadata => {
            unsupported(uri.path())
        }
        _ => error,
    })?;
    match action {
        Action::Metadata => Ok(document(&documents::metadata(&engine, &program).await)),
        Action::Ready => Ok(document(&json!({"name": program.name, "ready": true}))),
        Action::Config => Ok(document(&documents::config(&engine, &program).await)),
        Action::Infer => {
            let request = reader::read(body, &headers, engine.memory()).await?;
            let (id, forms, memory) = (request.id.clone(), Forms::of(&request), engine.memory().clone());
            let accept = {
                let forms = forms.clone();
                move |outputs: &[_]| forms.accept(outputs, &memory)
            };
            let call = model::Call { engine, right, received, timeout: None };
            let reply = model::infer(&call, program.clone(), request, accept).await?;
            writer::respond(reply, &program, &id, &forms, &headers).await
        }
    }
}

fn document(value: &Value) -> Response {
    ([(CONTENT_TYPE, "application/json")], value.to_string()).into_response()
}
