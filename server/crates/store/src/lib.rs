//! Named arrays: held in memory, kept in a data directory, or found in mounts.

mod cache;
mod chunks;
mod disk;
mod entry;
mod metadata;
mod mounted;
mod name;
mod store;
mod table;
mod version;

pub use arrayd_mounts::{Draft as ZarrDraft, Mount, Mounts, ReadVersion};
pub use chunks::ChunkCounts;
pub use disk::FileDraft;
pub use metadata::{Metadata, ZarrMetadata};
use name::check_name;
pub use store::{Content, MAX_PAGE, Page, Store, Write};
