//! Accepts connections, hands each request to its front end, and stops on a signal.

use std::convert::Infallible;
use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arrayd_engine::Engine;
use axum::response::{IntoResponse, Response};
use hyper::Request;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use tokio::net::{TcpListener, TcpStream};
use tokio::signal::unix::{SignalKind, signal};

use crate::grpc::{self, Grpc};
use crate::rest::{Hangup, Problem, Rest};
use crate::tasks::contain_panic;

/// How long running requests get to finish after a signal.
const DRAIN: Duration = Duration::from_secs(5);

/// Accepting fails while the process is out of file descriptors; trying again at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

const SWEEP_PERIOD: Duration = Duration::from_secs(1);

struct Server {
    http: Builder<TokioExecutor>,
    rest: Rest,
    grpc: Grpc,
}

/// Serves until SIGINT or SIGTERM.
pub async fn serve(address: SocketAddr, engine: Engine) -> Result<(), Box<dyn Error>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut signalled = async || {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    };
    let listener =
        TcpListener::bind(address).await.map_err(|cause| format!("cannot listen on {address}: {cause}"))?;
    let server = Arc::new(Server { http: http(), rest: Rest::new(&engine), grpc: Grpc::new(&engine).await? });
    tokio::spawn(sweep(engine));
    tracing::info!("listening on http://{}", listener.local_addr()?);

    let connections = GracefulShutdown::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = signalled() => break,
        };
        match accepted {
            Ok((socket, _)) => drop(tokio::spawn(server.clone().converse(socket, connections.watcher()))),
            Err(cause) => {
                tracing::warn!("cannot accept a connection: {cause}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }

    drop(listener);
    tracing::info!("stopping");
    tokio::select! {
        () = connections.shutdown() => {}
        () = tokio::time::sleep(DRAIN) => {}
        () = signalled() => {}
    }
    Ok(())
}

/// With HTTP/2's default frames of 16 KiB, large gRPC transfers run several times slower.
fn http() -> Builder<TokioExecutor> {
    let mut http = Builder::new(TokioExecutor::new());
    // The timer turns on hyper's limit on how long a request's headers may take.
    http.http1().timer(TokioTimer::new());
    http.http2()
        .max_frame_size(1 << 20)
        .initial_stream_window_size(4 << 20)
        .initial_connection_window_size(8 << 20)
        .max_send_buf_size(2 << 20);
    http
}

async fn sweep(engine: Engine) {
    loop {
        tokio::time::sleep(SWEEP_PERIOD).await;
        // Unmapping gigabytes takes a while.
        tokio::task::block_in_place(|| engine.sweep());
    }
}

impl Server {
    async fn converse(self: Arc<Self>, socket: TcpStream, shutdown: Watcher) {
        // This fails only on a socket that is closed already, which the first read will report.
        let _ = socket.set_nodelay(true);
        let hangup = Hangup::default();
        let service = service_fn(|request| self.clone().answer(request, hangup.clone()));
        let connection = shutdown.watch(self.http.serve_connection(TokioIo::new(socket), service));
        tokio::select! {
            biased;
            // Clients drop connections at will, so an error here is not worth a line in the log.
            _ = connection => {}
            () = hangup.wanted() => {}
        }
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        hangup: Hangup,
    ) -> Result<Response, Infallible> {
        Ok(if grpc::is_call(&request) {
            contain_panic(self.grpc.answer(request)).await.unwrap_or_else(grpc::refusal)
        } else {
            contain_panic(self.rest.answer(request, hangup)).await.map_err(Problem).into_response()
        })
    }
}
