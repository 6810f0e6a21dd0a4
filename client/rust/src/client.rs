//! The client, and running programs through it.

use std::collections::BTreeMap;
use std::future::ready;
use std::time::Duration;

use arrayd_proto::v1;
use arrayd_proto::v1::arrays_client::ArraysClient;
use arrayd_proto::v1::backups_client::BackupsClient;
use arrayd_proto::v1::compute_client::ComputeClient;
use arrayd_proto::v1::programs_client::ProgramsClient;
use futures_util::TryFutureExt;
use futures_util::stream::{self, Stream, StreamExt, TryStreamExt};
use tonic::service::interceptor::InterceptedService;

use crate::connect::Bearer;
use crate::request::Published;
use crate::retry::Retry;
use crate::transport::Transport;
use crate::upload::{CHUNK, UploadGuard};
use crate::{Download, Error, ErrorCode, Request, Response, Result, Tensor, Upload};

/// A program and the tensors that are sent with it.
type Job = (v1::RunRequest, BTreeMap<String, Upload>);

/// A connection to a server. Clones share it, calls may run at the same time, and a connection
/// that has broken is made again by the next call.
#[derive(Clone, Debug)]
pub struct Client {
    pub(crate) transport: Transport,
    pub(crate) bearer: Bearer,
    pub(crate) retry: Retry,
}

impl Client {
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
        let copy = |(message, uploads): &Job| {
            let uploads = uploads.iter().map(|(name, upload)| Some((name.clone(), upload.copy()?)));
            Some((message.clone(), uploads.collect::<Option<_>>()?))
        };
        let client = self.within(request.time_limit());
        let published = request.published.clone();
        let job = request.into_parts(client.transport.timeout)?;
        client.retry.run(job, copy, |job| client.start(job, published.as_ref())).await
    }

    /// The release of arrayd that the server runs, as `MAJOR.MINOR.PATCH`.
    pub async fn version(&self) -> Result<String> {
        let send = |request| async move { self.compute().version(request).await };
        Ok(self.call(v1::VersionRequest {}, send).await?.version)
    }

    /// The same connection, whose calls give up after `timeout` if that is sooner than they would.
    pub(crate) fn within(&self, timeout: Option<Duration>) -> Self {
        let mut client = self.clone();
        client.transport.timeout = self.transport.timeout.into_iter().chain(timeout).min();
        client.retry = self.retry.within(timeout);
        client
    }

    async fn start(&self, (mut message, uploads): Job, published: Option<&Published>) -> Result<Download> {
        let len = uploads.values().map(Upload::len).sum::<Option<usize>>();
        if len.is_some_and(|len| len <= CHUNK) {
            for (name, upload) in uploads {
                message.inputs.insert(name, upload.inline(CHUNK).await?);
            }
            let reply = match published {
                Some(program) => self.programs().call(as_call(message, program)).await,
                None => self.compute().run(message).await,
            };
            return Download::open(reply).await;
        }
        if uploads.contains_key("") {
            return Err(Error::new(ErrorCode::InvalidArgument, "an input needs a name"));
        }
        let messages = exchange(message, uploads);
        let Some(program) = published.cloned() else {
            let (request, sending) = UploadGuard::of(messages);
            return sending
                .until(async { Download::open(self.compute().exchange(request).await).await })
                .await;
        };
        let (request, sending) = UploadGuard::of(messages.map_ok(move |message| {
            let v1::ExchangeRequest { request, input, encoding, dtype, shape, data } = message;
            let request = request.map(|request| as_call(request, &program));
            v1::CallExchangeRequest { request, input, encoding, dtype, shape, data }
        }));
        sending.until(async { Download::open(self.programs().exchange(request).await).await }).await
    }

    /// The reply to a call that `send` makes with one message each way.
    pub(crate) async fn call<M: Clone, T, F: Future<Output = tonic::Result<tonic::Response<T>>>>(
        &self,
        message: M,
        send: impl Fn(M) -> F,
    ) -> Result<T> {
        let attempt = |message| send(message).map_err(Error::refusal);
        Ok(self.retry.run(message, |message| Some(message.clone()), attempt).await?.into_inner())
    }

    pub(crate) fn compute(&self) -> ComputeClient<InterceptedService<Transport, Bearer>> {
        ComputeClient::with_interceptor(self.transport.clone(), self.bearer.clone())
    }

    pub(crate) fn arrays(&self) -> ArraysClient<InterceptedService<Transport, Bearer>> {
        ArraysClient::with_interceptor(self.transport.clone(), self.bearer.clone())
    }

    pub(crate) fn programs(&self) -> ProgramsClient<InterceptedService<Transport, Bearer>> {
        ProgramsClient::with_interceptor(self.transport.clone(), self.bearer.clone())
    }

    pub(crate) fn backups(&self) -> BackupsClient<InterceptedService<Transport, Bearer>> {
        BackupsClient::with_interceptor(self.transport.clone(), self.bearer.clone())
    }
}

/// The call of `program` with the inputs and the options of `request`.
fn as_call(request: v1::RunRequest, program: &Published) -> v1::CallRequest {
    let v1::RunRequest { inputs, device, timeout, encoding, flat, .. } = request;
    let Published { name, version } = program.clone();
    v1::CallRequest { name, version, inputs, device, timeout, encoding, flat }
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
