//! The gRPC protocol: its messages and services, and their conversions to arrayd's own types.

mod codec;
mod contents;
mod read;
mod shape;
mod status;
mod write;

pub use codec::decode;
pub use contents::Contents;
pub use read::{read_encoding, read_input, read_request, read_seconds, tensor_decoder};
pub use shape::{read_shape, write_shape};
pub use status::{from_status, is_from_arrayd, to_status};
pub use write::{write_argument, write_request};

/// The package `arrayd.v1`, generated from the `.proto` files beside this crate.
#[allow(missing_docs)]
pub mod v1 {
    tonic::include_proto!("arrayd.v1");

    /// The encoded descriptors of the package, for reflection.
    pub const FILE_DESCRIPTOR_SET: &[u8] = tonic::include_file_descriptor_set!("descriptors");
}

/// The messages of Arrow Flight that the server reads and writes.
#[allow(missing_docs)]
pub mod flight {
    tonic::include_proto!("arrow.flight.protocol");

    /// The name of their service.
    pub const SERVICE: &str = "arrow.flight.protocol.FlightService";

    /// The encoded descriptors of those messages and their service, for reflection.
    pub const FILE_DESCRIPTOR_SET: &[u8] = tonic::include_file_descriptor_set!("flight");
}

/// The messages of the Open Inference Protocol that the server reads and writes.
#[allow(missing_docs)]
pub mod inference {
    tonic::include_proto!("inference");

    /// The name of their service.
    pub const SERVICE: &str = "inference.GRPCInferenceService";

    /// The encoded descriptors of those messages and their service, for reflection.
    pub const FILE_DESCRIPTOR_SET: &[u8] = tonic::include_file_descriptor_set!("inference");
}
