//! The token file, and the check of a request's token. No message here ever quotes either.

use std::path::Path;

use arrayd_store::Caller;
use arrayd_tensor::{Result, bail, error};
use hyper::HeaderMap;
use hyper::header::AUTHORIZATION;
use ring::digest::{Digest, SHA256, digest};
use subtle::{Choice, ConditionallySelectable, ConstantTimeEq};

use super::right::Right;

/// The known tokens and their rights. Only SHA-256 digests are stored: they all have the same length, so the
/// time of a comparison does not reveal the length of a token.
pub struct Tokens(Vec<(Digest, Right)>);

impl Tokens {
    /// The tokens in the file at `path`.
    pub fn read(path: &Path) -> Result<Self, String> {
        let bytes = std::fs::read(path).map_err(|cause| cause.to_string());
        (bytes.and_then(|bytes| Self::parse(&decode(&bytes))))
            .map_err(|cause| format!("--token-file {path:?}: {cause}"))
    }

    fn parse(text: &str) -> Result<Self, String> {
        let mut tokens: Vec<(Digest, Right)> = Vec::new();
        for (number, line) in (1..).zip(text.lines()) {
            // Files that were joined together have a byte order mark on later lines too.
            let words = line.trim_start_matches('\u{feff}').split_whitespace();
            let (token, right) = match words.take_while(|word| !word.starts_with('#')).collect::<Vec<_>>()[..]
            {
                [] => continue,
                [token, right] if right.eq_ignore_ascii_case("read") => (token, Right::Read),
                [token, right] if right.eq_ignore_ascii_case("write") => (token, Right::Write),
                _ => return Err(format!("line {number} is not of the form `TOKEN read` or `TOKEN write`")),
            };
            if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
                return Err(format!("line {number} has a token that is not printable ASCII"));
            }
            let token = digest(&SHA256, token.as_bytes());
            if tokens.iter().any(|(other, its_right)| other.as_ref() == token.as_ref() && *its_right != right)
            {
                return Err(format!("line {number} repeats a token with another right"));
            }
            tokens.push((token, right));
        }
        if tokens.is_empty() { Err("it holds no token".into()) } else { Ok(Self(tokens)) }
    }

    /// The caller and the right of the token in `headers`. A caller is its token's position in the file,
    /// counted from 1. The comparison takes constant time, so it reveals nothing about the known tokens.
    pub fn authenticate(&self, headers: &HeaderMap) -> Result<(Caller, Right)> {
        let offered = digest(&SHA256, bearer(headers)?.as_bytes());
        let (mut caller, mut may_write) = (0, Choice::from(0));
        for (number, (token, right)) in (1u64..).zip(&self.0) {
            let is_same = token.as_ref().ct_eq(offered.as_ref());
            caller = u64::conditional_select(&caller, &number, is_same);
            may_write |= is_same & Choice::from(u8::from(*right == Right::Write));
        }
        if caller == 0 {
            bail!(Unauthenticated, "the token is not one that this server knows");
        }
        Ok((Caller(caller), if may_write.into() { Right::Write } else { Right::Read }))
    }
}

fn bearer(headers: &HeaderMap) -> Result<&str> {
    let credentials = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    (credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim()))
        .ok_or_else(|| {
            error!(Unauthenticated, "this server needs a token: send `Authorization: Bearer TOKEN`")
        })
}

/// Decodes the token file, which is UTF-16 if Windows PowerShell wrote it, and otherwise UTF-8. Tokens are
/// ASCII, so invalid bytes matter only in comments, and are replaced.
fn decode(bytes: &[u8]) -> String {
    let unit = match bytes {
        [0xFF, 0xFE, ..] => u16::from_le_bytes,
        [0xFE, 0xFF, ..] => u16::from_be_bytes,
        _ => return String::from_utf8_lossy(bytes).into_owned(),
    };
    String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
}
