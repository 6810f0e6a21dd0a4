//! Named arrays, held in memory or kept in a data directory.

mod disk;
mod entry;
mod name;
mod store;
mod table;
mod version;

pub use entry::Metadata;
pub use name::check_name;
pub use store::{MAX_PAGE, Page, Store, Write};
