//! The one layer in front of every front end: it checks, admits and accounts for each request.

mod bodies;
mod changes;
mod record;
mod routes;

use std::error::Error;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use arrayd_engine::Engine;
use arrayd_fair::TenantId;
use arrayd_tensor::{Cancel, Result};
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use hyper::Request;
use hyper::header::ORIGIN;
use hyper::http::request::Parts;

use self::bodies::{Inbound, Outbound};
use self::record::Record;
use self::routes::{Kind, Route};
use crate::access::{self, Access, Right};
use crate::connections::{ConnectionGuard, Connections};
use crate::flight;
use crate::grpc::{self, Grpc};
use crate::incoming::Incoming;
use crate::inference;
use crate::metrics::Metrics;
use crate::rest::{Problem, Rest};
use crate::tasks::contain_panic;
use crate::usage::Viewer;
use crate::waiters::Waiters;

/// The front ends, and the rules for reaching them.
pub struct Gate {
    access: Arc<Access>,
    connections: Arc<Connections>,
    engine: Engine,
    metrics: Arc<Metrics>,
    rest: Rest,
    grpc: Grpc,
    waiters: Arc<Waiters>,
}

impl Gate {
    /// The front ends over `engine`.
    pub async fn new(
        engine: &Engine,
        access: Arc<Access>,
        connections: &Arc<Connections>,
    ) -> Result<Self, Box<dyn Error>> {
        let metrics = Arc::new(Metrics::new(engine, connections));
        let (rest, grpc) = (Rest::new(engine, metrics.clone()), Grpc::new(engine).await?);
        let waiters = Waiters::new(engine, connections.cap());
        Ok(Self {
            access,
            connections: connections.clone(),
            engine: engine.clone(),
            metrics,
            rest,
            grpc,
            waiters,
        })
    }

    /// Fails readiness on every protocol, and refuses new work.
    pub async fn close(&self) {
        self.connections.drain();
        self.waiters.close();
        self.grpc.stop_serving().await;
    }

    /// The response to `request`, which `peer` sent over `connection`.
    pub async fn answer(
        &self,
        request: Request<hyper::body::Incoming>,
        peer: SocketAddr,
        connection: Arc<ConnectionGuard>,
    ) -> Response<Outbound> {
        let route = match grpc::is_call(&request) {
            true => Route::of_call(request.uri().path()),
            false => Route::of_rest(request.method(), request.uri().path()),
        };
        let (mut head, body) = request.into_parts();
        let mut record = Record::new(&head, route, peer, connection.begin_request(), self.metrics.clone());
        let body = Body::new(Inbound { body, transfer: record.guard.transfer.clone() });
        let origin = head.headers.get(ORIGIN).cloned();

        let answered = match self.check_and_admit(&mut head, route, &mut record).transpose() {
            None => {
                let forwarded = pin!(self.forward(Request::from_parts(head, body), route));
                match record.token() {
                    Some(token) => tokio::select! {
                        biased;
                        answered = token.tenant.scope(forwarded) => answered,
                        reason = token.revocation.clone().wait() => Err(reason),
                    },
                    None => forwarded.await,
                }
            }
            Some(answered) => {
                // Dropping an `Incoming` drains the body, so that a client that is still sending sees the
                // answer.
                drop(Incoming::new(
                    &head,
                    body,
                    &self.engine,
                    Cancel::after(Instant::now(), self.engine.stall()),
                ));
                answered
            }
        };
        let mut response = answered.unwrap_or_else(|error| match route.is_call {
            true => grpc::refusal(error),
            false if inference::http::has_path(route.name) => inference::http::refusal(error),
            false => Problem(error).into_response(),
        });
        self.access.browsers.share(origin, response.headers_mut());
        record.answer(&mut response);
        Outbound::wrap(response, record)
    }

    /// Checks a request's host, origin and token, and admits it. Returns the response if the request is a
    /// CORS preflight. Otherwise it goes on to a front end, with its caller, its [`Right`] and its [`Viewer`]
    /// in its extensions.
    fn check_and_admit(
        &self,
        request: &mut Parts,
        route: Route,
        record: &mut Record,
    ) -> Result<Option<Response>> {
        self.access.browsers.check_host(request)?;
        // A link from anywhere may open the console, which does nothing until its user acts.
        if !(route.kind == Kind::Page && access::is_navigation(&request.headers)) {
            self.access.browsers.check_origin(request)?;
        }
        if access::is_preflight(request) {
            return Ok(Some(access::preflight(&request.headers)));
        }
        match route.kind {
            Kind::Probe | Kind::Page => {}
            Kind::Readiness => self.connections.check_ready()?,
            Kind::Metrics => self.authorise(request, Right::Read, record).map(drop)?,
            Kind::Work(needed) => {
                let tenant = self.authorise(request, needed, record)?;
                record.guard.admit(tenant)?;
            }
        }
        Ok(None)
    }

    fn authorise(&self, request: &mut Parts, needed: Right, record: &mut Record) -> Result<TenantId> {
        let tokens = self.access.tokens();
        let own = tokens.authenticate(&request.headers)?.clone();
        request.extensions.insert(record.identify(&own));
        own.right.allows(needed)?;
        let tenant = own.tenant.id();
        request.extensions.insert(own.right);
        request.extensions.insert(Viewer { own, tokens });
        Ok(tenant)
    }

    async fn forward(&self, mut request: Request<Body>, route: Route) -> Result<Response> {
        if matches!(route.name, "/v1/metadata/{name}" | "/arrayd.v1.Arrays/Watch") {
            self.waiters.offer(request.extensions_mut());
        }
        match flight::method(route.name) {
            Some(method) => contain_panic(flight::answer(method, request, &self.engine)).await,
            None if route.is_call => contain_panic(self.grpc.answer(request)).await,
            None => contain_panic(self.rest.answer(request)).await,
        }
    }
}
