//! What each token has stored and asked for, and who may see that.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrayd_engine::Engine;
use arrayd_proto::v1;
use arrayd_tensor::{Result, error};
use hyper::http::Extensions;
use serde::Serialize;
use utoipa::ToSchema;

use crate::access::{Right, Token, Tokens};
use crate::metrics::Finished;

/// The requests of a token that have ended.
#[derive(Clone, Default)]
pub struct Traffic {
    /// How many ended with each code.
    pub requests: BTreeMap<&'static str, u64>,
    /// The bytes of their bodies.
    pub received: u64,
    /// The bytes of their replies.
    pub sent: u64,
}

impl Traffic {
    /// Adds a request.
    pub fn count(&mut self, request: &Finished) {
        *self.requests.entry(request.code).or_default() += 1;
        self.received += request.bytes_in;
        self.sent += request.bytes_out;
    }
}

/// A request's token among all the others.
#[derive(Clone)]
pub struct Viewer {
    /// The request's token.
    pub own: Arc<Token>,
    /// The server's tokens.
    pub tokens: Arc<Tokens>,
}

impl Viewer {
    /// The viewer that the gate found for a request.
    pub fn of(request: &Extensions) -> Result<Self> {
        request.get().cloned().ok_or_else(|| error!(Internal, "a request's token was never checked"))
    }

    /// Its own usage and, for an unconfined write token, that of all others.
    pub fn usage(&self, engine: &Engine) -> Vec<TokenUsage> {
        let sees_all = self.own.right == Right::Write && !self.own.caller.is_confined();
        let others = self.tokens.all().iter().filter(|token| sees_all && !Arc::ptr_eq(token, &self.own));
        [&self.own].into_iter().chain(others).map(|token| TokenUsage::of(token, engine)).collect()
    }
}

/// One token's rights and usage. On a server without tokens, it stands for all callers together.
#[derive(Serialize, ToSchema)]
pub struct TokenUsage {
    /// Its `name` in the token file.
    #[schema(required)]
    name: Option<String>,
    /// `call`, `read` or `write`.
    right: &'static str,
    /// The prefixes of its `prefix` option.
    prefixes: Vec<String>,
    /// The prefixes of its `read` option. A token with neither kind of prefix reaches every name.
    read_prefixes: Vec<String>,
    /// The most bytes that may be stored under its prefixes.
    #[schema(required)]
    quota_bytes: Option<u64>,
    /// The arrays that are stored under its prefixes, its temporary arrays included.
    stored_arrays: u64,
    /// The bytes that count against its quota.
    stored_bytes: u64,
    /// Its requests that have ended since the server started.
    requests: u64,
    /// The bytes of their bodies.
    received_bytes: u64,
    /// The bytes of their replies.
    sent_bytes: u64,
}

impl TokenUsage {
    fn of(token: &Token, engine: &Engine) -> Self {
        let (scope, stored) = (token.caller.scope(), engine.store().stored_by(&token.caller));
        let traffic = token.traffic.lock();
        Self {
            name: token.name.clone(),
            right: token.right.name(),
            prefixes: scope.prefixes().to_vec(),
            read_prefixes: scope.read_prefixes(),
            quota_bytes: scope.quota().map(|bytes| bytes as u64),
            stored_arrays: stored.arrays as u64,
            stored_bytes: stored.bytes as u64,
            requests: traffic.requests.values().sum(),
            received_bytes: traffic.received,
            sent_bytes: traffic.sent,
        }
    }
}

impl From<TokenUsage> for v1::TokenUsage {
    fn from(usage: TokenUsage) -> Self {
        Self {
            name: usage.name.unwrap_or_default(),
            right: usage.right.to_owned(),
            prefixes: usage.prefixes,
            read_prefixes: usage.read_prefixes,
            quota_bytes: usage.quota_bytes,
            stored_arrays: usage.stored_arrays,
            stored_bytes: usage.stored_bytes,
            requests: usage.requests,
            received_bytes: usage.received_bytes,
            sent_bytes: usage.sent_bytes,
        }
    }
}
