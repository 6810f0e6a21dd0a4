//! Reads a body, or one part of it, as a tensor, as text or as an argument.

use arrayd_formats::json::Reader;
use arrayd_formats::{Decoder, Format, MAX_JSON, SNIFF_LEN, Text};
use arrayd_memory::Memory;
use arrayd_request::Arg;
use arrayd_tensor::{
    Allocator, BufferMut, ByteCount, Cancel, DType, Result, Shape, Tensor, bail, byte_size, error,
};
use axum::http::HeaderMap;
use bytes::Bytes;

use super::call::header;
use crate::incoming::Incoming;
use crate::tasks::bulk;
use crate::upload::{Upload, is_binary_file};

/// The most that can stand before the elements of an npy file of version 1.
const NPY_HEADER: usize = 10 + u16::MAX as usize;

/// Bytes that arrive in pieces.
pub trait Pieces: Send {
    /// The next piece, or `None` after a clean end.
    fn next(&mut self) -> impl Future<Output = Result<Option<Bytes>>> + Send;

    /// The deadline of the request that brings them.
    fn cancel(&self) -> &Cancel;
}

impl Pieces for &mut Incoming {
    fn next(&mut self) -> impl Future<Output = Result<Option<Bytes>>> + Send {
        Incoming::next(self)
    }

    fn cancel(&self) -> &Cancel {
        Incoming::cancel(self)
    }
}

/// A body or a part, of which enough has been read to tell its format.
pub struct Content<P> {
    start: Bytes,
    rest: P,
    length: Option<usize>,
    /// The dtype and shape that its headers give, which make it a raw tensor.
    raw: Option<(DType, Shape)>,
    text: Text,
    memory: Memory,
}

impl<P: Pieces> Content<P> {
    /// Reads the first bytes of `pieces`, which come under `headers` and may have declared a `length`.
    pub async fn open(
        mut pieces: P,
        headers: &HeaderMap,
        length: Option<usize>,
        memory: &Memory,
    ) -> Result<Self> {
        if let Some(coding) = header(headers, "Content-Encoding")?.filter(|&coding| coding != "identity") {
            bail!(
                InvalidArgument,
                "Content-Encoding {coding:?} is not supported; Arrow can compress its own buffers"
            );
        }
        let raw = raw_layout(headers)?;
        let mut start = Bytes::new();
        while start.len() < SNIFF_LEN {
            let Some(piece) = pieces.next().await? else { break };
            start = if start.is_empty() { piece } else { [start, piece].concat().into() };
        }
        Ok(Self { start, rest: pieces, length, raw, text: declared_text(headers), memory: memory.clone() })
    }

    /// Takes it for CSV, unless its first bytes show another format.
    pub fn expect_csv(&mut self) {
        if self.text == Text::Unknown {
            self.text = Text::Csv { has_header: None };
        }
    }

    /// Whether there is nothing at all.
    pub fn is_absent(&self) -> bool {
        self.start.is_empty() && self.raw.is_none()
    }

    /// Whether it can only be meant as a tensor: it is raw, CSV by its header, or a binary file by its first bytes.
    pub fn is_binary(&self) -> bool {
        self.raw.is_some()
            || matches!(self.text, Text::Csv { .. })
            || Format::sniff(&self.start).is_some()
            || is_binary_file(&self.start)
    }

    /// A size that the tensor in it is sure to reach.
    pub fn least_bytes(&self) -> Result<usize> {
        match (&self.raw, Format::sniff(&self.start), self.length) {
            (Some((dtype, shape)), ..) => byte_size(*dtype, shape),
            (_, Some(Format::Npy), Some(length)) => Ok(length.saturating_sub(NPY_HEADER)),
            _ => Ok(0),
        }
    }

    /// Whether its format lets a large tensor be passed on as it arrives.
    pub fn may_stream(&self) -> bool {
        self.raw.is_some() || Decoder::may_give_runs(&self.start)
    }

    /// Where the rest of it comes from.
    pub fn source(&mut self) -> &mut P {
        &mut self.rest
    }

    /// A decoder for its pieces.
    pub fn decoder(&self) -> Result<Decoder> {
        match &self.raw {
            Some((dtype, shape)) => Decoder::raw(*dtype, shape, &self.memory),
            None => Ok(Decoder::new(&self.memory, self.length).expecting(self.text)),
        }
    }

    /// Decodes it as a tensor in any format, as it arrives.
    pub async fn tensor(mut self) -> Result<Tensor> {
        let mut upload = Upload::new(self.decoder()?).reading_files(&self.memory, self.cancel().clone());
        while let Some(piece) = self.next().await? {
            upload.push(&piece)?;
        }
        upload.finish()
    }

    /// Collects it, and has `parse` read it.
    pub async fn parse<T>(mut self, parse: impl FnOnce(&[u8], &Allocator) -> Result<T>) -> Result<T> {
        check_text_len(self.length.unwrap_or(0))?;
        let mut text: BufferMut = self.memory.alloc(0)?;
        while let Some(piece) = self.next().await? {
            check_text_len(text.len() + piece.len())?;
            text.extend_from_slice(&piece)?;
        }
        bulk(text.len(), || parse(&text, &self.memory))
    }
}

impl<P: Pieces> Pieces for Content<P> {
    async fn next(&mut self) -> Result<Option<Bytes>> {
        if self.start.is_empty() { self.rest.next().await } else { Ok(Some(std::mem::take(&mut self.start))) }
    }

    fn cancel(&self) -> &Cancel {
        self.rest.cancel()
    }
}

/// What `Content-Type` says of text. That of CSV may have RFC 4180's `header=present` or `header=absent`.
fn declared_text(headers: &HeaderMap) -> Text {
    let media = header(headers, "Content-Type").ok().flatten().unwrap_or_default().to_ascii_lowercase();
    let mut fields = media.split(';').map(str::trim);
    match fields.next() {
        Some("application/json") => Text::Json,
        Some("text/csv" | "text/tab-separated-values") => {
            let said =
                fields.find_map(|field| field.strip_prefix("header=")).map(|said| said.trim_matches('"'));
            Text::Csv {
                has_header: said
                    .filter(|said| ["present", "absent"].contains(said))
                    .map(|said| said == "present"),
            }
        }
        _ => Text::Unknown,
    }
}

fn check_text_len(len: usize) -> Result<()> {
    if len > MAX_JSON {
        bail!(
            TooLarge,
            "the body is past the limit of {} of JSON; send tensors as Arrow or npy",
            ByteCount(MAX_JSON)
        );
    }
    Ok(())
}

fn raw_layout(headers: &HeaderMap) -> Result<Option<(DType, Shape)>> {
    match (header(headers, "Arrayd-Dtype")?, header(headers, "Arrayd-Shape")?) {
        (None, None) => Ok(None),
        (Some(dtype), Some(shape)) => {
            let lengths = Reader::parse(shape.as_bytes(), Reader::shape).map_err(|cause| {
                cause.about(format_args!("Arrayd-Shape must be a list of lengths like [2, 3], not {shape:?}"))
            })?;
            Ok(Some((dtype.parse()?, lengths)))
        }
        _ => bail!(InvalidArgument, "a raw tensor needs both headers, Arrayd-Dtype and Arrayd-Shape"),
    }
}

/// One of the ways to read a value from JSON.
pub type FromJson<'a> = &'a (dyn Fn(&[u8], &Allocator) -> Result<Arg> + Sync);

/// A value as someone types it into a URL or a form: JSON, a Python literal, or else a bare string.
pub fn typed_value(text: &str, from_json: FromJson<'_>, memory: &Allocator) -> Result<Arg> {
    let not_json = match from_json(text.as_bytes(), memory) {
        Ok(value) => return Ok(value),
        Err(error) => error,
    };
    match (arrayd_expr::parse_literal(text), text.trim_start().chars().next()) {
        (Ok(value), _) => Ok(value),
        // Text that opens a bracket or a quote, or is a number out of range, is a mistake and not a string.
        (Err(not_python), Some('(' | '\'')) => Err(not_python),
        (Err(_), Some('[' | '{' | '"')) => Err(not_json),
        (Err(_), _) if text.parse::<f64>().is_ok_and(f64::is_finite) => Err(not_json),
        (Err(_), _) => Ok(Arg::Str(text.to_owned())),
    }
}

/// `bytes` as text.
pub fn utf8(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|cause| error!(InvalidArgument, "the text is not UTF-8: {cause}"))
}
