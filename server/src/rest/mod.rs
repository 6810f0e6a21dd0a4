//! The REST front end: its routes.

mod arrays;
mod body;
mod call;
mod compute;
pub mod documents;
mod multipart;
mod ops;
mod problem;
mod query;
mod results;

use std::future::ready;
use std::sync::Arc;

use arrayd_engine::Engine;
use arrayd_request::did_you_mean;
use arrayd_tensor::error;
use axum::Router;
use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use hyper::Request;
use tower_service::Service;

use self::call::Call;
pub use self::problem::Problem;
use crate::metrics::{self, Metrics};

/// Answers every request that is not a gRPC call.
pub struct Rest(Router);

impl Rest {
    /// The routes, over `engine`.
    pub fn new(engine: &Engine, metrics: Arc<Metrics>) -> Self {
        let scrape = get(move || ready(([(CONTENT_TYPE, metrics::MEDIA_TYPE)], metrics.render())));
        let router = (routes().into_iter().chain([("/metrics", scrape)]))
            .fold(Router::new(), |router, (path, methods)| router.route(path, methods));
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
fn routes() -> [(&'static str, MethodRouter<Engine>); 9] {
    [
        ("/v1/run", post(compute::run).put(compute::run).get(compute::run_link)),
        ("/v1/plan", post(compute::plan).put(compute::plan)),
        ("/v1/ops", get(ops::list)),
        ("/v1/ops/{op}", post(ops::call).put(ops::call).get(ops::describe)),
        ("/v1/arrays", get(arrays::list).patch(arrays::renew).delete(arrays::delete_prefix)),
        ("/v1/arrays/{*name}", get(arrays::get).put(arrays::put).delete(arrays::delete)),
        ("/v1/metadata/{*name}", get(arrays::describe)),
        ("/healthz", get("ok\n")),
        ("/readyz", get("ok\n")),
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
