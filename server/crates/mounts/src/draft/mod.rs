//! Writes the new Zarr v3 arrays of a request, which all stay or are all removed, even after a crash.
//!
//! 1. The request puts a [record] in the root of each mount that it saves to, which lists its arrays.
//! 2. It writes each array as a *draft*, which no reader sees. The draft's folder holds a *claim*, a file
//!    that names the request.
//! 3. It publishes the drafts, one after another.
//! 4. It writes its outcome to the first record. That is the moment of the commit.
//! 5. It is *closed*: the claims are removed if it committed, and otherwise the arrays that have them.
//!    The records go last.
//!
//! Closing needs nothing but the records, and can be repeated. So any server can close a request that
//! another left unfinished.

mod batch;
mod bucket;
mod chunks;
mod concurrent;
mod dimensions;
mod document;
mod files;
mod folder;
mod group;
mod objects;
mod record;
mod recovery;
mod staging;
mod target;

pub use self::batch::Batch;
pub use self::document::NewArray;
pub use self::record::RequestId;
pub use self::recovery::{CommitLog, Writer};
