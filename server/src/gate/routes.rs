//! What each route and RPC needs of its caller, and its name in logs and metrics.
//!
//! Whatever is not listed here needs a write token, unless it is a `GET`.

use hyper::Method;

use crate::access::Right::{self, Read, Write};
use crate::flight;
use crate::rest::console;

/// How the gate treats a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A health check: it needs no token, is never refused for load, and is not logged.
    Probe,
    /// A health check that fails during shutdown.
    Readiness,
    /// A file of the console: it needs no token, and holds no data.
    Page,
    /// It needs a token, and is answered under any load and during shutdown.
    Metrics,
    /// It needs this right, and may be refused for load. A program's saves are checked as it is lowered.
    Work(Right),
}

/// The name of every unlisted route or method, so that a client cannot create new labels in the metrics.
const OTHER: &str = "other";

/// Each route, with what it takes to `POST` or `PUT` there.
const ROUTES: [(&str, Right); 12] = [
    ("/v1/run", Read),
    ("/v1/plan", Read),
    ("/v1/ops", Read),
    ("/v1/ops/{op}", Read),
    ("/v1/arrays", Write),
    ("/v1/arrays/{name}", Write),
    ("/v1/metadata/{name}", Write),
    ("/v1/version", Write),
    ("/healthz", Write),
    ("/readyz", Write),
    ("/metrics", Write),
    ("/openapi.json", Write),
];

const RPCS: [(&str, Kind); 27] = [
    ("/arrayd.v1.Compute/Run", Kind::Work(Read)),
    ("/arrayd.v1.Compute/Exchange", Kind::Work(Read)),
    ("/arrayd.v1.Compute/Plan", Kind::Work(Read)),
    ("/arrayd.v1.Compute/ListOps", Kind::Work(Read)),
    ("/arrayd.v1.Compute/Version", Kind::Work(Read)),
    ("/arrayd.v1.Arrays/Get", Kind::Work(Read)),
    ("/arrayd.v1.Arrays/Describe", Kind::Work(Read)),
    ("/arrayd.v1.Arrays/DescribeGroup", Kind::Work(Read)),
    ("/arrayd.v1.Arrays/Watch", Kind::Work(Read)),
    ("/arrayd.v1.Arrays/List", Kind::Work(Read)),
    ("/arrayd.v1.Arrays/Put", Kind::Work(Write)),
    ("/arrayd.v1.Arrays/Renew", Kind::Work(Write)),
    ("/arrayd.v1.Arrays/Delete", Kind::Work(Write)),
    ("/arrow.flight.protocol.FlightService/Handshake", Kind::Work(Read)),
    ("/arrow.flight.protocol.FlightService/ListFlights", Kind::Work(Read)),
    ("/arrow.flight.protocol.FlightService/GetFlightInfo", Kind::Work(Read)),
    ("/arrow.flight.protocol.FlightService/PollFlightInfo", Kind::Work(Read)),
    ("/arrow.flight.protocol.FlightService/GetSchema", Kind::Work(Read)),
    ("/arrow.flight.protocol.FlightService/DoGet", Kind::Work(Read)),
    ("/arrow.flight.protocol.FlightService/DoExchange", Kind::Work(Read)),
    ("/arrow.flight.protocol.FlightService/ListActions", Kind::Work(Read)),
    ("/arrow.flight.protocol.FlightService/DoPut", Kind::Work(Write)),
    ("/arrow.flight.protocol.FlightService/DoAction", Kind::Work(Write)),
    ("/grpc.health.v1.Health/Check", Kind::Probe),
    ("/grpc.health.v1.Health/Watch", Kind::Probe),
    ("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", Kind::Work(Read)),
    ("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", Kind::Work(Read)),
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
        let (name, kind) =
            RPCS.into_iter().find(|(name, _)| *name == path).unwrap_or((OTHER, Kind::Work(Write)));
        Self { name, kind, is_call: true }
    }

    /// The route of any other request.
    pub fn of_rest(method: &Method, path: &str) -> Self {
        let matches = |pattern: &str| match pattern.split_once('{') {
            Some((prefix, _)) => path.starts_with(prefix),
            None => path == pattern,
        };
        let (name, to_send) =
            ROUTES.into_iter().find(|(pattern, _)| matches(pattern)).unwrap_or((OTHER, Write));
        let kind = match (method.as_str(), name) {
            ("GET" | "HEAD", "/healthz") => Kind::Probe,
            ("GET" | "HEAD", "/readyz") => Kind::Readiness,
            ("GET" | "HEAD", "/metrics") => Kind::Metrics,
            ("GET" | "HEAD", OTHER) if console::is_file(path) => {
                return Self { name: "/", kind: Kind::Page, is_call: false };
            }
            ("GET" | "HEAD", _) => Kind::Work(Read),
            ("POST" | "PUT", _) => Kind::Work(to_send),
            _ => Kind::Work(Write),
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
