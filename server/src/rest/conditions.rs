//! `If-Match` and `If-None-Match`, as RFC 9110 defines them, with an array's version as its entity tag.

use arrayd_tensor::{Error, Result, bail, error};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;

use super::Problem;

/// What a request's headers and query ask of an array's version.
pub struct Conditions {
    /// The one version that it must have, with 0 for no array. The store checks this itself.
    pub version: Option<u64>,
    if_match: Option<Tags>,
    if_none_match: Option<Tags>,
}

enum Tags {
    Any,
    Listed(Vec<Tag>),
}

struct Tag {
    is_weak: bool,
    text: Vec<u8>,
}

/// The condition that does not hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unmet {
    /// `If-Match`
    Match,
    /// `If-None-Match`
    NoneMatch,
}

impl Conditions {
    /// Reads the headers. `in_query` is the version that the query parameter `name` gives.
    pub fn of(headers: &HeaderMap, name: &str, in_query: Option<u64>) -> Result<Self> {
        let (mut if_match, if_none_match) =
            (Tags::of(headers, "If-Match")?, Tags::of(headers, "If-None-Match")?);
        let in_header = if_match.as_ref().and_then(Tags::only_version);
        if in_header.zip(in_query).is_some_and(|(one, other)| one != other) {
            bail!(InvalidArgument, "If-Match and {name} give different versions");
        }
        if_match.take_if(|_| in_header.is_some());
        Ok(Self { version: in_header.or(in_query), if_match, if_none_match })
    }

    /// Whether there is more to check than [`version`](Self::version).
    pub fn need_checking(&self) -> bool {
        self.if_match.is_some() || self.if_none_match.is_some()
    }

    /// The first of the other conditions that fails, where the array has version `current` or does not exist.
    pub fn unmet(&self, current: Option<u64>) -> Option<Unmet> {
        let matches =
            |tags: &Tags, allows_weak| current.is_some_and(|version| tags.contain(version, allows_weak));
        if self.if_match.as_ref().is_some_and(|tags| !matches(tags, false)) {
            return Some(Unmet::Match);
        }
        self.if_none_match.as_ref().is_some_and(|tags| matches(tags, true)).then_some(Unmet::NoneMatch)
    }
}

impl Unmet {
    /// The 412 for array `name`, which has version `current` or does not exist.
    pub fn refusal(self, name: &str, current: Option<u64>) -> Response {
        let header = if self == Self::Match { "If-Match" } else { "If-None-Match" };
        let error = match current {
            Some(version) => {
                error!(Conflict, "{header} does not hold, since array {name:?} exists with version {version}")
            }
            None => error!(Conflict, "{header} does not hold, since there is no array {name:?}"),
        };
        Problem(error).with_status(StatusCode::PRECONDITION_FAILED)
    }
}

impl Tags {
    /// Several lines of one header are one list.
    fn of(headers: &HeaderMap, name: &str) -> Result<Option<Self>> {
        let lines: Vec<_> = headers.get_all(name).iter().map(|line| line.as_bytes().trim_ascii()).collect();
        match lines[..] {
            [] => Ok(None),
            [b"*"] => Ok(Some(Self::Any)),
            _ => {
                let list = lines.join(&b',');
                parse(&list).map(|tags| Some(Self::Listed(tags))).ok_or_else(|| malformed(name, &list))
            }
        }
    }

    fn only_version(&self) -> Option<u64> {
        let Self::Listed(tags) = self else { return None };
        let [Tag { is_weak: false, text }] = &tags[..] else { return None };
        str::from_utf8(text).ok()?.parse().ok().filter(|version: &u64| version.to_string().as_bytes() == text)
    }

    fn contain(&self, version: u64, allows_weak: bool) -> bool {
        let Self::Listed(tags) = self else { return true };
        tags.iter().any(|tag| (allows_weak || !tag.is_weak) && tag.text == version.to_string().as_bytes())
    }
}

/// Parses a list of entity tags. A quoted tag may hold commas, and a version may go without its quotes. An
/// empty list is refused, since it most likely comes from a shell variable that was never set.
fn parse(mut list: &[u8]) -> Option<Vec<Tag>> {
    let mut tags = Vec::new();
    while let Some(start) = list.iter().position(|byte| !b", \t".contains(byte)) {
        let (is_weak, tag) =
            list[start..].strip_prefix(b"W/").map_or((false, &list[start..]), |tag| (true, tag));
        let (text, rest) = match tag.strip_prefix(b"\"") {
            Some(quoted) => {
                let end = quoted.iter().position(|&byte| byte == b'"')?;
                (&quoted[..end], &quoted[end + 1..])
            }
            None => tag.split_at(
                Some(tag.iter().take_while(|byte| byte.is_ascii_digit()).count()).filter(|&len| len > 0)?,
            ),
        };
        tags.push(Tag { is_weak, text: text.into() });
        list = Some(rest.trim_ascii_start()).filter(|rest| rest.first().is_none_or(|&next| next == b','))?;
    }
    (!tags.is_empty()).then_some(tags)
}

fn malformed(name: &str, list: &[u8]) -> Error {
    let list = String::from_utf8_lossy(list);
    error!(
        InvalidArgument,
        "{name} must be * or a list of tags in quotes, as an ETag gives them, not {list:?}"
    )
}
