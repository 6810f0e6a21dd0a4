//! Black-box tests of the Rust client, each against a server process of its own.

mod arrays;
mod arrow;
mod backups;
mod changes;
mod programs;
mod published;
mod server;
mod streaming;
mod tensors;
