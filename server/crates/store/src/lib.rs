//! Named arrays: held in memory, kept in a data directory, or found in mounts.

mod cache;
mod caller;
mod chunks;
mod disk;
mod entry;
mod groups;
mod labels;
mod metadata;
mod mounted;
mod name;
mod scope;
mod store;
mod table;
mod temporary;
mod version;

pub use arrayd_mounts::{
    Batch as ZarrBatch, Described, Details, GroupDescription, Mount, Mounts, NewArray as NewZarr,
    ReadVersion, Unreadable,
};
pub use caller::{Caller, ChangeLog};
pub use chunks::ChunkCounts;
pub use disk::FileDraft;
pub use labels::Labels;
pub use metadata::Metadata;
pub use name::check_name;
pub use scope::Scope;
pub use store::{Content, MAX_PAGE, Page, Store, Stored, UnavailableMount, Write};
