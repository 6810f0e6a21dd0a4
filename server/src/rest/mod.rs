//! The REST front end: its routes.

mod arrays;
mod backup;
mod body;
mod call;
mod changes;
mod compute;
mod conditions;
pub mod console;
mod documents;
mod multipart;
mod openapi;
mod ops;
mod problem;
mod programs;
mod query;
mod results;
mod status;

use std::sync::Arc;

use arrayd_engine::Engine;
use arrayd_request::did_you_mean;
use arrayd_tensor::error;
use axum::body::Body;
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Extension, Router};
use hyper::Request;
use tower_service::Service;

pub use self::call::{Call, header};
pub use self::problem::Problem;
use crate::inference;
use crate::metrics::Metrics;

/// Answers every request that is not a gRPC call.
pub struct Rest(Router);

impl Rest {
    /// The routes, over `engine`.
    pub fn new(engine: &Engine, metrics: Arc<Metrics>) -> Self {
        let add = |router: Router<Engine>, (path, methods): (_, MethodRouter<Engine>)| {
            router.route(
                path,
                if path == "/metrics" { methods.layer(Extension(metrics.clone())) } else { methods },
            )
        };
        let all = routes().into_iter().chain(console::routes()).chain(inference::http::routes());
        let router = all.fold(Router::new(), add);
        Self(router.fallback(no_route).method_not_allowed_fallback(wrong_method).with_state(engine.clone()))
    }

    /// The response to `request`.
    pub async fn answer(&self, request: Request<Body>) -> Response {
        let Ok(response) = self.0.clone().call(request).await;
        response
    }
}

/// `PUT` stands beside each `POST` because that is what `curl -T` sends. What each route needs of
/// its caller is in the gate's own table.
fn routes() -> [(&'static str, MethodRouter<Engine>); 16] {
    [
        ("/v1/run", post(compute::run).put(compute::run).get(compute::run_link)),
        ("/v1/plan", post(compute::plan).put(compute::plan)),
        ("/v1/ops", get(ops::list)),
        ("/v1/ops/{op}", post(ops::call).put(ops::call).get(ops::describe)),
        ("/v1/arrays", get(arrays::list).patch(arrays::renew).delete(arrays::delete_prefix)),
        (
            "/v1/arrays/{*name}",
            get(arrays::get).put(changes::put).patch(changes::patch).delete(changes::delete),
        ),
        ("/v1/metadata/{*name}", get(arrays::describe)),
        ("/v1/programs", get(programs::list)),
        (
            "/v1/programs/{*name}",
            post(programs::call).put(programs::publish).get(programs::describe).delete(programs::delete),
        ),
        ("/v1/backup", get(backup::get).put(backup::put)),
        ("/v1/usage", get(status::usage)),
        ("/v1/version", get(status::version)),
        ("/healthz", get(status::health)),
        ("/readyz", get(status::readiness)),
        ("/metrics", get(status::metrics)),
        ("/openapi.json", get(openapi::serve)),
    ]
}

/// Like every handler, this takes the `Call` so that an unread upload does not reset the connection.
async fn no_route(uri: Uri, _: Call) -> Problem {
    let hint = did_you_mean(uri.path(), routes().map(|(path, _)| path)).replace('*', "");
    Problem(error!(NotFound, "there is no route {:?}{hint}", uri.path()))
}

async fn wrong_method(method: Method, uri: Uri, _: Call) -> impl IntoResponse {
    let error = error!(
        InvalidArgument,
        "{method} is not allowed on {:?}; the Allow header lists what is",
        uri.path()
    );
    Problem(error).with_status(StatusCode::METHOD_NOT_ALLOWED)
}
