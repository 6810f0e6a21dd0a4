//! An async client for arrayd, which runs NumPy programs on a server. It needs a tokio runtime.
//!
//! ```no_run
//! use arrayd_client::ndarray::array;
//! use arrayd_client::{Client, Request};
//!
//! # #[tokio::main] async fn main() -> arrayd_client::Result<()> {
//! let client = Client::connect("localhost:7117").await?;
//! client.put("signal", array![1.0, 4.0, 9.0, 16.0]).await?;
//!
//! let request = Request::expr("diff(load('signal')) * gain").input("gain", array![2.0, 1.0, 0.0]);
//! let slopes = client.eval(request).await?;
//! assert_eq!(slopes.view::<f64>()?, array![6.0, 5.0, 0.0].into_dyn());
//! # Ok(()) }
//! ```
//!
//! [`Client`] has one method for each thing that the server does. Data goes in as a [`Tensor`], an
//! ndarray or an [`Upload`] from a reader, and comes back as a `Tensor` or piece by piece from a
//! [`Download`]. Dropping a future or a `Download` stops the server's work on it.
//! A `Tensor` also converts to and from Arrow arrays and record batches.

mod arrays;
mod arrow;
mod backup;
mod catalogue;
mod client;
mod connect;
mod definition;
mod download;
mod dtype;
mod error;
mod groups;
mod plan;
mod programs;
mod put;
mod request;
mod retry;
mod tensor;
mod transport;
mod upload;
mod usage;
mod watch;

pub use arrayd_tensor::{NAT, TimeUnit};
pub use arrays::{GetOptions, Listing, Metadata, UnavailableMount};
pub use backup::{Backup, BackupContents, Existing, RestoreOptions, Restored};
pub use catalogue::{Op, Param};
pub use client::Client;
pub use connect::ConnectOptions;
pub use definition::{Definition, Input};
pub use download::{Download, Header, Response, Summary};
pub use dtype::{DType, Element};
pub use error::{Error, ErrorCode, Position, Result};
pub use groups::{DescribeOptions, Group, Unreadable};
pub use plan::{Plan, PlannedOutput, Schedule, Stage};
pub use programs::{Parameter, Program};
pub use put::PutOptions;
pub use request::{Arg, Device, Request, Step};
pub use tensor::Tensor;
pub use upload::Upload;
pub use usage::Usage;
pub use watch::Watch;
pub use {arrow_array, arrow_schema, bytes, half, ndarray, num_complex};
