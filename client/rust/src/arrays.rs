//! Arrays that stay on the server.

use std::collections::BTreeMap;
use std::time::Duration;

use arrayd_proto::v1;
use arrayd_proto::v1::delete_request::Target;
use arrayd_tensor::Code;

use crate::download::lengths;
use crate::{Client, DType, Download, Error, Result, Tensor, Unreadable};

/// What is known about a stored or mounted array.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// The name that it is stored under.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// Changes with every write, and never repeats.
    pub version: u64,
    /// Whether it would survive a restart of the server.
    pub durable: bool,
    /// If set, it is dropped after this long without use.
    pub ttl: Option<Duration>,
    /// The names of its axes, if it names them; empty for an axis that has none.
    pub dims: Option<Vec<String>>,
    /// The shape of a chunk, if it is stored in chunks.
    pub chunks: Option<Vec<usize>>,
    /// Its attributes, if it has labels, as the text of a JSON object, unless that is over 256 KiB.
    pub attrs: Option<String>,
    /// The name of each of its coordinates, and the name of that array. A listing has none.
    pub coords: BTreeMap<String, String>,
}

impl Metadata {
    pub(crate) fn read(
        v1::Metadata { name, dtype, shape, version, durable, ttl, dims, chunks, attrs, coords }: v1::Metadata,
    ) -> Result<Self> {
        let ttl = ttl.map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
        // A 0-d Zarr array has an empty chunk shape too, so its attributes tell it from an array with no chunks.
        let chunks = (!chunks.is_empty() || (shape.is_empty() && !attrs.is_empty()))
            .then(|| lengths(&chunks))
            .transpose()?;
        let (dims, attrs) = ((!dims.is_empty()).then_some(dims), (!attrs.is_empty()).then_some(attrs));
        Ok(Self {
            name,
            dtype: dtype.parse()?,
            shape: lengths(&shape)?,
            version,
            durable,
            ttl,
            dims,
            chunks,
            attrs,
            coords: coords.into_iter().collect(),
        })
    }
}

/// What [`Client::list_available`] found.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Listing {
    /// The arrays, in the order of their names.
    pub arrays: Vec<Metadata>,
    /// The mounts whose arrays are missing.
    pub unavailable_mounts: Vec<UnavailableMount>,
    /// The files, and the things in files, that cannot be read.
    pub unreadable: Vec<Unreadable>,
}

/// A mount that could not be listed.
#[derive(Debug)]
#[non_exhaustive]
pub struct UnavailableMount {
    /// The mount's name.
    pub mount: String,
    /// Why, in a message that names the mount.
    pub cause: Error,
}

impl UnavailableMount {
    fn read(v1::UnavailableMount { mount, code, detail }: v1::UnavailableMount) -> Self {
        let cause =
            arrayd_tensor::Error::new(code_named(&code), format!("mount {mount:?} is unavailable: {detail}"));
        Self { mount, cause: Error::inner(cause) }
    }
}

pub(crate) fn code_named(name: &str) -> Code {
    Code::ALL.iter().copied().find(|known| known.name() == name).unwrap_or(Code::Unavailable)
}

/// The options of [`Client::get_with`] and [`Client::download`].
#[derive(Clone, Debug, Default)]
pub struct GetOptions {
    slice: String,
    version: Option<u64>,
}

impl GetOptions {
    /// Fetches only a part, written as between Python's brackets: `0:10, ::2`.
    #[must_use]
    pub fn slice(self, keys: impl Into<String>) -> Self {
        Self { slice: keys.into(), ..self }
    }

    /// Makes any other version a [`Conflict`](crate::ErrorCode::Conflict).
    #[must_use]
    pub fn version(self, version: u64) -> Self {
        Self { version: Some(version), ..self }
    }
}

impl Client {
    /// Fetches a stored array into memory.
    pub async fn get(&self, name: &str) -> Result<Tensor> {
        self.get_with(name, GetOptions::default()).await
    }

    /// Like [`get`](Self::get), for a part or a certain version.
    pub async fn get_with(&self, name: &str, options: GetOptions) -> Result<Tensor> {
        self.download(name, options).await?.gather().await?.into_sole_output()
    }

    /// Fetches a stored array piece by piece, as a download with one output.
    pub async fn download(&self, name: &str, options: GetOptions) -> Result<Download> {
        let GetOptions { slice, version } = options;
        let encoding = v1::Encoding::Raw.into();
        let request = v1::GetRequest { name: name.to_owned(), slice, version, encoding, flat: false };
        let open = |request| async { Download::open(self.arrays().get(request).await).await };
        self.retry.run(request, |request| Some(request.clone()), open).await
    }

    /// All the arrays whose names start with `prefix`, in the order of their names. It fails if some
    /// may be in a mount that cannot be listed.
    pub async fn list(&self, prefix: &str) -> Result<Vec<Metadata>> {
        let Listing { arrays, unavailable_mounts, .. } = self.list_available(prefix).await?;
        unavailable_mounts.into_iter().next().map_or(Ok(arrays), |unavailable| Err(unavailable.cause))
    }

    /// Like [`list`](Self::list), but it goes on past a mount that cannot be listed, and names it.
    pub async fn list_available(&self, prefix: &str) -> Result<Listing> {
        let (mut listing, mut page_token) = (Listing::default(), String::new());
        loop {
            let request = v1::ListRequest { prefix: prefix.to_owned(), page_size: 0, page_token };
            let page = self.call(request, |request| async { self.arrays().list(request).await }).await?;
            for metadata in page.arrays {
                listing.arrays.push(Metadata::read(metadata)?);
            }
            listing.unreadable.extend(page.unreadable.into_iter().map(Unreadable::read));
            for unavailable in page.unavailable_mounts {
                if listing.unavailable_mounts.iter().all(|known| known.mount != unavailable.mount) {
                    listing.unavailable_mounts.push(UnavailableMount::read(unavailable));
                }
            }
            if page.next_page_token.is_empty() {
                return Ok(listing);
            }
            page_token = page.next_page_token;
        }
    }

    /// Starts afresh the time to live of the arrays whose names start with `prefix`, and says how
    /// many had one.
    pub async fn renew(&self, prefix: &str) -> Result<u64> {
        let request = v1::RenewRequest { prefix: prefix.to_owned() };
        Ok(self.call(request, |request| async { self.arrays().renew(request).await }).await?.renewed)
    }

    /// Drops an array, which must exist.
    pub async fn delete(&self, name: &str) -> Result<()> {
        self.delete_target(Target::Name(name.to_owned())).await.map(drop)
    }

    /// Drops the arrays whose names start with `prefix`, which must not be empty, and says how many.
    pub async fn delete_prefix(&self, prefix: &str) -> Result<u64> {
        self.delete_target(Target::Prefix(prefix.to_owned())).await
    }

    async fn delete_target(&self, target: Target) -> Result<u64> {
        let request = v1::DeleteRequest { target: Some(target), if_version: None };
        Ok(self.call(request, |request| async { self.arrays().delete(request).await }).await?.deleted)
    }
}
