//! `ModelInfer` and `ModelStreamInfer`.

use std::collections::{BTreeMap, VecDeque};

use arrayd_engine::{Output, Reply};
use arrayd_formats::Decoder;
use arrayd_memory::Memory;
use arrayd_proto::inference::infer_parameter::ParameterChoice;
use arrayd_proto::inference::model_infer_request::InferInputTensor;
use arrayd_proto::inference::model_infer_response::InferOutputTensor;
use arrayd_proto::inference::{self as v2, InferParameter};
use arrayd_proto::{read_shape, write_shape};
use arrayd_request::Arg;
use arrayd_tensor::{ByteCount, Cancel, Result, Scalar, Tensor, bail};
use axum::response::Response;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use tokio::sync::watch;

use super::begin;
use super::messages::Messages;
use crate::flight::response::{framed, prefix, streamed};
use crate::inference::datatypes;
use crate::inference::model::{self, Call, byte_len, datatype_of};
use crate::inference::outgoing::{Outgoing, SMALL};
use crate::inference::request::{Parameters, Request, about_input, bounded, check_count};
use crate::tasks::{bulk, contain_panic, log_if_bug};

/// The largest request, which is held whole.
const MAX_REQUEST: usize = 256 << 20;

/// The most bytes of elements in a response. Protobuf's libraries read no message of 2 GiB.
const MAX_RESPONSE: usize = 2047 << 20;

/// The tags of `ModelInferResponse.raw_output_contents` and of `ModelStreamInferResponse.infer_response`.
const RAW_OUTPUT_CONTENTS: u32 = 6;
const INFER_RESPONSE: u32 = 2;

type Pieces = BoxStream<'static, Result<Bytes>>;

/// Answers one request.
pub async fn unary(mut messages: Messages, call: Call) -> Result<Response> {
    let (head, reply) = run(messages.only(MAX_REQUEST, &call).await?, &call).await?;
    let device = reply.device;
    // From here on an error comes inside the response, so that no client repeats a call that has saved.
    let mut response = streamed(pieces(head, reply, false).await, Cancel::default());
    response.extensions_mut().insert(device);
    Ok(response)
}

/// Answers each request in turn. One that is refused gets a message that says why, and the stream goes on.
pub fn stream(messages: Messages, call: Call, is_stopping: watch::Receiver<bool>) -> Response {
    let state = (messages, call.engine, is_stopping);
    let responses = stream::try_unfold(state, async |(mut messages, engine, mut is_stopping)| {
        let has_more = tokio::select! {
            biased;
            _ = is_stopping.wait_for(|&is_stopping| is_stopping) => bail!(Unavailable, "the server is shutting down"),
            has_more = messages.has_more() => has_more?,
        };
        if !has_more {
            return Ok(None);
        }
        let call = begin(&messages, &engine)?;
        let pieces = contain_panic(answer_in_stream(&mut messages, call)).await??;
        Ok(Some((pieces, (messages, engine, is_stopping))))
    });
    streamed(responses.try_flatten(), Cancel::default())
}

async fn answer_in_stream(messages: &mut Messages, call: Call) -> Result<Pieces> {
    let request: v2::ModelInferRequest = messages.next(MAX_REQUEST, &call).await?;
    let id = bounded(&request.id, "the id").unwrap_or_default();
    // Triton says so of each response, since other models may give several to a request.
    let is_final = InferParameter { parameter_choice: Some(ParameterChoice::BoolParam(true)) };
    let parameters = BTreeMap::from([("triton_final_response".to_owned(), is_final)]);
    match run(request, &call).await {
        Ok((head, reply)) => Ok(pieces(v2::ModelInferResponse { parameters, ..head }, reply, true).await),
        Err(error) => {
            log_if_bug(&error);
            let refusal = v2::ModelStreamInferResponse {
                error_message: error.message().to_owned(),
                infer_response: Some(v2::ModelInferResponse { id, parameters, ..Default::default() }),
            };
            Ok(stream::iter([framed(&refusal, call.engine.memory())]).boxed())
        }
    }
}

/// Calls the model. Gives the response without its elements, and the reply that computes them.
async fn run(message: v2::ModelInferRequest, call: &Call) -> Result<(v2::ModelInferResponse, Reply)> {
    let engine = &call.engine;
    let program = model::find(engine, &message.model_name, &message.model_version)?;
    let request = bulk(message.encoded_len() / 4, || read(message, engine.memory()))?;
    let mut head = v2::ModelInferResponse {
        model_name: program.name.clone(),
        model_version: program.version.to_string(),
        id: request.id.clone(),
        ..Default::default()
    };
    let reply = model::infer(call, program, request, accept).await?;
    let describe = |output: &Output| InferOutputTensor {
        name: output.name.clone(),
        datatype: datatype_of(output).to_owned(),
        shape: write_shape(&output.shape),
    };
    head.outputs = reply.outputs.iter().map(describe).collect();
    Ok((head, reply))
}

fn accept(outputs: &[Output]) -> Result<usize> {
    if outputs.iter().map(byte_len).fold(0, usize::saturating_add) > MAX_RESPONSE {
        let limit = ByteCount(MAX_RESPONSE);
        bail!(
            TooLarge,
            "the outputs are past the limit of {limit} for one message; use HTTP with binary data"
        );
    }
    Ok(0)
}

fn read(message: v2::ModelInferRequest, memory: &Memory) -> Result<Request> {
    let v2::ModelInferRequest { id, parameters: given, inputs, outputs, raw_input_contents: raw, .. } =
        message;
    let mut request = Request::new(memory)?;
    request.identify(&id)?;
    request.parameters = parameters(&given)?;
    for output in outputs {
        request.ask_for(&output.name, parameters(&output.parameters)?)?;
    }
    for (index, input) in inputs.iter().enumerate() {
        check_count(index, "inputs")?;
        let name = bounded(&input.name, "an input's name")?;
        let tensor = parameters(&input.parameters).and_then(|_| {
            if !raw.is_empty() && raw.len() != inputs.len() {
                let (found, count) = (raw.len(), inputs.len());
                bail!(
                    InvalidArgument,
                    "raw_input_contents must be empty or have {count} entries, not {found}"
                );
            }
            tensor(input, raw.get(index), memory)
        });
        let tensor = tensor.map_err(about_input(&name))?;
        request.inputs.add(name, Arg::from(tensor))?;
    }
    Ok(request)
}

fn tensor(input: &InferInputTensor, raw: Option<&Bytes>, memory: &Memory) -> Result<Tensor> {
    let (dtype, shape) = (datatypes::dtype(&input.datatype)?, read_shape(&input.shape)?);
    let contents = input.contents.clone().unwrap_or_default();
    let Some(raw) = raw else { return contents.to_tensor(dtype, &shape, memory) };
    if !contents.is_empty() {
        bail!(InvalidArgument, "it has both contents and raw_input_contents");
    }
    let mut decoder = Decoder::raw(dtype, &shape, memory)?;
    decoder.push(raw)?;
    decoder.finish()
}

fn parameters(given: &BTreeMap<String, InferParameter>) -> Result<Parameters> {
    let mut parameters = Parameters::default();
    for (key, value) in given {
        let value = match value.parameter_choice {
            Some(ParameterChoice::BoolParam(value)) => Some(Scalar::Bool(value)),
            Some(ParameterChoice::Int64Param(value)) => Some(Scalar::Int(value.into())),
            Some(ParameterChoice::Uint64Param(value)) => Some(Scalar::Int(value.into())),
            Some(ParameterChoice::DoubleParam(value)) => Some(Scalar::Float(value)),
            Some(ParameterChoice::StringParam(_)) | None => None,
        };
        parameters.set(key, value)?;
    }
    Ok(parameters)
}

/// The bytes of one message: `head`, and then each output's elements as a field of `raw_output_contents`. In a
/// stream, all of that is a field of the stream's own message.
async fn pieces(head: v2::ModelInferResponse, reply: Reply, is_in_stream: bool) -> Pieces {
    let opening = |tag: u32, len: usize| {
        let mut bytes = Vec::new();
        encode_key(tag, WireType::LengthDelimited, &mut bytes);
        encode_varint(len as u64, &mut bytes);
        Bytes::from(bytes)
    };
    let fields = reply.outputs.iter().map(|output| opening(RAW_OUTPUT_CONTENTS, byte_len(output)));
    let mut framing: VecDeque<_> = fields.enumerate().collect();
    framing.push_front((0, head.encode_to_vec().into()));
    let elements: usize = reply.outputs.iter().map(byte_len).sum();
    let len = |framing: &VecDeque<(usize, Bytes)>| {
        elements + framing.iter().map(|(_, bytes)| bytes.len()).sum::<usize>()
    };
    if is_in_stream {
        framing.push_front((0, opening(INFER_RESPONSE, len(&framing))));
    }
    match prefix(len(&framing)) {
        Ok(prefix) => framing.push_front((0, Bytes::copy_from_slice(&prefix))),
        Err(error) => return stream::iter([Err(error)]).boxed(),
    }
    let outgoing = Outgoing { len: len(&framing), reply, framing, taken: None };
    if outgoing.len <= SMALL { stream::iter([outgoing.whole().await]).boxed() } else { outgoing.pieces() }
}
