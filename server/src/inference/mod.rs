//! The Open Inference Protocol v2, by HTTP and by gRPC. Each published program is one of its models.

mod compression;
mod datatypes;
pub mod grpc;
pub mod http;
mod model;
mod outgoing;
mod request;

/// What the server calls itself, and the platform of each model.
const NAME: &str = "arrayd";

/// Triton's names for the extensions of the protocol that are served whole.
const EXTENSIONS: [&str; 2] = ["binary_tensor_data", "model_configuration"];

/// The state of every model in the repository's index.
const READY: &str = "READY";

/// The end of the message that refuses a route or an RPC.
const SERVED: &str = "arrayd serves health, metadata, configuration, inference and the repository's index, \
                      and its models are published with PUT /v1/programs/NAME";
