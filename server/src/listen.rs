//! Accepts connections, hands their requests to the gate, and stops on a signal.

use std::convert::Infallible;
use std::error::Error;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrayd_engine::Engine;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::signal::unix::{SignalKind, signal};

use crate::access::Access;
use crate::connections::{ConnectionGuard, Connections, TaskHandle, narrowed};
use crate::gate::Gate;

/// How long running requests get to finish after a signal. Kubernetes kills a process after 30 s.
const DRAIN: Duration = Duration::from_secs(25);

/// The connections that may wait to be accepted. Any more must try again a second later.
const BACKLOG: u32 = 1024;

/// After this much silence, TCP asks whether a client is still there. A `Watch` or a stream of inferences whose client
/// has vanished would otherwise keep its connection for ever.
const KEEPALIVE: Duration = Duration::from_secs(60);

/// The least time between two warnings that accepting fails.
const WARNING_PERIOD: Duration = Duration::from_secs(10);

const CLEAN_UP_PERIOD: Duration = Duration::from_secs(1);

/// A socket, with or without TLS.
trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

struct Server {
    access: Arc<Access>,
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
    let access = Arc::new(access);
    access.govern_programs(&engine);
    tokio::spawn(access.clone().reload(signal(SignalKind::hangup())?));
    let connections = Arc::new(Connections::new(&engine));
    let gate = Gate::new(&engine, access.clone(), &connections).await?;
    let scheme = if access.tls().is_some() { "https" } else { "http" };
    tracing::info!("listening on {scheme}://{}", listener.local_addr()?);

    let server = Arc::new(Server { access, connections: connections.clone(), gate });
    tokio::spawn(clean_up_regularly(engine));
    tokio::spawn(connections.clone().reap());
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
    connections.close_gracefully().await;
    Ok(())
}

/// `[::]` is every address of both families, whatever the system's default is. On a kernel without IPv6 that
/// leaves those of IPv4.
fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() };
    if address.ip() == Ipv6Addr::UNSPECIFIED {
        match &socket {
            Ok(socket) => socket2::SockRef::from(socket).set_only_v6(false)?,
            Err(cause) if cause.raw_os_error() == Some(libc::EAFNOSUPPORT) => {
                return bind((Ipv4Addr::UNSPECIFIED, address.port()).into());
            }
            Err(_) => {}
        }
    }
    let socket = socket?;
    socket.set_reuseaddr(true)?;
    // Accepted sockets inherit this.
    socket2::SockRef::from(&socket).set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(KEEPALIVE))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Drops expired arrays, and gives unused memory back to the system.
async fn clean_up_regularly(engine: Engine) {
    loop {
        tokio::time::sleep(CLEAN_UP_PERIOD).await;
        // Unmapping gigabytes takes a while.
        tokio::task::block_in_place(|| engine.maintain());
    }
}

impl Server {
    async fn accept(self: &Arc<Self>, listener: TcpListener) {
        let mut warned: Option<Instant> = None;
        loop {
            match listener.accept().await {
                Ok((socket, mut peer)) => {
                    // A socket of both families gives an IPv4 client as `::ffff:a.b.c.d`.
                    peer.set_ip(peer.ip().to_canonical());
                    TaskHandle::spawn(|task| {
                        self.clone().serve_connection(socket, peer, self.connections.register(task))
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

    /// Serves one connection until it closes. Clients drop connections at will, so errors are not logged.
    async fn serve_connection(
        self: Arc<Self>,
        socket: TcpStream,
        peer: SocketAddr,
        guard: Arc<ConnectionGuard>,
    ) {
        let opened = tokio::select! {
            opened = self.open(socket) => opened,
            () = guard.close_requested() => return,
        };
        let Ok((transport, is_http2)) = opened else { return };
        let (http, share) = self.connections.buffers.for_connection(is_http2);
        let transport = if share.is_some() { transport } else { Box::new(narrowed(transport)) };
        let service = service_fn(|request| {
            let (server, guard) = (self.clone(), guard.clone());
            async move { Ok::<_, Infallible>(server.gate.answer(request, peer, guard).await) }
        });
        let mut connection = pin!(http.serve_connection(TokioIo::new(transport), service));
        tokio::select! {
            biased;
            _ = &mut connection => return,
            () = guard.close_requested() => connection.as_mut().graceful_shutdown(),
        }
        connection.await.unwrap_or_default();
    }

    /// Waits for the handshake or the first bytes, and says whether they announce HTTP/2.
    async fn open(&self, socket: TcpStream) -> io::Result<(Box<dyn Transport>, bool)> {
        socket.set_nodelay(true)?;
        // Limit the unsent bytes in the kernel. Otherwise it accepts megabytes at once, and a slow reader
        // looks stalled while it works through them. A sandbox may lack the option, which does no other harm.
        #[cfg(target_os = "linux")]
        socket2::SockRef::from(&socket).set_tcp_notsent_lowat(128 << 10).unwrap_or_default();
        if let Some(tls) = self.access.tls() {
            let secured = Box::pin(tls.accept(socket)).await?;
            let is_http2 = secured.get_ref().1.alpn_protocol() == Some(b"h2");
            return Ok((Box::new(secured), is_http2));
        }
        let mut first = [0; 3];
        socket.peek(&mut first).await?;
        Ok((Box::new(socket), &first == b"PRI"))
    }
}
