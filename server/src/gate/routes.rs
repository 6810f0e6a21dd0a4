//! What each route and RPC needs of its caller, and its name in logs and metrics.
//!
//! Whatever is not listed here needs a write token, or a read token if it is a `GET`.

use hyper::Method;

use self::Kind::Work;
use crate::access::Right::{self, Call, Read, Write};
use crate::rest::console;
use crate::{flight, inference};

/// How the gate treats a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A health check: it needs no token, is never refused for load, and is not logged.
    Probe,
    /// A health check that fails during shutdown.
    Readiness,
    /// A file of the console: it needs no token, and holds no data.
    Page,
    /// It needs a read token, and is answered under any load and during shutdown.
    Metrics,
    /// It needs this right, and may be refused for load. A program's saves are checked as it is lowered.
    Work(Right),
}

/// The name of every unlisted route or method, so that a client cannot create new labels in the metrics.
const OTHER: &str = "other";

/// Each route, with what its methods need. `GET` stands for `HEAD` too.
const ROUTES: &[(&str, &[(&str, Kind)])] = &[
    ("/v1/run", &[("POST", Work(Read)), ("PUT", Work(Read))]),
    ("/v1/plan", &[("POST", Work(Read)), ("PUT", Work(Read))]),
    ("/v1/ops", &[]),
    ("/v1/ops/{op}", &[("POST", Work(Read)), ("PUT", Work(Read))]),
    ("/v1/arrays", &[]),
    ("/v1/arrays/{name}", &[]),
    ("/v1/metadata/{name}", &[]),
    ("/v1/programs", &[("GET", Work(Call))]),
    ("/v1/programs/{name}", &[("GET", Work(Call)), ("POST", Work(Call))]),
    ("/v1/backup", &[]),
    ("/v1/usage", &[]),
    ("/v1/version", &[]),
    ("/v2", &[("GET", Work(Call))]),
    ("/v2/health/live", &[("GET", Kind::Probe)]),
    ("/v2/health/ready", &[("GET", Kind::Readiness)]),
    ("/v2/models/{path}", &[("GET", Work(Call)), ("POST", Work(Call))]),
    ("/v2/repository/index", &[("POST", Work(Call))]),
    ("/v2/{unsupported}", &[("GET", Work(Call)), ("POST", Work(Call))]),
    ("/healthz", &[("GET", Kind::Probe)]),
    ("/readyz", &[("GET", Kind::Readiness)]),
    ("/metrics", &[("GET", Kind::Metrics)]),
    ("/openapi.json", &[]),
];

const RPCS: &[(&str, Kind)] = &[
    ("/arrayd.v1.Compute/Run", Work(Read)),
    ("/arrayd.v1.Compute/Exchange", Work(Read)),
    ("/arrayd.v1.Compute/Plan", Work(Read)),
    ("/arrayd.v1.Compute/ListOps", Work(Read)),
    ("/arrayd.v1.Compute/Usage", Work(Read)),
    ("/arrayd.v1.Compute/Version", Work(Read)),
    ("/arrayd.v1.Arrays/Get", Work(Read)),
    ("/arrayd.v1.Arrays/Describe", Work(Read)),
    ("/arrayd.v1.Arrays/DescribeGroup", Work(Read)),
    ("/arrayd.v1.Arrays/Watch", Work(Read)),
    ("/arrayd.v1.Arrays/List", Work(Read)),
    ("/arrayd.v1.Arrays/Put", Work(Write)),
    ("/arrayd.v1.Arrays/Renew", Work(Write)),
    ("/arrayd.v1.Arrays/Delete", Work(Write)),
    ("/arrayd.v1.Programs/Call", Work(Call)),
    ("/arrayd.v1.Programs/Exchange", Work(Call)),
    ("/arrayd.v1.Programs/List", Work(Call)),
    ("/arrayd.v1.Programs/Describe", Work(Call)),
    ("/arrayd.v1.Programs/Publish", Work(Write)),
    ("/arrayd.v1.Programs/Delete", Work(Write)),
    ("/arrayd.v1.Backups/Backup", Work(Read)),
    ("/arrayd.v1.Backups/Restore", Work(Write)),
    ("/inference.GRPCInferenceService/ServerLive", Kind::Probe),
    ("/inference.GRPCInferenceService/ServerReady", Kind::Probe),
    ("/inference.GRPCInferenceService/ServerMetadata", Work(Call)),
    ("/inference.GRPCInferenceService/ModelReady", Work(Call)),
    ("/inference.GRPCInferenceService/ModelMetadata", Work(Call)),
    ("/inference.GRPCInferenceService/ModelConfig", Work(Call)),
    ("/inference.GRPCInferenceService/ModelInfer", Work(Call)),
    ("/inference.GRPCInferenceService/ModelStreamInfer", Work(Call)),
    ("/inference.GRPCInferenceService/RepositoryIndex", Work(Call)),
    ("/arrow.flight.protocol.FlightService/Handshake", Work(Read)),
    ("/arrow.flight.protocol.FlightService/ListFlights", Work(Read)),
    ("/arrow.flight.protocol.FlightService/GetFlightInfo", Work(Read)),
    ("/arrow.flight.protocol.FlightService/PollFlightInfo", Work(Read)),
    ("/arrow.flight.protocol.FlightService/GetSchema", Work(Read)),
    ("/arrow.flight.protocol.FlightService/DoGet", Work(Read)),
    ("/arrow.flight.protocol.FlightService/DoExchange", Work(Read)),
    ("/arrow.flight.protocol.FlightService/ListActions", Work(Read)),
    ("/arrow.flight.protocol.FlightService/DoPut", Work(Write)),
    ("/arrow.flight.protocol.FlightService/DoAction", Work(Write)),
    ("/grpc.health.v1.Health/Check", Kind::Probe),
    ("/grpc.health.v1.Health/Watch", Kind::Probe),
    ("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", Work(Read)),
    ("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", Work(Read)),
];

/// Where a request is going.
#[derive(Clone, Copy)]
pub struct Route {
    /// The path with its variable part left out, from a fixed set.
    pub name: &'static str,
    /// How it is treated.
    pub kind: Kind,
    /// Whether it is a gRPC call.
    pub is_call: bool,
}

impl Route {
    /// The route of a gRPC call.
    pub fn of_call(path: &str) -> Self {
        // The inference service refuses its other methods as unsupported, which a `call` token should hear too.
        let unlisted = || (OTHER, Work(if inference::grpc::method(path).is_some() { Call } else { Write }));
        let (name, kind) = RPCS.iter().copied().find(|(name, _)| *name == path).unwrap_or_else(unlisted);
        Self { name, kind, is_call: true }
    }

    /// The route of any other request.
    pub fn of_rest(method: &Method, path: &str) -> Self {
        let matches = |pattern: &str| match pattern.split_once('{') {
            Some((prefix, _)) => path.starts_with(prefix),
            None => path == pattern,
        };
        let (name, methods) =
            ROUTES.iter().copied().find(|(pattern, _)| matches(pattern)).unwrap_or((OTHER, &[]));
        let method = if method == Method::HEAD { "GET" } else { method.as_str() };
        let kind = match methods.iter().find(|(listed, _)| *listed == method) {
            Some(&(_, kind)) => kind,
            None if method != "GET" => Work(Write),
            None if name == OTHER && console::is_file(path) => {
                return Self { name: "/", kind: Kind::Page, is_call: false };
            }
            None => Work(Read),
        };
        Self { name, kind, is_call: false }
    }

    /// The name of its protocol.
    pub fn protocol(self) -> &'static str {
        match flight::method(self.name) {
            Some(_) => "flight",
            None if self.is_call => "grpc",
            None => "rest",
        }
    }
}

/// The name of `method`, from a fixed set.
pub fn method_name(method: &Method) -> &'static str {
    let known = ["GET", "POST", "PUT", "DELETE", "PATCH", "HEAD", "OPTIONS"];
    known.into_iter().find(|&name| method == name).unwrap_or(OTHER)
}
