//! The connection, and running programs over it.

use std::collections::BTreeMap;
use std::future::ready;
use std::time::Duration;

use arrayd_proto::v1;
use arrayd_proto::v1::arrays_client::ArraysClient;
use arrayd_proto::v1::compute_client::ComputeClient;
use futures_util::stream::{self, Stream, StreamExt, TryStreamExt};
use tonic::transport::{Channel, Endpoint, Uri};

use crate::upload::{CHUNK, Sending};
use crate::{Download, Error, ErrorCode, Request, Response, Result, Tensor, Upload};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// After this much silence, TCP checks that the server's machine is still there.
const KEEPALIVE: Duration = Duration::from_secs(60);

/// With HTTP/2's default of 16 KiB, framing costs more than the data.
const FRAME: u32 = 1 << 20;

/// How far the server may run ahead of the reader of one download.
const STREAM_WINDOW: u32 = 8 << 20;

/// Far more than a stream's, so that downloads which nobody is reading do not stall the others.
const CONNECTION_WINDOW: u32 = 1 << 30;

/// A connection to a server. Clones share it, calls may run at the same time, and a connection
/// that has broken is made again by the next call.
#[derive(Clone, Debug)]
pub struct Client {
    channel: Channel,
}

impl Client {
    /// Connects to a server at `http://host:port`, or `host:port`.
    pub async fn connect(url: &str) -> Result<Self> {
        let endpoint = Endpoint::from(parse_url(url)?)
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_keepalive(Some(KEEPALIVE))
            .max_frame_size(FRAME)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW);
        match endpoint.connect().await {
            Ok(channel) => Ok(Self { channel }),
            Err(cause) => Err(Error::transport(&format!("cannot connect to arrayd at {url}"), &cause)),
        }
    }

    /// Runs a program that has exactly one output, and gives that.
    pub async fn eval(&self, request: Request) -> Result<Tensor> {
        self.run(request).await?.into_sole_output()
    }

    /// Runs a program, and gathers its outputs in memory.
    pub async fn run(&self, request: Request) -> Result<Response> {
        self.stream(request).await?.gather().await
    }

    /// Runs a program, and gives its outputs as they are computed. By the time this returns, the
    /// program's saves have been committed.
    pub async fn stream(&self, request: Request) -> Result<Download> {
        let (mut message, uploads) = request.into_parts()?;
        let len = uploads.values().map(Upload::len).sum::<Option<usize>>();
        if len.is_some_and(|len| len <= CHUNK) {
            for (name, upload) in uploads {
                message.inputs.insert(name, upload.inline(CHUNK).await?);
            }
            return Download::open(self.compute().run(message).await).await;
        }
        if uploads.contains_key("") {
            return Err(Error::new(ErrorCode::InvalidArgument, "an input needs a name"));
        }
        let (request, sending) = Sending::of(exchange(message, uploads));
        sending.until(async { Download::open(self.compute().exchange(request).await).await }).await
    }

    pub(crate) fn compute(&self) -> ComputeClient<Channel> {
        ComputeClient::new(self.channel.clone())
    }

    pub(crate) fn arrays(&self) -> ArraysClient<Channel> {
        ArraysClient::new(self.channel.clone())
    }
}

/// The messages of an `Exchange`: the request, then each input's head and its chunks.
fn exchange(
    request: v1::RunRequest,
    uploads: BTreeMap<String, Upload>,
) -> impl Stream<Item = Result<v1::ExchangeRequest>> + Send {
    let first = v1::ExchangeRequest { request: Some(request), ..Default::default() };
    let inputs = stream::iter(uploads).flat_map(|(input, upload)| {
        let v1::Tensor { encoding, dtype, shape, data } = upload.head.clone();
        let head = v1::ExchangeRequest { request: None, input, encoding, dtype, shape, data };
        let rest = upload.chunks().map_ok(|data| v1::ExchangeRequest { data, ..Default::default() });
        stream::once(ready(Ok(head))).chain(rest)
    });
    stream::once(ready(Ok(first))).chain(inputs)
}

fn parse_url(url: &str) -> Result<Uri> {
    let full = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
    let uri = full.parse::<Uri>().ok().filter(|uri| {
        // `Uri` takes a port that is no number for none at all.
        let host_and_port =
            uri.host().map(|host| uri.port().map_or(host.to_owned(), |port| format!("{host}:{port}")));
        uri.scheme_str() == Some("http")
            && uri.authority().map(|authority| authority.as_str()) == host_and_port.as_deref()
            && uri.path() == "/"
    });
    uri.ok_or_else(|| {
        Error::new(ErrorCode::InvalidArgument, format!("{url:?} is not of the form http://host:port"))
    })
}
