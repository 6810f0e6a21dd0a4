//! A load generator for HTTP/1.1 that does little more than a write and a read for each call.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Has a client for each of `addresses` send `request` whenever it has its last reply, for `seconds`. Prints the calls
/// a second, and the median and the 99th percentile in milliseconds. Every reply must have the body `expected`.
pub fn run(seconds: f64, addresses: &[&str], request: Vec<u8>, expected: Vec<u8>) -> Result<()> {
    let exchange = Arc::new((request, expected));
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        let mut sockets = Vec::new();
        for address in addresses {
            sockets.push(TcpStream::connect(address).await?);
        }
        let start = Instant::now();
        let end = start + Duration::from_secs_f64(seconds);
        let clients: Vec<_> =
            sockets.into_iter().map(|socket| tokio::spawn(client(socket, exchange.clone(), end))).collect();
        let mut times = Vec::new();
        for client in clients {
            times.extend(client.await??);
        }
        let rate = times.len() as f64 / start.elapsed().as_secs_f64();
        times.sort();
        let ms = |percent: usize| times[times.len() * percent / 100].as_secs_f64() * 1e3;
        println!("{rate} {} {}", ms(50), ms(99));
        Ok(())
    })
}

/// The time of each call. There is at least one.
async fn client(
    mut socket: TcpStream,
    exchange: Arc<(Vec<u8>, Vec<u8>)>,
    end: Instant,
) -> Result<Vec<Duration>> {
    let (request, expected) = &*exchange;
    socket.set_nodelay(true)?;
    let (mut times, mut reply) = (Vec::new(), Vec::with_capacity(expected.len() + 4096));
    loop {
        let start = Instant::now();
        socket.write_all(request).await?;
        reply.clear();
        loop {
            if socket.read_buf(&mut reply).await? == 0 {
                return Err("the server closed a connection".into());
            }
            let Some(head) = reply.windows(4).position(|bytes| bytes == b"\r\n\r\n") else { continue };
            let body = &reply[head + 4..];
            if !reply.starts_with(b"HTTP/1.1 200") || !expected.starts_with(body) {
                return Err(format!("an unexpected reply: {}", String::from_utf8_lossy(&reply)).into());
            }
            if body.len() == expected.len() {
                break;
            }
        }
        let now = Instant::now();
        times.push(now - start);
        if now >= end {
            return Ok(times);
        }
    }
}
