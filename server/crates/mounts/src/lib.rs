//! Arrays where they lie: Zarr, npy and npz, in folders and on S3.
//!
//! Every method blocks, so none may be called from async code.

mod draft;
mod listing;
mod mounted;
mod mounts;
mod name;
mod npy;
mod storage;
mod zarr;

pub use draft::{Batch, CommitLog, NewArray, RequestId, Writer};
pub use listing::PAGE_TEXT;
pub use mounted::{Description, Fetched, Mounted, ReadVersion, ZarrDetails};
pub use mounts::{Mount, Mounts};
pub use name::MAX_NAME;
pub use storage::Stamp;
