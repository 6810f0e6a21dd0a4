//! Named arrays: held in memory, kept in a data directory, or found in mounts.

mod block;
mod cache;
mod caller;
mod chunks;
mod compaction;
mod disk;
mod entry;
mod folding;
mod groups;
mod labels;
mod manifest;
mod metadata;
mod meters;
mod mounted;
mod name;
mod scope;
mod segment;
mod segmented;
mod store;
mod table;
mod temporary;
mod version;

pub use arrayd_mounts::{
    Access, Batch as ZarrBatch, Described, Details, GroupDescription, Mount, Mounts, NewArray as NewZarr,
    Pieces as ZarrPieces, ReadVersion, Unreadable,
};
pub use caller::{Caller, ChangeLog};
pub use chunks::ChunkCounts;
pub use disk::FileDraft;
pub use labels::Labels;
pub use metadata::Metadata;
pub use meters::Stored;
pub use name::check_name;
pub use scope::Scope;
pub use store::{Content, Document, MAX_PAGE, Page, Snapshot, Store, UnavailableMount, Write};
