//! Uploads that store an array, append to it or write a region of it.

use std::future::ready;
use std::time::Duration;

use arrayd_proto::v1;
use futures_util::stream::{self, StreamExt, TryStreamExt};

use crate::upload::UploadGuard;
use crate::{Client, Error, Metadata, Result, Upload};

/// The options of [`Client::put_with`].
#[derive(Clone, Debug, Default)]
pub struct PutOptions {
    ttl: Option<Duration>,
    if_version: Option<u64>,
    dims: Vec<String>,
    attrs: Option<String>,
    append: bool,
    slice: Option<String>,
    overwrite: bool,
}

impl PutOptions {
    /// Has the array dropped after `ttl` without use.
    #[must_use]
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl: Some(ttl), ..self }
    }

    /// Writes only if the array has this version, or with 0 only if it is new. Anything else is a
    /// [`Conflict`](crate::ErrorCode::Conflict).
    #[must_use]
    pub fn if_version(self, version: u64) -> Self {
        Self { if_version: Some(version), ..self }
    }

    /// Names the array's axes.
    #[must_use]
    pub fn dims(self, dims: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { dims: dims.into_iter().map(Into::into).collect(), ..self }
    }

    /// Gives the array attributes, as the text of a JSON object.
    #[must_use]
    pub fn attrs(self, attrs: impl Into<String>) -> Self {
        Self { attrs: Some(attrs.into()), ..self }
    }

    /// With true, adds the upload's rows along axis 0, as [`Client::append`] does.
    #[must_use]
    pub fn append(self, append: bool) -> Self {
        Self { append, ..self }
    }

    /// Writes only a part of the array, as [`Client::write_region`] does.
    #[must_use]
    pub fn slice(self, keys: impl Into<String>) -> Self {
        Self { slice: Some(keys.into()), ..self }
    }

    /// With true, replaces a Zarr array in a mount that allows edits. Elsewhere an upload replaces the array anyway.
    #[must_use]
    pub fn overwrite(self, overwrite: bool) -> Self {
        Self { overwrite, ..self }
    }
}

impl Client {
    /// Stores an array for programs to `load`, in place of any of that name. Nothing changes unless
    /// all of it arrives.
    pub async fn put(&self, name: &str, tensor: impl Into<Upload>) -> Result<Metadata> {
        self.put_with(name, tensor, PutOptions::default()).await
    }

    /// Adds `rows` to an array along axis 0, and creates it if need be. The array keeps its dtype.
    ///
    /// After a broken connection or a timeout, the rows may have been added or not, and the call is not repeated.
    /// With [`PutOptions::if_version`], repeating it cannot add them twice.
    pub async fn append(&self, name: &str, rows: impl Into<Upload>) -> Result<Metadata> {
        self.put_with(name, rows, PutOptions::default().append(true)).await
    }

    /// Writes the part of an array that `keys` select, as between Python's brackets: `3, :10`. The array keeps its
    /// dtype, and `values` are broadcast to the part.
    pub async fn write_region(&self, name: &str, keys: &str, values: impl Into<Upload>) -> Result<Metadata> {
        self.put_with(name, values, PutOptions::default().slice(keys)).await
    }

    /// Like [`put`](Self::put), [`append`](Self::append) or [`write_region`](Self::write_region), with a time to
    /// live, a condition or labels.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # use arrayd_client::{ndarray::array, Client, PutOptions};
    /// # async fn example(client: Client) -> arrayd_client::Result<()> {
    /// let only_if_new = PutOptions::default().if_version(0).ttl(Duration::from_secs(600));
    /// client.put_with("scratch/weights", array![0.25, 0.75], only_if_new).await?;
    /// # Ok(()) }
    /// ```
    pub async fn put_with(
        &self,
        name: &str,
        tensor: impl Into<Upload>,
        options: PutOptions,
    ) -> Result<Metadata> {
        self.retry.run(tensor.into(), Upload::copy, |upload| self.send(name, upload, &options)).await
    }

    async fn send(&self, name: &str, upload: Upload, options: &PutOptions) -> Result<Metadata> {
        let v1::Tensor { encoding, dtype, shape, data } = upload.head.clone();
        let PutOptions { ttl, if_version, dims, attrs, append, slice, overwrite } = options.clone();
        let head = v1::PutRequest {
            name: name.to_owned(),
            ttl: ttl.map(|ttl| ttl.as_secs_f64()),
            if_version,
            encoding,
            dtype,
            shape,
            data,
            dims,
            attrs,
            append,
            slice,
            overwrite,
        };
        let rest = upload.chunks().map_ok(|data| v1::PutRequest { data, ..Default::default() });
        let (request, sending) = UploadGuard::of(stream::once(ready(Ok(head))).chain(rest));
        let reply = sending.until(async { self.arrays().put(request).await.map_err(Error::refusal) }).await?;
        Metadata::read(reply.into_inner())
    }
}
