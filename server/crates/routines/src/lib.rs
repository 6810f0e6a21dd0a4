//! Matrix products, factorisations and Fourier transforms over byte slices.
//!
//! The libraries behind them are generic and slow to compile. Nothing public here is generic and
//! nothing here knows the graph, so they are instantiated once, and this crate is seldom rebuilt.

mod balance;
mod element;
mod executor;
pub mod factor;
pub mod fourier;
pub mod product;
mod triangle;

pub use executor::{Alone, Executor};
