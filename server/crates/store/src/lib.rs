//! Named arrays, held in memory.

mod name;
mod store;
mod version;

pub use name::check_name;
pub use store::{MAX_PAGE, Metadata, Page, Store, Write};
