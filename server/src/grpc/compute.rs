//! The `Compute` service.

use std::time::Instant;

use arrayd_engine::{Engine, catalogue, find_op};
use arrayd_formats::Decoder;
use arrayd_proto::{read_request, tensor_decoder, v1};
use arrayd_request::{Arg, Request};
use arrayd_tensor::{Error, Result, Tensor, bail};
use tonic::{Response, Status, Streaming};

use super::call::{Call, next_message};
use super::errors::{finish, status};
use super::messages;
use super::results::{self, Responses};
use crate::access::Right;
use crate::encoded::Style;
use crate::tasks::bulk;
use crate::upload::{Inputs, Upload};
use crate::usage::Viewer;

/// Runs and plans programs.
pub struct Compute;

#[tonic::async_trait]
impl v1::compute_server::Compute for Compute {
    type RunStream = Responses;
    type ExchangeStream = Responses;

    async fn run(&self, request: tonic::Request<v1::RunRequest>) -> Result<Response<Responses>, Status> {
        async { self.start(self.read_unary(request)?).await }.await.map_err(status)
    }

    async fn exchange(
        &self,
        request: tonic::Request<Streaming<v1::ExchangeRequest>>,
    ) -> Result<Response<Responses>, Status> {
        async { self.start(self.read_stream(request).await?).await }.await.map_err(status)
    }

    async fn plan(
        &self,
        request: tonic::Request<v1::RunRequest>,
    ) -> Result<Response<v1::PlanResponse>, Status> {
        let plan = async {
            let Job { request, received, engine, .. } = self.read_unary(request)?;
            messages::plan(engine.plan(request, received).await?)
        };
        finish(plan.await)
    }

    async fn list_ops(
        &self,
        request: tonic::Request<v1::ListOpsRequest>,
    ) -> Result<Response<v1::ListOpsResponse>, Status> {
        let ops = match request.get_ref().name.as_str() {
            "" => Ok(catalogue()),
            name => find_op(name).map(std::slice::from_ref),
        };
        finish(ops.map(|ops| v1::ListOpsResponse { ops: ops.iter().map(messages::op).collect() }))
    }

    async fn usage(
        &self,
        request: tonic::Request<v1::UsageRequest>,
    ) -> Result<Response<v1::UsageResponse>, Status> {
        let viewer = Viewer::of(request.extensions());
        let usage = Call::of(request).and_then(|(call, _)| Ok(viewer?.usage(&call.engine)));
        finish(usage.map(|tokens| v1::UsageResponse { tokens: tokens.into_iter().map(Into::into).collect() }))
    }

    async fn version(
        &self,
        _: tonic::Request<v1::VersionRequest>,
    ) -> Result<Response<v1::VersionResponse>, Status> {
        Ok(Response::new(v1::VersionResponse { version: env!("CARGO_PKG_VERSION").to_owned() }))
    }
}

/// A request that has been read.
struct Job {
    request: Request,
    style: Style,
    received: Instant,
    engine: Engine,
    right: Right,
}

impl Compute {
    async fn start(
        &self,
        Job { request, style, received, engine, right }: Job,
    ) -> Result<Response<Responses>> {
        let reply = engine.run(request, results::terms(style, received, right, &engine)).await?;
        results::respond(reply, None, style, received, &engine).await
    }

    fn read(&self, call: &Call, message: v1::RunRequest) -> Result<Job> {
        let style = results::style(message.encoding, message.flat)?;
        let decode = |decoder, data: &[u8]| decode(call, decoder, data);
        let mut request =
            bulk(call.longest_message() / 4, || read_request(message, call.engine.memory(), &decode))?;
        request.timeout = request.timeout.into_iter().chain(call.timeout).min();
        Ok(Job { request, style, received: call.received, engine: call.engine.clone(), right: call.right })
    }

    fn read_unary(&self, request: tonic::Request<v1::RunRequest>) -> Result<Job> {
        let (call, message) = Call::of(request)?;
        self.read(&call, message)
    }

    async fn read_stream(&self, request: tonic::Request<Streaming<v1::ExchangeRequest>>) -> Result<Job> {
        let (call, mut messages) = Call::of(request)?;
        let mut next = next_message(&mut messages).await?;
        let Some(first) = next.as_mut().and_then(|first| first.request.take()) else {
            bail!(InvalidArgument, "the first message of an exchange must have the \"request\"")
        };
        let mut job = self.read(&call, first)?;
        job.request.inputs = read_pieces(&call, job.request.inputs, next, messages, |piece| piece).await?;
        Ok(job)
    }
}

/// The `inline` inputs of an exchange, and those that come in pieces: in the message `next`, and then in `messages`.
pub async fn read_pieces<M>(
    call: &Call,
    inline: Vec<(String, Arg)>,
    mut next: Option<M>,
    mut messages: Streaming<M>,
    piece: fn(M) -> v1::ExchangeRequest,
) -> Result<Vec<(String, Arg)>> {
    let mut inputs = Inputs::new(call.engine.memory())?;
    inputs.extend(inline)?;
    let mut open: Option<Input> = None;
    while let Some(v1::ExchangeRequest { request, input, encoding, dtype, shape, data }) = next.map(piece) {
        if request.is_some() {
            bail!(InvalidArgument, "only the first message of an exchange may have the \"request\"");
        }
        if !input.is_empty() && open.as_ref().is_none_or(|open| open.name != input) {
            open.take().map_or(Ok(()), |ended| ended.finish(&mut inputs))?;
            let decoder =
                tensor_decoder(encoding, &dtype, &shape, call.engine.memory()).map_err(about(&input))?;
            open = Some(Input { name: input, upload: upload(call, decoder) });
        }
        match &mut open {
            Some(Input { name, upload }) => upload.push(&data).map_err(about(name))?,
            None if data.is_empty() => {}
            None => bail!(InvalidArgument, "\"data\" came before any \"input\" was named"),
        }
        // Letting go of the bytes lets tonic reuse its buffer.
        drop(data);
        next = next_message(&mut messages).await?;
    }
    open.map_or(Ok(()), |last| last.finish(&mut inputs))?;
    Ok(inputs.finish())
}

/// The tensor that is all of `data`.
pub fn decode(call: &Call, decoder: Decoder, data: &[u8]) -> Result<Tensor> {
    let mut upload = upload(call, decoder);
    upload.push(data)?;
    upload.finish()
}

fn upload(call: &Call, decoder: Decoder) -> Upload {
    Upload::new(decoder)
        .reading_files(call.engine.memory(), call.engine.deadline(call.received, call.timeout))
}

/// The input that an exchange is in the middle of.
struct Input {
    name: String,
    upload: Upload,
}

impl Input {
    fn finish(self, inputs: &mut Inputs) -> Result<()> {
        let tensor = self.upload.finish().map_err(about(&self.name))?;
        inputs.add(self.name, Arg::from(tensor))
    }
}

fn about(input: &str) -> impl FnOnce(Error) -> Error {
    move |error| error.about(format_args!("input {input:?}"))
}
