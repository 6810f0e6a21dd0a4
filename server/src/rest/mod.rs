//! The REST front end: its routes.

mod arrays;
mod body;
mod call;
mod compute;
mod documents;
mod multipart;
mod ops;
mod problem;
mod query;
mod results;

use arrayd_engine::Engine;
use arrayd_request::did_you_mean;
use arrayd_tensor::error;
use axum::Router;
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use hyper::Request;
use hyper::body::Incoming;
use tower_service::Service;

use self::call::Call;
pub use self::call::Hangup;
pub use self::problem::Problem;

/// Answers every request that is not a gRPC call.
pub struct Rest(Router);

impl Rest {
    /// The routes, over `engine`.
    pub fn new(engine: &Engine) -> Self {
        let router =
            routes().into_iter().fold(Router::new(), |router, (path, methods)| router.route(path, methods));
        Self(router.fallback(no_route).method_not_allowed_fallback(wrong_method).with_state(engine.clone()))
    }

    /// The response to `request`, which came over the connection that `hangup` ends.
    pub async fn answer(&self, mut request: Request<Incoming>, hangup: Hangup) -> Response {
        request.extensions_mut().insert(hangup);
        let Ok(response) = self.0.clone().call(request).await;
        response
    }
}

/// `PUT` stands beside each `POST` because that is what `curl -T` sends.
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
