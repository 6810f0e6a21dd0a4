//! Data on its way to the server, cut into messages.

use std::future::{Future, pending};
use std::pin::Pin;
use std::sync::Arc;
use std::{fmt, io};

use arrayd_proto::{v1, write_shape};
use bytes::{Bytes, BytesMut};
use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::mpsc;

use crate::{DType, Error, ErrorCode, Result, Tensor};

/// The most data in one message.
pub(crate) const CHUNK: usize = 1 << 20;

/// A tensor to send, of any size. A [`Tensor`] or an ndarray converts into one; a reader is
/// streamed, and never held in memory whole.
///
/// ```no_run
/// # async fn example(client: arrayd_client::Client) -> Result<(), Box<dyn std::error::Error>> {
/// let file = tokio::fs::File::open("ecg.npy").await?;
/// client.put("ecg", arrayd_client::Upload::encoded(file)).await?;
/// # Ok(()) }
/// ```
pub struct Upload {
    /// The tensor's message without its data: the encoding, and the dtype and shape of raw bytes.
    pub(crate) head: v1::Tensor,
    body: Body,
    reopen: Option<Arc<dyn Fn() -> io::Result<Reader> + Send + Sync>>,
}

type Reader = Pin<Box<dyn AsyncRead + Send>>;

enum Body {
    Memory(Bytes),
    Reader(Reader),
}

impl Upload {
    /// The contents of an npy file, an Arrow stream or file, a TIFF, or a JSON tensor, which the server
    /// tells apart by their first bytes.
    pub fn encoded(reader: impl AsyncRead + Send + 'static) -> Self {
        Self { head: v1::Tensor::default(), body: Body::Reader(Box::pin(reader)), reopen: None }
    }

    /// The contents of a CSV file, which the server reads as a tensor of one or two axes.
    pub fn csv(reader: impl AsyncRead + Send + 'static) -> Self {
        let head = v1::Tensor { encoding: v1::Encoding::Csv.into(), ..v1::Tensor::default() };
        Self { head, ..Self::encoded(reader) }
    }

    /// Elements alone, little-endian and in C order.
    pub fn raw(dtype: DType, shape: &[usize], reader: impl AsyncRead + Send + 'static) -> Self {
        Self { head: raw_head(dtype, shape), body: Body::Reader(Box::pin(reader)), reopen: None }
    }

    /// Says how to read the same bytes again from their start. Without that, a call that uploads from
    /// a reader is never retried.
    #[must_use]
    pub fn reopen_with<R: AsyncRead + Send + 'static>(
        self,
        reopen: impl Fn() -> io::Result<R> + Send + Sync + 'static,
    ) -> Self {
        Self { reopen: Some(Arc::new(move || Ok(Box::pin(reopen()?)))), ..self }
    }

    /// The same upload for another try, if its bytes can be had again.
    pub(crate) fn copy(&self) -> Option<Self> {
        let body = match &self.body {
            Body::Memory(bytes) => Body::Memory(bytes.clone()),
            Body::Reader(_) => Body::Reader(self.reopen.as_ref()?().ok()?),
        };
        Some(Self { head: self.head.clone(), body, reopen: self.reopen.clone() })
    }

    /// The number of bytes, if they are in memory.
    pub(crate) fn len(&self) -> Option<usize> {
        match &self.body {
            Body::Memory(bytes) => Some(bytes.len()),
            Body::Reader(_) => None,
        }
    }

    /// The whole tensor as an argument, unless it has more than `limit` bytes.
    pub(crate) async fn inline(self, limit: usize) -> Result<v1::Argument> {
        let data = match self.body {
            Body::Memory(bytes) => bytes,
            Body::Reader(reader) => {
                let mut data = Vec::new();
                reader.take(limit as u64 + 1).read_to_end(&mut data).await.map_err(Error::reading)?;
                data.into()
            }
        };
        if data.len() > limit {
            let limit = arrayd_tensor::ByteCount(limit);
            let message = format!("an input of a plan is past the limit of {limit}; store it, and load it");
            return Err(Error::new(ErrorCode::TooLarge, message));
        }
        Ok(v1::Argument {
            kind: Some(v1::argument::Kind::Tensor(Box::new(v1::Tensor { data, ..self.head }))),
        })
    }

    /// The bytes, in pieces of at most [`CHUNK`].
    pub(crate) fn chunks(self) -> BoxStream<'static, Result<Bytes>> {
        match self.body {
            Body::Memory(bytes) => {
                let len = bytes.len();
                let chunk = move |start: usize| Ok(bytes.slice(start..len.min(start + CHUNK)));
                stream::iter((0..len).step_by(CHUNK).map(chunk)).boxed()
            }
            Body::Reader(reader) => stream::try_unfold((reader, BytesMut::new()), read_chunk).boxed(),
        }
    }
}

type Reading = (Reader, BytesMut);

async fn read_chunk((mut reader, mut buffer): Reading) -> Result<Option<(Bytes, Reading)>> {
    buffer.reserve(CHUNK);
    let len = (&mut reader).take(CHUNK as u64).read_buf(&mut buffer).await.map_err(Error::reading)?;
    Ok((len > 0).then(|| (buffer.split().freeze(), (reader, buffer))))
}

pub(crate) fn raw_head(dtype: DType, shape: &[usize]) -> v1::Tensor {
    let (dtype, shape) = (dtype.name().to_owned(), write_shape(shape));
    v1::Tensor { encoding: v1::Encoding::Raw.into(), dtype, shape, data: Bytes::new() }
}

impl<T: Into<Tensor>> From<T> for Upload {
    fn from(tensor: T) -> Self {
        let tensor = tensor.into();
        Self {
            head: raw_head(tensor.dtype(), tensor.shape()),
            body: Body::Memory(tensor.into_bytes()),
            reopen: None,
        }
    }
}

impl fmt::Debug for Upload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upload").finish_non_exhaustive()
    }
}

/// Guards a call that sends a stream of messages, and aborts it when dropped.
///
/// The server commits an upload when its stream ends cleanly. So if reading the data fails, the stream
/// is left open and then reset.
pub(crate) struct UploadGuard {
    failure: mpsc::UnboundedReceiver<Error>,
    stream: tonic::CancellationHandle,
}

impl UploadGuard {
    /// The request that sends `messages`, and its guard.
    pub(crate) fn of<M: Send + 'static>(
        messages: impl Stream<Item = Result<M>> + Send + 'static,
    ) -> (tonic::Request<impl Stream<Item = M> + Send + 'static>, Self) {
        let (failed, failure) = mpsc::unbounded_channel();
        let mut request = tonic::Request::new(messages.then(move |message| {
            let message = message.map_err(|error| failed.send(error)).ok();
            async move {
                match message {
                    Some(message) => message,
                    None => pending().await,
                }
            }
        }));
        let stream = request.cancellation_handle();
        (request, Self { failure, stream })
    }

    /// Awaits `call`, or returns the error of a message that fails first.
    pub(crate) async fn until<T>(mut self, call: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            reply = call => reply,
            Some(error) = self.failure.recv() => Err(error),
        }
    }
}

impl Drop for UploadGuard {
    fn drop(&mut self) {
        // This does nothing to a stream that has ended.
        self.stream.clone().cancel();
    }
}
