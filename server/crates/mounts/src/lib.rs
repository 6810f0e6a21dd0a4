//! Arrays where they lie: Zarr, npy and npz, in folders and on S3.
//!
//! Every method blocks, so none may be called from async code.

mod chunk;
mod description;
mod draft;
mod listing;
mod mounted;
mod mounts;
mod name;
mod npy;
mod storage;
mod zarr;

pub use chunk::Fetched;
pub use description::{Description, Header, ZarrDetails};
pub use draft::{Batch, CommitLog, NewArray, RequestId, Writer};
pub use listing::PAGE_TEXT;
pub use mounted::{Mounted, ReadVersion};
pub use mounts::{Mount, Mounts};
pub use name::MAX_NAME;
pub use storage::VersionToken;
