//! Sends a reply's outputs in the format that the client asked for.

use arrayd_engine::{Output, Reply, Terms};
use arrayd_formats::{Format, MAX_JSON};
use arrayd_memory::Memory;
use arrayd_tensor::{Code, Result, bail};
use axum::Extension;
use axum::body::Body;
use axum::http::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, VARY};
use axum::http::{HeaderMap, HeaderValue};
use axum::response::IntoResponse;
use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::call::Call;
use super::documents::{Metadata, Omitted, to_json};
use super::problem::Answer;
use super::query::Query;
use crate::connections::Cutoff;
use crate::encoded::{Encoded, Piece, Style, check_json_len};
use crate::metadata::append_json;
use crate::tasks::log_if_bug;

/// A reply up to this size is joined and leaves in one write.
const SMALL: usize = 64 << 10;

/// The longest name that goes in a header, and what is escaped in it.
const LONGEST_NAME: usize = 256;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'_').remove(b'-').remove(b'/');

/// Ample for the JSON that describes a saved array, besides its name and its attributes.
const SAVED_ENTRY: usize = 256;

/// The most saves whose versions go in a header. Proxies refuse a reply with a few KiB of headers.
const MOST_VERSIONS: usize = 64;

/// The style that `?format=`, `?flat` and `Accept` ask for.
pub fn style(query: &mut Query, headers: &HeaderMap) -> Result<Style> {
    let format = query.text("format").map_or_else(|| Ok(accepted(headers)), |name| name.parse())?;
    Ok(Style { format, flat: query.switch("flat")? })
}

/// The first format with the highest weight in `Accept`, and JSON if that names none. A browser that follows
/// a link may list `image/png` behind `text/html`, so HTML stands for JSON too.
fn accepted(headers: &HeaderMap) -> Format {
    let ranges = headers
        .get_all(ACCEPT)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|list| list.split(','));
    let weighed = ranges.filter_map(|range| {
        let mut fields = range.split(';').map(str::trim);
        let media = fields.next()?;
        let named = Format::ALL.into_iter().find(|format| format.media_type().eq_ignore_ascii_case(media));
        let format = named.or((media == "text/html").then_some(Format::Json))?;
        let weight = fields.find_map(|field| field.strip_prefix("q=")?.parse().ok()).unwrap_or(1.0);
        Some((format, weight))
    });
    weighed.fold((Format::Json, 0.0f32), |best, next| if next.1 > best.1 { next } else { best }).0
}

/// Terms that refuse what cannot be sent in `style`.
pub fn terms(style: Style, call: &Call) -> Terms {
    style.terms(call.received, call.right, call.engine.memory(), move |outputs| match style.format {
        Format::Raw | Format::Png | Format::Csv if outputs.len() != 1 => {
            bail!(
                InvalidArgument,
                "the {} format takes exactly one output, not {}",
                style.format,
                outputs.len()
            )
        }
        // Each element takes at least a digit and a comma.
        Format::Json => check_json_len(total(outputs, |_| 2)),
        _ => Ok(()),
    })
}

/// The sum over all elements of what `weight` gives for their size.
fn total(outputs: &[Output], weight: impl Fn(usize) -> usize) -> usize {
    let weigh =
        |output: &Output| output.shape.iter().product::<usize>().saturating_mul(weight(output.dtype.size()));
    outputs.iter().map(weigh).fold(0, usize::saturating_add)
}

/// The response that carries `reply`.
pub async fn respond(reply: Reply, style: Style, call: Call) -> Answer {
    let memory = call.engine.memory();
    let (mut headers, device) = (describe(&reply, style.format), Extension(reply.device));
    let (deadline, turn) = (reply.cancel().deadline(), permit_to_buffer(&reply, style.format, memory));
    let (has_saved, mut body) = (reply.has_saved, Framed::new(reply, style));
    let whole_if_small = async {
        if !body.outputs.fill(SMALL).await? {
            return body.outputs.fill(if turn.is_some() { MAX_JSON } else { 0 }).await.map(|_| None);
        }
        let mut whole = Vec::with_capacity(body.total_len().unwrap_or(0) as usize);
        while let Some(piece) = body.next().await? {
            whole.extend_from_slice(&piece);
        }
        Ok(Some(whole))
    };
    match whole_if_small.await {
        Ok(Some(whole)) => return Ok((headers, device, Body::from(whole)).into_response()),
        Ok(None) => {}
        // The saves have been made, and a 503 would invite the client to repeat them. Abort the body instead.
        Err(error) if has_saved && error.code() == Code::Unavailable => {
            let aborted = Body::from_stream(stream::iter([Err::<Bytes, _>(error)]));
            return Ok((headers, device, aborted).into_response());
        }
        Err(error) => return Err(error.into()),
    }
    if let Some(length) = body.total_len() {
        headers.insert(CONTENT_LENGTH, length.into());
    }
    let cutoff = Cutoff::after(deadline);
    // An error here makes hyper abort the response, so that no client takes it for whole.
    let pieces = stream::try_unfold((body, cutoff), async |(mut body, cutoff)| -> Result<_> {
        body.outputs.reply().cancel().check()?;
        let piece = body.next().await?.map(|bytes| cutoff.watch(bytes));
        Ok(piece.map(|piece| (piece, (body, cutoff))))
    });
    Ok((headers, device, Body::from_stream(pieces.inspect_err(log_if_bug))).into_response())
}

/// A permit to encode a whole JSON reply before its status is sent.
///
/// Whether JSON exceeds its size limit can depend on the values. Where it might, encoding first allows a
/// proper error in place of a broken stream. That takes much memory outside admission, so only one reply at a
/// time gets the permit, and only while plenty of memory is free.
fn permit_to_buffer(reply: &Reply, format: Format, memory: &Memory) -> Option<SemaphorePermit<'static>> {
    static TURN: Semaphore = Semaphore::const_new(1);
    let might_not_fit = format == Format::Json && total(&reply.outputs, |size| 3 * size + 4) > MAX_JSON;
    (might_not_fit && MAX_JSON <= memory.available() / 2).then(|| TURN.try_acquire().ok()).flatten()
}

fn describe(reply: &Reply, format: Format) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(format.media_type()));
    headers.insert(VARY, HeaderValue::from_static("accept"));
    headers.insert("arrayd-device", HeaderValue::from_static(reply.device.name()));
    if (1..=MOST_VERSIONS).contains(&reply.saved.len()) {
        let versions: Vec<String> = reply.saved.iter().map(|saved| saved.version.to_string()).collect();
        let versions = HeaderValue::try_from(versions.join(", ")).expect("a list of numbers is ASCII");
        headers.insert("arrayd-saved", versions);
    }
    // Raw and npy bodies have no place for the output's name, which tells a tuple of one from a tensor.
    if let (Format::Raw | Format::Npy, [output]) = (format, &reply.outputs[..])
        && output.name.len() <= LONGEST_NAME
        && let Ok(name) = HeaderValue::try_from(utf8_percent_encode(&output.name, ESCAPED).to_string())
    {
        headers.insert("arrayd-output", name);
    }
    if let (Format::Raw, [output]) = (format, &reply.outputs[..]) {
        let shape = HeaderValue::try_from(to_json(&&output.shape[..])).expect("a list of numbers is ASCII");
        headers.insert("arrayd-dtype", HeaderValue::from_static(output.dtype.name()));
        headers.insert("arrayd-shape", shape);
    }
    headers
}

/// A reply's outputs one after another, inside the object that JSON puts around them.
struct Framed {
    outputs: Encoded,
    /// What goes out before the next piece of an output.
    pending: Option<Bytes>,
    separator: Bytes,
    closing: Option<Bytes>,
    framing_len: usize,
}

impl Framed {
    fn new(reply: Reply, style: Style) -> Self {
        let [opening, separator, closing]: [Bytes; 3] = if style.format == Format::Json {
            // The attributes of saved arrays can be large, so the text is neither copied nor grown.
            let room = |saved: &arrayd_store::Metadata| {
                SAVED_ENTRY
                    + 2 * saved.name.len()
                    + saved.details.as_ref().map_or(0, |details| details.text_len())
            };
            let mut closing = Vec::with_capacity(SAVED_ENTRY + reply.saved.iter().map(room).sum::<usize>());
            closing.push(b']');
            if !reply.omitted.is_empty() {
                closing.extend(br#","omitted":"#);
                append_json(&mut closing, &reply.omitted.iter().map(Omitted::from).collect::<Vec<_>>());
            }
            closing.extend(br#","saved":"#);
            append_json(&mut closing, &reply.saved.iter().map(Metadata::from).collect::<Vec<_>>());
            closing.extend(b"}\n");
            [r#"{"outputs":["#.into(), ",".into(), closing.into()]
        } else {
            Default::default()
        };
        let framing_len =
            opening.len() + separator.len() * reply.outputs.len().saturating_sub(1) + closing.len();
        let outputs = Encoded::new(reply, style);
        Self { outputs, pending: Some(opening), separator, closing: Some(closing), framing_len }
    }

    fn total_len(&self) -> Option<u64> {
        self.outputs.total_len()?.checked_add(self.framing_len as u64)
    }

    async fn next(&mut self) -> Result<Option<Bytes>> {
        if let Some(pending) = self.pending.take() {
            return Ok(Some(pending));
        }
        self.outputs.fill(0).await?;
        Ok(match self.outputs.take(usize::MAX) {
            Some(Piece { opens: Some(1..), bytes }) => {
                self.pending = Some(bytes);
                Some(self.separator.clone())
            }
            Some(Piece { bytes, .. }) => Some(bytes),
            None => self.closing.take(),
        })
    }
}
