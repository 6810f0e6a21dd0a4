//! Appends to, overwrites and deletes Zarr arrays, in a way that can be undone until the request commits.
//!
//! An edit has its array to itself. It first writes a [journal](journal::Journal), with the metadata that it will replace
//! and the files that it will add. Its chunks then go where no reader looks. Publishing moves them into place, keeps the
//! files that they replace, and changes the metadata last. Closing removes either what was kept or what was added.

mod append;
mod bucket;
mod deletion;
mod document;
mod editor;
mod edits;
mod existing;
mod folder;
mod groups;
mod journal;
mod overwrite;

pub use self::append::Append;
pub use self::deletion::{Deletion, delete};
pub use self::edits::{Edits, close, has_begun};
pub use self::existing::Existing;
pub use self::groups::Groups;
pub use self::overwrite::overwrite;
