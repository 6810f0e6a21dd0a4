//! Splits a `multipart/form-data` body into parts, reading no further ahead than it must.

use std::convert::Infallible;
use std::pin::pin;

use arrayd_formats::csv;
use arrayd_memory::Memory;
use arrayd_request::Arg;
use arrayd_tensor::{Allocator, ByteCount, Cancel, Result, bail, error};
use axum::http::HeaderMap;
use bytes::Bytes;
use futures_channel::mpsc::{UnboundedSender, unbounded};
use futures_util::FutureExt;
use multer::{Field, Multipart};

use super::body::{Content, FromJson, Pieces, typed_value, utf8};
use super::call::header;

/// The most bytes before a part's content, which the parser keeps without charging for them.
const MAX_PART_HEAD: usize = 64 << 10;

/// The boundary between the parts of a body, if `headers` say that it has parts.
pub fn boundary(headers: &HeaderMap) -> Result<Option<String>> {
    let is_multipart =
        |media: &&str| media.get(..10).is_some_and(|kind| kind.eq_ignore_ascii_case("multipart/"));
    let media = header(headers, "Content-Type")?.filter(is_multipart);
    media.map(multer::parse_boundary).transpose().map_err(malformed)
}

/// The parts of a body.
pub struct Parts<P> {
    parser: Multipart<'static>,
    feed: Feed<P>,
    memory: Memory,
}

/// One part of a body.
pub struct Part<'a, P> {
    /// Its name.
    pub name: String,
    /// What it holds.
    pub content: Content<PartPieces<'a, P>>,
    is_file: bool,
}

/// The bytes of a part.
pub struct PartPieces<'a, P> {
    field: Field<'static>,
    feed: &'a mut Feed<P>,
}

/// Feeds the multipart parser through a channel, one piece at a time, and only when it needs more. Given the
/// body itself, the parser would buffer everything that has arrived.
struct Feed<P> {
    body: P,
    parser: Option<UnboundedSender<Result<Bytes, Infallible>>>,
}

impl<P: Pieces> Parts<P> {
    /// The parts of `body` that `boundary` separates.
    pub fn new(body: P, boundary: String, memory: &Memory) -> Self {
        let (sender, receiver) = unbounded();
        let feed = Feed { body, parser: Some(sender) };
        Self { parser: Multipart::new(receiver, boundary), feed, memory: memory.clone() }
    }

    /// The next part, or `None` once the body has ended cleanly.
    pub async fn next(&mut self) -> Result<Option<Part<'_, P>>> {
        let Some(field) = self.feed.drive(self.parser.next_field()).await? else {
            while self.feed.body.next().await?.is_some() {}
            return Ok(None);
        };
        let Some(name) = field.name().map(str::to_owned) else {
            bail!(InvalidArgument, "a part of the multipart body has no name")
        };
        let (headers, is_file) = (field.headers().clone(), field.file_name().is_some());
        let is_csv = field.file_name().is_some_and(csv::is_file_name);
        let mut content =
            Content::open(PartPieces { field, feed: &mut self.feed }, &headers, None, &self.memory).await?;
        if is_csv {
            content.expect_csv();
        }
        Ok(Some(Part { name, content, is_file }))
    }
}

impl<P: Pieces> Part<'_, P> {
    /// The part as an argument of an op.
    pub async fn argument(self) -> Result<(String, Arg)> {
        self.value("argument", &Arg::from_json).await
    }

    /// The part as an input of a program, where a list is a tensor.
    pub async fn input(self) -> Result<(String, Arg)> {
        self.value("input", &Arg::input_from_json).await
    }

    /// The part as a value that errors call a `role`, and that `from_json` reads unless it is binary.
    pub async fn value(self, role: &str, from_json: FromJson<'_>) -> Result<(String, Arg)> {
        let Self { name, content, is_file } = self;
        // A file in some other format must be refused, not taken for a string.
        let parse = |text: &[u8], memory: &Allocator| {
            if !is_file {
                return typed_value(utf8(text)?, from_json, memory);
            }
            from_json(text, memory).map_err(|not_json| {
                let hint = "if it is CSV, end its file name in .csv or give it the type text/csv";
                if csv::is_likely(text) {
                    not_json.about(format_args!("it is not JSON ({hint})"))
                } else {
                    not_json
                }
            })
        };
        let value = if content.is_binary() {
            content.tensor().await.map(Arg::from)
        } else {
            content.parse(parse).await
        };
        let value = value.map_err(|error| error.about(format_args!("{role} {name:?}")))?;
        Ok((name, value))
    }
}

impl<P: Pieces> Pieces for PartPieces<'_, P> {
    async fn next(&mut self) -> Result<Option<Bytes>> {
        self.feed.drive(self.field.chunk()).await
    }

    fn cancel(&self) -> &Cancel {
        self.feed.body.cancel()
    }
}

impl<P: Pieces> Feed<P> {
    /// Feeds the parser until its `step` is done.
    async fn drive<T>(&mut self, step: impl Future<Output = multer::Result<T>>) -> Result<T> {
        let (mut step, mut fed) = (pin!(step), 0);
        loop {
            if let Some(done) = step.as_mut().now_or_never() {
                return done.map_err(malformed);
            }
            let Some(parser) = &self.parser else { return Err(malformed(multer::Error::IncompleteStream)) };
            if fed > MAX_PART_HEAD {
                bail!(
                    InvalidArgument,
                    "bad multipart body: no part begins within {}",
                    ByteCount(MAX_PART_HEAD)
                );
            }
            match self.body.next().await? {
                Some(piece) => {
                    fed += piece.len();
                    parser
                        .unbounded_send(Ok(piece))
                        .map_err(|_| error!(Internal, "the multipart parser is gone"))?;
                }
                None => self.parser = None,
            }
        }
    }
}

fn malformed(cause: multer::Error) -> arrayd_tensor::Error {
    error!(InvalidArgument, "bad multipart body: {cause}")
}
