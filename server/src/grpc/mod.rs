//! The gRPC front end: arrayd's services, with health and reflection.

mod arrays;
mod backup;
mod call;
mod compute;
mod deadline;
mod errors;
mod messages;
mod programs;
mod protocol;
mod results;

use arrayd_engine::Engine;
use arrayd_proto::v1::arrays_server::ArraysServer;
use arrayd_proto::v1::backups_server::BackupsServer;
use arrayd_proto::v1::compute_server::ComputeServer;
use arrayd_proto::v1::programs_server::ProgramsServer;
use arrayd_proto::{flight, inference};
use axum::body::Body;
use axum::response::Response;
use hyper::Request;
use hyper::header::CONTENT_TYPE;
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;
use tower_service::Service;

use self::arrays::Arrays;
use self::backup::Backups;
use self::compute::Compute;
pub use self::deadline::{UntilDeadline, client_timeout};
pub use self::errors::{refusal, status};
use self::programs::Programs;
pub use self::protocol::refuse_unsupported;
use crate::inference::grpc::{Inference, method as inference_method};

/// The longest message to the health or reflection service. These hold just a name, and are not charged to
/// the budget.
const MAX_BUILT_IN_MESSAGE: usize = 16 << 10;

/// Answers gRPC calls.
pub struct Grpc {
    routes: Routes,
    engine: Engine,
    reporter: HealthReporter,
    inference: Inference,
}

impl Grpc {
    /// The services, over `engine`.
    pub async fn new(engine: &Engine) -> Result<Self, tonic_reflection::server::Error> {
        let (reporter, health) = tonic_health::server::health_reporter();
        reporter.set_serving::<ComputeServer<Compute>>().await;
        reporter.set_serving::<ArraysServer<Arrays>>().await;
        reporter.set_serving::<ProgramsServer<Programs>>().await;
        reporter.set_serving::<BackupsServer<Backups>>().await;
        reporter.set_service_status(flight::SERVICE, ServingStatus::Serving).await;
        reporter.set_service_status(inference::SERVICE, ServingStatus::Serving).await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(arrayd_proto::v1::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(flight::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(inference::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
        };
        // `call` limits the size of messages, so that the refusal is one of arrayd's own.
        let routes = Routes::new(ComputeServer::new(Compute).max_decoding_message_size(usize::MAX))
            .add_service(ArraysServer::new(Arrays).max_decoding_message_size(usize::MAX))
            .add_service(ProgramsServer::new(Programs).max_decoding_message_size(usize::MAX))
            .add_service(BackupsServer::new(Backups).max_decoding_message_size(usize::MAX))
            .add_service(health.max_decoding_message_size(MAX_BUILT_IN_MESSAGE))
            .add_service(reflection().build_v1()?.max_decoding_message_size(MAX_BUILT_IN_MESSAGE))
            .add_service(reflection().build_v1alpha()?.max_decoding_message_size(MAX_BUILT_IN_MESSAGE));
        Ok(Self {
            routes: routes.prepare(),
            engine: engine.clone(),
            reporter,
            inference: Inference::default(),
        })
    }

    /// Has the health service say that neither the server nor any service is serving.
    pub async fn stop_serving(&self) {
        self.reporter.set_service_status("", ServingStatus::NotServing).await;
        self.reporter.set_not_serving::<ComputeServer<Compute>>().await;
        self.reporter.set_not_serving::<ArraysServer<Arrays>>().await;
        self.reporter.set_not_serving::<ProgramsServer<Programs>>().await;
        self.reporter.set_not_serving::<BackupsServer<Backups>>().await;
        self.reporter.set_service_status(flight::SERVICE, ServingStatus::NotServing).await;
        self.reporter.set_service_status(inference::SERVICE, ServingStatus::NotServing).await;
        self.inference.stop_serving();
    }

    /// The response to a call.
    pub async fn answer(&self, request: Request<Body>) -> Response {
        if inference_method(request.uri().path()).is_some() {
            return self.inference.answer(request, &self.engine).await;
        }
        let request = match refuse_unsupported(request, &self.engine) {
            Ok(request) => request,
            Err(refusal) => return *refusal,
        };
        let request = if request.uri().path().starts_with("/arrayd.") {
            call::begin(request, &self.engine)
        } else {
            Ok(request)
        };
        match request {
            Ok(request) => {
                let Ok(response) = self.routes.clone().call(request).await;
                response.map(Body::new)
            }
            Err(error) => refusal(error),
        }
    }
}

/// Whether `request` is a gRPC call, which may be of a variant that is not served, such as gRPC-Web.
pub fn is_call<B>(request: &Request<B>) -> bool {
    request.headers().get(CONTENT_TYPE).is_some_and(|media| media.as_bytes().starts_with(b"application/grpc"))
}
