//! What each token has stored and asked for.

use arrayd_proto::v1;

use crate::{Client, Result};

/// One token's rights and usage. On a server without tokens, it stands for all callers together.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Its name in the token file, if it has one.
    pub name: Option<String>,
    /// `call`, `read` or `write`.
    pub right: String,
    /// The prefixes that confine it. A token with neither kind of prefix reaches every name.
    pub prefixes: Vec<String>,
    /// The further prefixes that it may only read or call.
    pub read_prefixes: Vec<String>,
    /// The most bytes that may be stored under its prefixes.
    pub quota_bytes: Option<u64>,
    /// The arrays that are stored under its prefixes, its temporary arrays included.
    pub stored_arrays: u64,
    /// The bytes that count against its quota.
    pub stored_bytes: u64,
    /// Its requests that have ended since the server started.
    pub requests: u64,
    /// The bytes of their bodies.
    pub received_bytes: u64,
    /// The bytes of their replies.
    pub sent_bytes: u64,
}

impl Client {
    /// The usage of this client's token. For a write token without prefixes, that of every other token follows.
    pub async fn usage(&self) -> Result<Vec<Usage>> {
        let send = |request| async move { self.compute().usage(request).await };
        Ok(self.call(v1::UsageRequest {}, send).await?.tokens.into_iter().map(read_usage).collect())
    }
}

fn read_usage(token: v1::TokenUsage) -> Usage {
    Usage {
        name: (!token.name.is_empty()).then_some(token.name),
        right: token.right,
        prefixes: token.prefixes,
        read_prefixes: token.read_prefixes,
        quota_bytes: token.quota_bytes,
        stored_arrays: token.stored_arrays,
        stored_bytes: token.stored_bytes,
        requests: token.requests,
        received_bytes: token.received_bytes,
        sent_bytes: token.sent_bytes,
    }
}
