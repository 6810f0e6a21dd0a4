//! The service `inference.GRPCInferenceService`.
//!
//! It does without tonic, which would inflate a message outside the memory budget and hold each response whole.

mod descriptions;
mod infer;
mod messages;

use std::time::Instant;

use arrayd_engine::Engine;
use arrayd_proto::inference::{self as v2, SERVICE};
use arrayd_tensor::{Code, Result};
use axum::body::Body;
use axum::response::Response;
use hyper::Request;
use hyper::header::HeaderValue;
use tokio::sync::watch;
use tonic::Status;

use self::messages::Messages;
use super::SERVED;
use super::compression::Coding;
use super::model::{self, Call};
use crate::access::{Right, caller};
use crate::flight::response::single;
use crate::grpc::{client_timeout, refusal, refuse_unsupported};

/// The longest message that holds no tensor. Those of probes need no token.
const MAX_QUESTION: usize = 16 << 10;

/// The method of this service that `path` names, if it names one.
pub fn method(path: &str) -> Option<&str> {
    path.strip_prefix('/')?.strip_prefix(SERVICE)?.strip_prefix('/')
}

/// Answers the calls of this service.
#[derive(Default)]
pub struct Inference {
    is_stopping: watch::Sender<bool>,
}

impl Inference {
    /// Fails readiness from now on, and ends each stream before its next request.
    pub fn stop_serving(&self) {
        self.is_stopping.send_replace(true);
    }

    /// The response to a call.
    pub async fn answer(&self, mut request: Request<Body>, engine: &Engine) -> Response {
        let named = request.headers().get("grpc-encoding").and_then(|name| name.to_str().ok());
        let coding = named.and_then(|name| Coding::named(name).ok()?);
        if coding.is_some() {
            request.headers_mut().remove("grpc-encoding");
        }
        let mut response = match refuse_unsupported(request, engine) {
            Ok(request) => self.serve(Messages::new(request, coding), engine).await.unwrap_or_else(refusal),
            Err(refusal) => *refusal,
        };
        let codings = HeaderValue::from_static("identity,deflate,gzip");
        response.headers_mut().insert("grpc-accept-encoding", codings);
        response
    }

    async fn serve(&self, mut messages: Messages, engine: &Engine) -> Result<Response> {
        let uri = messages.head().uri.clone();
        let call = begin(&messages, engine)?;
        let (engine, memory) = (&call.engine, call.engine.memory());
        match method(uri.path()).unwrap_or_default() {
            "ModelInfer" => infer::unary(messages, call).await,
            "ModelStreamInfer" => Ok(infer::stream(messages, call, self.is_stopping.subscribe())),
            "ServerLive" => {
                let v2::ServerLiveRequest {} = messages.only(MAX_QUESTION, &call).await?;
                single(&v2::ServerLiveResponse { live: true }, memory)
            }
            "ServerReady" => {
                let v2::ServerReadyRequest {} = messages.only(MAX_QUESTION, &call).await?;
                single(&v2::ServerReadyResponse { ready: !*self.is_stopping.borrow() }, memory)
            }
            "ServerMetadata" => {
                let v2::ServerMetadataRequest {} = messages.only(MAX_QUESTION, &call).await?;
                single(&descriptions::server(), memory)
            }
            "ModelReady" => {
                let v2::ModelReadyRequest { name, version } = messages.only(MAX_QUESTION, &call).await?;
                single(
                    &v2::ModelReadyResponse { ready: model::find(engine, &name, &version).is_ok() },
                    memory,
                )
            }
            "ModelMetadata" => {
                let v2::ModelMetadataRequest { name, version } = messages.only(MAX_QUESTION, &call).await?;
                single(&descriptions::metadata(engine, &model::find(engine, &name, &version)?).await, memory)
            }
            "ModelConfig" => {
                let v2::ModelConfigRequest { name, version } = messages.only(MAX_QUESTION, &call).await?;
                single(&descriptions::config(engine, &model::find(engine, &name, &version)?).await, memory)
            }
            "RepositoryIndex" => {
                single(&descriptions::index(engine, &messages.only(MAX_QUESTION, &call).await?)?, memory)
            }
            other => {
                let refusal = Status::unimplemented(format!("{other:.64} is not supported; {SERVED}"));
                let mut response: Response = refusal.into_http();
                response.extensions_mut().insert(Code::NotFound);
                Ok(response)
            }
        }
    }
}

/// Starts the clock and the account of a call's next request.
fn begin(messages: &Messages, engine: &Engine) -> Result<Call> {
    let head = messages.head();
    Ok(Call {
        engine: engine.for_caller(caller(&head.extensions)),
        right: Right::of(&head.extensions),
        received: Instant::now(),
        timeout: client_timeout(&head.headers)?,
    })
}
