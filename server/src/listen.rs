//! Accepts connections, hands their requests to the gate, and stops on a signal.

use std::convert::Infallible;
use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrayd_engine::Engine;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio_rustls::TlsAcceptor;

use crate::access::Access;
use crate::connections::{Connections, Hangup, Seat, narrowed};
use crate::gate::Gate;

/// How long running requests get to finish after a signal. Kubernetes kills a process after 30 s.
const DRAIN: Duration = Duration::from_secs(25);

/// The connections that may wait to be accepted. Any more must try again a second later.
const BACKLOG: u32 = 1024;

/// The least time between two warnings that accepting fails.
const WARNING_PERIOD: Duration = Duration::from_secs(10);

const SWEEP_PERIOD: Duration = Duration::from_secs(1);

/// A socket, with or without TLS.
trait Wire: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Wire for T {}

struct Server {
    tls: Option<TlsAcceptor>,
    connections: Arc<Connections>,
    gate: Gate,
}

/// Serves until SIGINT or SIGTERM, and then until the running requests have ended.
pub async fn serve(address: SocketAddr, access: Access, engine: Engine) -> Result<(), Box<dyn Error>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut signalled = async || {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    };
    let listener = bind(address).map_err(|cause| format!("cannot listen on {address}: {cause}"))?;
    let (tls, connections) = (access.tls.clone(), Arc::new(Connections::new(&engine)));
    let gate = Gate::new(&engine, access, &connections).await?;
    let scheme = if tls.is_some() { "https" } else { "http" };
    tracing::info!("listening on {scheme}://{}", listener.local_addr()?);

    let server = Arc::new(Server { tls, connections: connections.clone(), gate });
    tokio::spawn(sweep(engine));
    tokio::spawn(connections.clone().patrol());
    let stop = async {
        signalled().await;
        server.gate.close().await;
        tracing::info!(running = connections.running(), "stopping");
        tokio::select! {
            () = connections.drained() => {}
            () = tokio::time::sleep(DRAIN) => {}
            () = signalled() => {}
        }
    };
    // The port stays open meanwhile, for probes and to tell newcomers to go elsewhere.
    tokio::select! {
        () = server.accept(listener) => {}
        () = stop => {}
    }
    if let running @ 1.. = connections.running() {
        tracing::warn!(running, "giving up on requests that have not finished");
    }
    connections.dismiss().await;
    Ok(())
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

async fn sweep(engine: Engine) {
    loop {
        tokio::time::sleep(SWEEP_PERIOD).await;
        // Unmapping gigabytes takes a while.
        tokio::task::block_in_place(|| engine.sweep());
    }
}

impl Server {
    async fn accept(self: &Arc<Self>, listener: TcpListener) {
        let mut warned: Option<Instant> = None;
        loop {
            match listener.accept().await {
                Ok((socket, peer)) => {
                    Hangup::spawn(|hangup| {
                        self.clone().converse(socket, peer, self.connections.seat(hangup))
                    });
                    self.connections.make_room().await;
                }
                Err(cause) if cause.kind() == io::ErrorKind::ConnectionAborted => {}
                // The process or the system is out of file descriptors or of memory for sockets.
                Err(cause) => {
                    if warned.is_none_or(|warned| warned.elapsed() >= WARNING_PERIOD) {
                        tracing::warn!("cannot accept a connection, and will close idle ones: {cause}");
                        warned = Some(Instant::now());
                    }
                    self.connections.shed().await;
                }
            }
        }
    }

    /// Clients drop connections at will, so no error here is worth a line in the log.
    async fn converse(self: Arc<Self>, socket: TcpStream, peer: SocketAddr, seat: Arc<Seat>) {
        let opened = tokio::select! {
            opened = self.open(socket) => opened,
            () = seat.dismissed() => return,
        };
        let Ok((wire, is_http2)) = opened else { return };
        let (http, share) = self.connections.buffers.for_connection(is_http2);
        let wire = if share.is_some() { wire } else { Box::new(narrowed(wire)) };
        let service = service_fn(|request| {
            let (server, seat) = (self.clone(), seat.clone());
            async move { Ok::<_, Infallible>(server.gate.answer(request, peer, seat).await) }
        });
        let mut connection = pin!(http.serve_connection(TokioIo::new(wire), service));
        tokio::select! {
            biased;
            _ = &mut connection => return,
            () = seat.dismissed() => connection.as_mut().graceful_shutdown(),
        }
        connection.await.unwrap_or_default();
    }

    /// Waits for the handshake or the first bytes, and says whether they announce HTTP/2.
    async fn open(&self, socket: TcpStream) -> io::Result<(Box<dyn Wire>, bool)> {
        socket.set_nodelay(true)?;
        // Otherwise the kernel takes megabytes, and a slow reader looks stalled while it works through them.
        // Where a sandbox lacks the option, that is all that is lost.
        #[cfg(target_os = "linux")]
        socket2::SockRef::from(&socket).set_tcp_notsent_lowat(128 << 10).unwrap_or_default();
        if let Some(tls) = &self.tls {
            let secured = Box::pin(tls.accept(socket)).await?;
            let is_http2 = secured.get_ref().1.alpn_protocol() == Some(b"h2");
            return Ok((Box::new(secured), is_http2));
        }
        let mut first = [0; 3];
        socket.peek(&mut first).await?;
        Ok((Box::new(socket), &first == b"PRI"))
    }
}
