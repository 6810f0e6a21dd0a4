//! Makes a request's changes to Zarr arrays, which all stay or are all taken back, even after a crash.
//!
//! 1. The request puts a [record] in the root of each mount that it saves to, which lists its arrays.
//! 2. It writes each array as a *draft*, which no reader sees. The draft's folder holds a *claim*, a file
//!    that names the request. A change to an array that exists is an [edit], which keeps a journal.
//! 3. It publishes the drafts, one after another.
//! 4. It writes its outcome to the first record. That is the moment of the commit.
//! 5. It is *closed*: the claims are removed if it committed, and otherwise the arrays that have them.
//!    Edits are undone or tidied by their journals. The records go last.
//!
//! Closing needs nothing but the records, and can be repeated. So any server can close a request that
//! another left unfinished.

mod batch;
mod bucket;
mod concurrent;
mod dimensions;
mod document;
mod edit;
mod files;
mod folder;
mod group;
mod objects;
mod pieces;
mod record;
mod recovery;
mod staging;
mod target;
mod transaction;
mod turns;

pub use self::batch::Batch;
pub use self::dimensions::names_other_member;
pub use self::document::NewArray;
pub use self::edit::{Deletion, Existing, delete};
pub use self::pieces::Pieces;
pub use self::record::RequestId;
pub use self::recovery::{CommitLog, Writer};
