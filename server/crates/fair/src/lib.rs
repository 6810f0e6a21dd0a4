//! Keeps one token's flood of requests from starving the others.
//!
//! Each token is a [`Tenant`]. The tenant that a thread works for is kept in a thread-local, as a tracing span is, so
//! that a queue deep inside the engine can ask for it. Queues serve tenants in turn ([`RoundRobin`]), and what is held
//! for long is limited to a share ([`TenantId::may_take`]).

mod round_robin;
mod tenant;

pub use round_robin::RoundRobin;
pub use tenant::{THREADS_PER_TENANT, Tenant, TenantId, inherit, spawn_blocking};
