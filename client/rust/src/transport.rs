//! The HTTP/2 channel under the generated clients, with a time limit for each call and with the statuses
//! of proxies turned into errors.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::Frame;
use tokio::time::Sleep;
use tonic::body::Body;
use tonic::codegen::http::{Request, Response, StatusCode};
use tonic::codegen::{BoxFuture, Service, StdError};
use tonic::transport::Channel;
use tonic::{Code, Status};

/// How long past a timeout the client waits. The server's own error names the step that was running, so it
/// is given time to arrive.
const GRACE: Duration = Duration::from_secs(1);

/// A channel whose calls fail once they have taken `timeout`, whatever the server does.
#[derive(Clone, Debug)]
pub(crate) struct Transport {
    pub(crate) channel: Channel,
    pub(crate) timeout: Option<Duration>,
}

impl Service<Request<Body>> for Transport {
    type Response = Response<Body>;
    type Error = StdError;
    type Future = BoxFuture<Response<Body>, StdError>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), StdError>> {
        self.channel.poll_ready(context).map_err(Into::into)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let reply = self.channel.call(request);
        let mut deadline = Deadline::after(self.timeout);
        Box::pin(async move {
            let response = deadline.race(reply).await??;
            check_http_status(&response)?;
            Ok(response.map(|body| Body::new(TimedBody { body, deadline })))
        })
    }
}

/// The end of a timeout and its grace period, or never.
pub(crate) struct Deadline(Option<(Duration, Pin<Box<Sleep>>)>);

impl Deadline {
    pub(crate) fn after(timeout: Option<Duration>) -> Self {
        Self(timeout.map(|timeout| (timeout, Box::pin(tokio::time::sleep(timeout.saturating_add(GRACE))))))
    }

    /// Awaits `work`, or fails if the deadline comes first.
    pub(crate) async fn race<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Status> {
        tokio::select! {
            biased;
            value = work => Ok(value),
            expired = std::future::poll_fn(|context| self.poll_expired(context)) => Err(expired),
        }
    }

    fn poll_expired(&mut self, context: &mut Context<'_>) -> Poll<Status> {
        let Some((timeout, sleep)) = &mut self.0 else { return Poll::Pending };
        ready!(sleep.as_mut().poll(context));
        Poll::Ready(Status::deadline_exceeded(format!(
            "the server did not finish its answer within the timeout of {timeout:?}"
        )))
    }
}

/// A reply that fails if it has to be waited for past the deadline. What has arrived can still be read.
struct TimedBody {
    body: Body,
    deadline: Deadline,
}

impl http_body::Body for TimedBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        match Pin::new(&mut self.body).poll_frame(context) {
            Poll::Pending => self.deadline.poll_expired(context).map(|expired| Some(Err(expired))),
            frame => frame,
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

/// Refuses a reply that is an HTTP error with no gRPC status, as a proxy sends. tonic would read its page
/// as a damaged message.
fn check_http_status(response: &Response<Body>) -> Result<(), Status> {
    let status = response.status();
    if status == StatusCode::OK || response.headers().contains_key("grpc-status") {
        return Ok(());
    }
    let code = match status {
        StatusCode::UNAUTHORIZED => Code::Unauthenticated,
        StatusCode::FORBIDDEN => Code::PermissionDenied,
        StatusCode::NOT_FOUND => Code::NotFound,
        StatusCode::PAYLOAD_TOO_LARGE => Code::ResourceExhausted,
        StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => Code::Unavailable,
        _ if status.is_server_error() => Code::Unavailable,
        _ => Code::InvalidArgument,
    };
    Err(Status::new(code, format!("a proxy, or a server that is not arrayd, answered HTTP {status}")))
}
