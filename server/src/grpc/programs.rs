//! The `Programs` service.

use std::sync::Arc;

use arrayd_engine::{Arguments, DeclaredInput, DeclaredOutput, Published};
use arrayd_proto::{read_input, read_seconds, v1, write_argument};
use arrayd_request::{Arg, Definition, Device};
use arrayd_tensor::{Kind, Result, bail, error};
use prost::Message;
use tonic::{Request, Response, Status, Streaming};

use super::call::{Call, next_message};
use super::compute::{decode, read_pieces};
use super::errors::{finish, status};
use super::messages::{MAX_REPLY, fitting};
use super::results::{self, Responses};
use crate::access::Right;
use crate::encoded::Style;
use crate::tasks::bulk;

/// Publishes and calls programs.
pub struct Programs;

#[tonic::async_trait]
impl v1::programs_server::Programs for Programs {
    type CallStream = Responses;
    type ExchangeStream = Responses;

    async fn publish(&self, request: Request<v1::PublishRequest>) -> Result<Response<v1::Program>, Status> {
        let published = async {
            let (call, message) = Call::of(request)?;
            call.engine.check_change(&message.name)?;
            let name = message.name.clone();
            let definition = bulk(call.longest_message() / 4, || definition(message, &call))?;
            described(&call.engine.publish(name, definition).await?, &call).await
        };
        finish(published.await)
    }

    async fn call(&self, request: Request<v1::CallRequest>) -> Result<Response<Responses>, Status> {
        let called = async {
            let (call, message) = Call::of(request)?;
            Job::read(message, &call)?.start(call).await
        };
        called.await.map_err(status)
    }

    async fn exchange(
        &self,
        request: Request<Streaming<v1::CallExchangeRequest>>,
    ) -> Result<Response<Responses>, Status> {
        let called = async {
            let (call, mut messages) = Call::of(request)?;
            let mut first = next_message(&mut messages).await?;
            let Some(message) = first.as_mut().and_then(|first| first.request.take()) else {
                bail!(InvalidArgument, "the first message of an exchange must have the \"request\"")
            };
            let mut job = Job::read(message, &call)?;
            let piece = |v1::CallExchangeRequest { request, input, encoding, dtype, shape, data }| {
                v1::ExchangeRequest {
                    request: request.map(|_| Default::default()),
                    input,
                    encoding,
                    dtype,
                    shape,
                    data,
                }
            };
            job.arguments.inputs = read_pieces(&call, job.arguments.inputs, first, messages, piece).await?;
            job.start(call).await
        };
        called.await.map_err(status)
    }

    async fn list(
        &self,
        request: Request<v1::ListProgramsRequest>,
    ) -> Result<Response<v1::ListProgramsResponse>, Status> {
        finish(Call::of(request).and_then(|(call, v1::ListProgramsRequest { prefix, after })| {
            let all = call.engine.programs(&prefix);
            let rest = &all[all.partition_point(|program| program.name <= after)..];
            let mut failure = Ok(());
            let entries = rest.iter().map_while(|program| {
                message(program, program.named_outputs(), &call).map_err(|error| failure = Err(error)).ok()
            });
            let programs = bulk(rest.len() << 12, || fitting(entries, MAX_REPLY / 2));
            let next = programs.last().filter(|_| programs.len() < rest.len()).map(|last| last.name.clone());
            failure.map(|()| v1::ListProgramsResponse { programs, next })
        }))
    }

    async fn describe(
        &self,
        request: Request<v1::DescribeProgramRequest>,
    ) -> Result<Response<v1::Program>, Status> {
        let found = async {
            let (call, v1::DescribeProgramRequest { name, version }) = Call::of(request)?;
            described(&call.engine.program(&name, version)?, &call).await
        };
        finish(found.await)
    }

    async fn delete(
        &self,
        request: Request<v1::DeleteProgramRequest>,
    ) -> Result<Response<v1::DeleteProgramResponse>, Status> {
        let deleted = async {
            let (call, v1::DeleteProgramRequest { name, version }) = Call::of(request)?;
            call.engine.delete_program(name, version).await.map(|()| v1::DeleteProgramResponse {})
        };
        finish(deleted.await)
    }
}

/// A call that has been read.
struct Job {
    program: Arc<Published>,
    arguments: Arguments,
    style: Style,
}

impl Job {
    fn read(message: v1::CallRequest, call: &Call) -> Result<Self> {
        let v1::CallRequest { name, version, inputs, device, timeout, encoding, flat } = message;
        let program = call.engine.program(&name, version)?;
        let read = |(name, value): (String, _)| {
            let input = &program.inputs[DeclaredInput::find(&program.inputs, &name)?];
            Ok((name, value_of(value, call).map_err(|error| input.blame(error))?))
        };
        let timeout = timeout.map(|seconds| read_seconds("timeout", seconds)).transpose()?;
        let arguments = Arguments {
            inputs: bulk(call.longest_message() / 4, || inputs.into_iter().map(read).collect::<Result<_>>())?,
            device: if device.is_empty() { Device::Auto } else { device.parse()? },
            timeout: timeout.into_iter().chain(call.timeout).min(),
            outputs: None,
        };
        Ok(Self { program, arguments, style: results::style(encoding, flat)? })
    }

    async fn start(self, call: Call) -> Result<Response<Responses>> {
        let Call { received, engine, right, .. } = call;
        let terms = results::terms(self.style, received, right, &engine);
        let reply = engine.call(self.program, self.arguments, terms).await?;
        results::respond(reply, None, self.style, received, &engine).await
    }
}

fn value_of(argument: v1::Argument, call: &Call) -> Result<Arg> {
    read_input(argument, call.engine.memory(), &|decoder, data| decode(call, decoder, data))
}

fn definition(message: v1::PublishRequest, call: &Call) -> Result<Definition> {
    let v1::PublishRequest { expr, inputs, outputs, no_outputs, summary, .. } = message;
    if no_outputs && !outputs.is_empty() {
        bail!(InvalidArgument, "a program cannot have both \"outputs\" and \"no_outputs\"");
    }
    let length = |&len: &i64| {
        let given = (len != -1).then(|| usize::try_from(len)).transpose();
        given.map_err(|_| error!(InvalidArgument, "expected a length, or -1 for any, found {len}"))
    };
    let declared = |v1::ProgramInput { name, dtype, shape, default }| {
        let read = || {
            Ok(DeclaredInput {
                name: name.clone(),
                dtype: (!dtype.is_empty()).then(|| dtype.parse()).transpose()?,
                shape: shape.map(|shape| shape.lengths.iter().map(length).collect()).transpose()?,
                default: default.map(|default| value_of(default, call)).transpose()?,
            })
        };
        read().map_err(|error: arrayd_tensor::Error| error.about(format_args!("input {name:?}")))
    };
    let inputs = inputs.into_iter().map(declared).collect::<Result<_>>()?;
    Ok(Definition { expr, inputs, outputs: (no_outputs || !outputs.is_empty()).then_some(outputs), summary })
}

/// All that the caller may know of `program`.
async fn described(program: &Arc<Published>, call: &Call) -> Result<v1::Program> {
    let outputs = call.engine.describe_outputs(program).await;
    let expr = call.engine.program_text(program).filter(|_| call.right >= Right::Read).map(str::to_owned);
    let mut described = v1::Program { expr, ..message(program, outputs, call)? };
    let outputs = std::mem::take(&mut described.outputs);
    described.outputs = fitting(outputs.into_iter(), MAX_REPLY.saturating_sub(described.encoded_len()));
    Ok(described)
}

fn message(program: &Published, outputs: Vec<DeclaredOutput>, call: &Call) -> Result<v1::Program> {
    let shape = |shape: &Vec<Option<usize>>| v1::Shape {
        lengths: shape.iter().map(|len| len.map_or(-1, |len| len as i64)).collect(),
    };
    let input = |input: &DeclaredInput| {
        let default = input.default.as_ref().map(|default| match default {
            Arg::Tensor(x)
                if x.shape().is_empty()
                    && input.dtype.is_some_and(|dtype| dtype.kind() <= Kind::Float && !dtype.is_time()) =>
            {
                write_argument(&x.scalars().next().map_or(Arg::None, Arg::Number))
            }
            other => write_argument(other),
        });
        Ok(v1::ProgramInput {
            name: input.name.clone(),
            dtype: input.dtype.map(|dtype| dtype.name().to_owned()).unwrap_or_default(),
            shape: input.shape.as_ref().map(shape),
            default: default.transpose()?,
        })
    };
    let output = |output: DeclaredOutput| v1::PlannedOutput {
        dtype: output.dtype.map(|dtype| dtype.name().to_owned()),
        shape: output.shape.as_ref().map(shape),
        name: output.name,
    };
    Ok(v1::Program {
        name: program.name.clone(),
        version: program.version,
        versions: call.engine.program_versions(&program.name),
        summary: program.summary.clone(),
        inputs: program.inputs.iter().map(input).collect::<Result<_>>()?,
        outputs: outputs.into_iter().map(output).collect(),
        expr: None,
    })
}
