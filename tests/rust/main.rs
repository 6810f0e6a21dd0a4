//! Black-box tests of the Rust client, each against a server process of its own.

mod arrays;
mod arrow;
mod programs;
mod server;
mod streaming;
mod tensors;
