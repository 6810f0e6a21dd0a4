//! Arrays where they lie: Zarr stores and the files that `arrayd_files` parses, in folders and on S3.
//!
//! Every method blocks, so none may be called from async code.

mod cf;
mod chunk;
mod coordinates;
mod decoding;
mod description;
mod draft;
mod file;
mod finder;
mod group;
mod joined;
mod listing;
mod mounted;
mod mounts;
mod name;
mod parallel;
mod storage;
mod zarr;

pub use chunk::Fetched;
pub use description::{Described, Description, Details, Encoding, GroupDescription, Header, Unreadable};
pub use draft::{
    Batch, CommitLog, Deletion, NewArray, Pieces, RequestId, Writer, delete, names_other_member,
};
pub use group::{MOST_MEMBERS, MOST_TEXT};
pub use listing::{Listed, MOST_UNREADABLE, PAGE_TEXT};
pub use mounted::{Mounted, ReadVersion};
pub use mounts::{Access, Mount, Mounts};
pub use name::MAX_NAME;
pub use storage::VersionToken;
