//! Results on their way from the server, piece by piece or gathered whole.

use std::collections::VecDeque;
use std::fmt;

use arrayd_proto::{read_shape, v1};
use arrayd_tensor::{Allocator, byte_size};
use bytes::Bytes;
use tonic::Streaming;

use crate::{DType, Error, ErrorCode, Metadata, Result, Tensor};

/// The outputs of a request as they arrive, one after another. The server computes only a little
/// ahead of what has been read, so an output may be larger than the memory of either side.
///
/// ```no_run
/// # use tokio::io::AsyncWriteExt;
/// # async fn example(client: arrayd_client::Client) -> Result<(), Box<dyn std::error::Error>> {
/// let mut download = client.stream(arrayd_client::Request::expr("hanning(10**9)")).await?;
/// while let Some(header) = download.next_output().await? {
///     let mut file = tokio::fs::File::create(format!("{}.raw", header.name)).await?;
///     while let Some(bytes) = download.next_chunk().await? {
///         file.write_all(&bytes).await?;
///     }
///     file.flush().await?;
/// }
/// # Ok(()) }
/// ```
pub struct Download {
    messages: Streaming<v1::RunResponse>,
    received: VecDeque<v1::Chunk>,
    /// The bytes of the current output that have not been handed out.
    remaining: usize,
    summary: Option<Summary>,
}

/// An output's name, dtype and shape, which arrive before its elements.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Header {
    /// Its name, or that of the stored array.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// If it is a stored array, the version that was read.
    pub version: Option<u64>,
}

/// How a request went.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Where it ran, such as `cpu`.
    pub device: String,
    /// The arrays that it saved.
    pub saved: Vec<Metadata>,
}

/// The whole result of a request.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Response {
    /// The outputs by name, in order. The items of a tuple `y` are named `y.0`, `y.1` and so on.
    pub outputs: Vec<(String, Tensor)>,
    /// How the request went.
    pub summary: Summary,
}

impl Download {
    /// Waits for the first message, so that a refusal comes from the call and not from reading.
    pub(crate) async fn open(
        reply: tonic::Result<tonic::Response<Streaming<v1::RunResponse>>>,
    ) -> Result<Self> {
        let messages = reply.map_err(Error::refusal)?.into_inner();
        let mut download = Self { messages, received: VecDeque::new(), remaining: 0, summary: None };
        download.receive().await?;
        Ok(download)
    }

    /// Moves to the next output, skipping what is left of the current one. Gives `None` once the
    /// call has ended well.
    pub async fn next_output(&mut self) -> Result<Option<Header>> {
        while self.next_chunk().await?.is_some() {}
        while let Some(chunk) = self.front().await? {
            if let Some(header) = chunk.header.take() {
                let header = Header::read(header)?;
                self.remaining = byte_size(header.dtype.inner(), &header.shape).map_err(Error::inner)?;
                return Ok(Some(header));
            }
            if !chunk.data.is_empty() {
                return Err(Error::bad_reply("has bytes beyond an output's shape"));
            }
            self.received.pop_front();
        }
        if self.summary.is_some() { Ok(None) } else { Err(Error::bad_reply("ends before its summary")) }
    }

    /// The next bytes of the current output, or `None` after its last. The elements are
    /// little-endian and in C order, and a chunk may end in the middle of one.
    pub async fn next_chunk(&mut self) -> Result<Option<Bytes>> {
        while let remaining @ 1.. = self.remaining {
            let Some(v1::Chunk { header: None, data }) = self.front().await? else {
                return Err(Error::bad_reply("breaks off within an output"));
            };
            let bytes = data.split_to(data.len().min(remaining));
            if !bytes.is_empty() {
                self.remaining -= bytes.len();
                return Ok(Some(bytes));
            }
            self.received.pop_front();
        }
        Ok(None)
    }

    /// Skips what has not been read, and says how the request went.
    pub async fn finish(mut self) -> Result<Summary> {
        while self.next_output().await?.is_some() {}
        self.summary.ok_or_else(|| Error::bad_reply("ends before its summary"))
    }

    /// Gathers the outputs in memory. The server's bytes are copied once, into their final place.
    pub(crate) async fn gather(mut self) -> Result<Response> {
        let mut outputs = Vec::new();
        while let Some(Header { name, dtype, shape, .. }) = self.next_output().await? {
            let mut buffer = Allocator::heap().alloc(self.remaining).map_err(Error::inner)?;
            let mut filled = 0;
            while let Some(bytes) = self.next_chunk().await? {
                buffer[filled..][..bytes.len()].copy_from_slice(&bytes);
                filled += bytes.len();
            }
            outputs.push((name, Tensor::from_buffer(dtype, shape, buffer)));
        }
        Ok(Response { outputs, summary: self.finish().await? })
    }

    /// The first chunk that is not used up, unless the call has ended.
    async fn front(&mut self) -> Result<Option<&mut v1::Chunk>> {
        while self.received.is_empty() && self.receive().await? {}
        Ok(self.received.front_mut())
    }

    /// Takes in the next message, and says whether there was one.
    async fn receive(&mut self) -> Result<bool> {
        let Some(message) = self.messages.message().await.map_err(Error::status)? else { return Ok(false) };
        self.received.extend(message.chunks);
        if let Some(v1::Summary { device, saved, .. }) = message.summary {
            let summary = self.summary.get_or_insert(Summary { device, saved: Vec::new() });
            for metadata in saved {
                summary.saved.push(Metadata::read(metadata)?);
            }
        }
        Ok(true)
    }
}

impl fmt::Debug for Download {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Download").finish_non_exhaustive()
    }
}

impl Header {
    fn read(v1::Header { name, dtype, shape, version }: v1::Header) -> Result<Self> {
        Ok(Self { name, dtype: dtype.parse()?, shape: lengths(&shape)?, version })
    }
}

impl Response {
    /// The output of this name.
    pub fn output(&self, name: &str) -> Option<&Tensor> {
        self.outputs.iter().find_map(|(found, tensor)| (found == name).then_some(tensor))
    }

    pub(crate) fn into_sole_output(self) -> Result<Tensor> {
        let [(_, tensor)] = <[_; 1]>::try_from(self.outputs).map_err(|outputs| {
            let message =
                format!("the program ran, but has {} outputs and not one; use `run`", outputs.len());
            Error::new(ErrorCode::InvalidArgument, message)
        })?;
        Ok(tensor)
    }
}

/// The shape that a message gives.
pub(crate) fn lengths(shape: &[i64]) -> Result<Vec<usize>> {
    read_shape(shape).map(|shape| shape.to_vec()).map_err(Error::inner)
}
