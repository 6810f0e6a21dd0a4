//! Writes the response to an inference: JSON, and after it the bytes of any binary outputs.
//!
//! A header gives the JSON's length, so the JSON is made whole first. Binary outputs that follow the last one in
//! JSON are computed as they are sent.

use arrayd_engine::{Output, Published, Reply};
use arrayd_formats::MAX_JSON;
use arrayd_formats::json::TensorWriter;
use arrayd_memory::Memory;
use arrayd_tensor::{ByteCount, Code, Result, bail};
use axum::Extension;
use axum::body::Body;
use axum::http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderValue};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{TryStreamExt, stream};

use crate::inference::compression::{Coding, deflated};
use crate::inference::model::{byte_len, datatype_of, element_count};
use crate::inference::outgoing::{Outgoing, SMALL};
use crate::inference::request::Request;
use crate::metadata::append_json;
use crate::tasks::log_if_bug;

/// The most bytes of elements that become text before other requests have their turn.
const SLICE: usize = 64 << 10;

/// Which outputs a client wants as binary data.
#[derive(Clone)]
pub struct Forms {
    /// For each output that was asked for by name.
    chosen: Vec<Option<bool>>,
    by_default: bool,
}

impl Forms {
    /// Those that `request` asks for.
    pub fn of(request: &Request) -> Self {
        let chosen = request.outputs.iter().map(|(_, parameters)| parameters.is_binary).collect();
        Self { chosen, by_default: request.parameters.is_binary.unwrap_or(false) }
    }

    fn is_binary(&self, output: usize) -> bool {
        self.chosen.get(output).copied().flatten().unwrap_or(self.by_default)
    }

    /// Refuses outputs that cannot be sent so, or gives the memory to reserve for what is held before the first byte.
    pub fn accept(&self, outputs: &[Output], memory: &Memory) -> Result<usize> {
        let held = (0..outputs.len()).rfind(|&index| !self.is_binary(index)).map_or(0, |last| last + 1);
        let (mut least_text, mut most) = (0usize, 0usize);
        for (index, output) in outputs[..held].iter().enumerate() {
            let count = if self.is_binary(index) { 0 } else { element_count(output) };
            // An element's text has at least a digit and a comma, and at most three characters for each byte, and four.
            least_text = least_text.saturating_add(count.saturating_mul(2));
            let text = count.saturating_mul(3 * output.dtype.size() + 4);
            most = most.saturating_add(text.max(byte_len(output)));
        }
        check_json_len(least_text)?;
        Ok(if most > SMALL { most.min(memory.limit() / 4) } else { 0 })
    }
}

/// The response that carries `reply` to the request `id`, which came with the headers `asked`.
pub async fn respond(
    reply: Reply,
    program: &Published,
    id: &str,
    forms: &Forms,
    asked: &HeaderMap,
) -> Result<Response> {
    let (has_saved, device) = (reply.has_saved, Extension(reply.device));
    let has_binary = (0..reply.outputs.len()).any(|index| forms.is_binary(index));
    let mut headers = HeaderMap::new();
    let media_type = if has_binary { "application/octet-stream" } else { "application/json" };
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    let body = async {
        let memory = reply.memory().clone();
        let (outgoing, json_len) = frame(reply, program, id, forms).await?;
        if has_binary {
            headers.insert("inference-header-content-length", json_len.into());
        }
        // An error in a stream makes hyper abort the response, so that no client takes it for whole.
        Ok(if let Some(coding) = wanted_coding(asked) {
            let pieces = deflated(outgoing.pieces(), coding, &memory)?;
            headers.insert(CONTENT_ENCODING, HeaderValue::from_static(coding.name()));
            Body::from_stream(pieces.inspect_err(log_if_bug))
        } else if outgoing.len <= SMALL {
            Body::from(outgoing.whole().await?)
        } else {
            headers.insert(CONTENT_LENGTH, outgoing.len.into());
            Body::from_stream(outgoing.pieces().inspect_err(log_if_bug))
        })
    };
    let body: Result<Body> = body.await;
    let body = match body {
        // The saves have been made, and a 503 would invite the client to repeat them. Abort the body instead.
        Err(error) if has_saved && error.code() == Code::Unavailable => {
            Body::from_stream(stream::iter([Err::<Bytes, _>(error)]))
        }
        body => body?,
    };
    Ok((headers, device, body).into_response())
}

/// The coding that `Accept-Encoding` names alone, as Triton's clients do when asked to. Most HTTP libraries list
/// several unasked, and compressing numbers would cost them more time than it saves.
fn wanted_coding(headers: &HeaderMap) -> Option<Coding> {
    let name = headers.get(ACCEPT_ENCODING)?.to_str().ok().filter(|names| !names.contains(','))?;
    Coding::named(name).ok()?
}

/// Computes up to the last output that goes in JSON. Gives the response, and the length of its JSON.
async fn frame(mut reply: Reply, program: &Published, id: &str, forms: &Forms) -> Result<(Outgoing, usize)> {
    let mut text = Vec::with_capacity(256);
    text.extend(br#"{"model_name":"#);
    append_json(&mut text, &program.name);
    text.extend(br#","model_version":"#);
    append_json(&mut text, &program.version.to_string());
    if !id.is_empty() {
        text.extend(br#","id":"#);
        append_json(&mut text, &id);
    }
    text.extend(br#","outputs":["#);

    let (mut json, mut binary, mut binary_len) = (Vec::<Bytes>::new(), Vec::new(), 0usize);
    let json_len = |json: &[Bytes]| json.iter().map(Bytes::len).sum::<usize>();
    let mut taken = None;
    for index in 0..reply.outputs.len() {
        let output = &reply.outputs[index];
        open_output(&mut text, index, output);
        if forms.is_binary(index) {
            text.extend(br#","parameters":{"binary_data_size":"#);
            append_json(&mut text, &byte_len(output));
            text.extend(b"}}");
            binary_len = binary_len.saturating_add(byte_len(output));
            continue;
        }
        text.extend(br#","data":"#);
        let opening = std::mem::take(&mut text);
        let mut writer =
            TensorWriter::after(opening, output.dtype, &[element_count(output)], reply.memory())?;
        loop {
            if taken.is_none() {
                taken = reply.next().await?;
            }
            let Some(chunk) = taken.take_if(|chunk| chunk.output <= index) else { break };
            if chunk.output < index {
                binary.push(chunk.bytes);
                continue;
            }
            for slice in chunk.bytes.chunks(SLICE) {
                writer.push(slice, &mut json)?;
                if slice.len() == SLICE {
                    check_json_len(json_len(&json))?;
                    reply.cancel().check()?;
                    tokio::task::yield_now().await;
                }
            }
        }
        writer.finish(&mut json)?;
    }
    text.extend(b"]}");
    json.push(text.into());

    let json_len = json_len(&json);
    check_json_len(json_len)?;
    let framing = json.into_iter().chain(binary).map(|bytes| (0, bytes)).collect();
    Ok((Outgoing { reply, framing, taken, len: json_len.saturating_add(binary_len) }, json_len))
}

/// Writes an output's object up to the end of its shape.
fn open_output(text: &mut Vec<u8>, index: usize, output: &Output) {
    if index > 0 {
        text.push(b',');
    }
    text.extend(br#"{"name":"#);
    append_json(text, &output.name);
    text.extend(br#","datatype":"#);
    append_json(text, &datatype_of(output));
    text.extend(br#","shape":"#);
    append_json(text, &&output.shape[..]);
}

fn check_json_len(len: usize) -> Result<()> {
    if len > MAX_JSON {
        let limit = ByteCount(MAX_JSON);
        bail!(TooLarge, "the response is past the limit of {limit} of JSON; ask for binary data");
    }
    Ok(())
}
