//! The known tokens, and the check of a request's token. No message here ever quotes one.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use arrayd_fair::{Tenant, TenantId};
use arrayd_store::{Caller, Scope};
use arrayd_tensor::{Error, Result, error};
use hyper::HeaderMap;
use hyper::header::AUTHORIZATION;
use parking_lot::Mutex;
use ring::digest::{Digest, SHA256, digest};
use subtle::{ConditionallySelectable, ConstantTimeEq};
use tokio_util::sync::CancellationToken;

use super::right::Right;
use super::token_file::Grant;
use crate::usage::Traffic;

/// A known token.
pub struct Token {
    /// Its name in the log, the metrics and the usage.
    pub name: Option<String>,
    /// What it may do.
    pub right: Right,
    /// The names that it may do that to.
    pub caller: Caller,
    /// Its place in the queues.
    pub tenant: Tenant,
    /// Its requests so far. Tokens of one name share these, so that replacing a token does not reset them.
    pub traffic: Arc<Mutex<Traffic>>,
    /// Ends its running requests.
    pub revocation: Arc<Revocation>,
}

/// The signal that a token has been removed, or has lost some of its rights.
#[derive(Default)]
pub struct Revocation {
    reason: OnceLock<Error>,
    signal: CancellationToken,
}

impl Revocation {
    fn revoke(&self, reason: Error) {
        self.reason.get_or_init(|| reason);
        self.signal.cancel();
    }

    /// The error with which running requests end, if the time has come.
    pub fn reason(&self) -> Option<Error> {
        self.reason.get().cloned()
    }

    /// Waits for that error.
    pub async fn wait(self: Arc<Self>) -> Error {
        self.signal.cancelled().await;
        self.reason().expect("the reason is set before the signal")
    }
}

/// The tokens of one reading of the file.
pub struct Tokens {
    /// Only SHA-256 digests are stored: they all have the same length, so the time of a comparison does not reveal the
    /// length of a token. On a server without tokens there are none.
    digests: Vec<Digest>,
    tokens: Vec<Arc<Token>>,
}

impl Tokens {
    /// What stands for all callers on a server without tokens.
    pub fn anonymous() -> Self {
        let (traffic, revocation) = Default::default();
        let (caller, tenant) = (Caller::new(0, Scope::default()), Tenant::new(TenantId::default()));
        let token = Token { name: None, right: Right::Write, caller, tenant, traffic, revocation };
        Self { digests: Vec::new(), tokens: vec![Arc::new(token)] }
    }

    /// The tokens of `lines`. Those that are among these keep their counts and their places in queues.
    pub fn followed_by(&self, lines: Vec<(Digest, Grant)>) -> Self {
        let earlier = self.by_id();
        let named = self.tokens.iter().filter_map(|token| Some((token.name.clone()?, token.traffic.clone())));
        let mut traffic_by_name: HashMap<_, _> = named.collect();
        let token = |(digest, Grant { name, right, scope }): (Digest, Grant)| {
            let id = id_of(&digest);
            let old = earlier.get(&id);
            let traffic = match &name {
                Some(name) => traffic_by_name.entry(name.clone()).or_default().clone(),
                None => {
                    old.filter(|old| old.name.is_none()).map(|old| old.traffic.clone()).unwrap_or_default()
                }
            };
            let tenant = old.map_or_else(|| Tenant::new(TenantId(id)), |old| old.tenant.clone());
            let undiminished = old.filter(|old| right >= old.right && scope.includes(old.caller.scope()));
            let revocation = undiminished.map(|old| old.revocation.clone()).unwrap_or_default();
            (
                digest,
                Arc::new(Token { name, right, caller: Caller::new(id, scope), tenant, traffic, revocation }),
            )
        };
        let (digests, tokens) = lines.into_iter().map(token).unzip();
        Self { digests, tokens }
    }

    /// Ends the running requests of each token that `newer` lacks, or allows less.
    pub fn revoke_in_favour_of(&self, newer: &Self) {
        let newer = newer.by_id();
        for Token { caller, revocation, .. } in self.tokens.iter().map(Arc::as_ref) {
            match newer.get(&caller.id()) {
                Some(new) if Arc::ptr_eq(&new.revocation, revocation) => {}
                Some(_) => revocation.revoke(error!(
                    PermissionDenied,
                    "the token's rights were reduced while this request ran"
                )),
                None => {
                    revocation.revoke(error!(Unauthenticated, "the token was revoked while this request ran"))
                }
            }
        }
    }

    /// Whether a request needs one.
    pub fn are_needed(&self) -> bool {
        !self.digests.is_empty()
    }

    /// All of them, in the order of the file.
    pub fn all(&self) -> &[Arc<Token>] {
        &self.tokens
    }

    /// The token in `headers`. The comparison takes constant time, so it reveals nothing about the known tokens.
    pub fn authenticate(&self, headers: &HeaderMap) -> Result<&Arc<Token>> {
        if self.digests.is_empty() {
            return Ok(&self.tokens[0]);
        }
        let offered = digest(&SHA256, bearer(headers)?.as_bytes());
        let mut found = u32::MAX;
        for (position, known) in (0..).zip(&self.digests) {
            found.conditional_assign(&position, known.as_ref().ct_eq(offered.as_ref()));
        }
        let token = self.tokens.get(found as usize);
        token.ok_or_else(|| error!(Unauthenticated, "the token is not one that this server knows"))
    }

    fn by_id(&self) -> HashMap<u64, &Token> {
        self.tokens.iter().map(|token| (token.caller.id(), &**token)).collect()
    }
}

/// A token's id comes from its digest, so that no edit of the file hands its temporary arrays to another. It is odd and
/// below 2⁶³, which sets it apart from the ids of anonymous callers and of published programs.
fn id_of(digest: &Digest) -> u64 {
    let start = digest.as_ref().first_chunk().expect("a digest has 32 bytes");
    u64::from_le_bytes(*start) >> 1 | 1
}

fn bearer(headers: &HeaderMap) -> Result<&str> {
    let credentials = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    (credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim()))
        .ok_or_else(|| {
            error!(Unauthenticated, "this server needs a token: send `Authorization: Bearer TOKEN`")
        })
}
