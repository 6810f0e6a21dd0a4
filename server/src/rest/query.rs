//! The parameters in a URL.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use arrayd_proto::read_seconds;
use arrayd_request::did_you_mean;
use arrayd_tensor::{Result, bail, error};
use axum::http::Uri;
use percent_encoding::percent_decode_str;

/// Parameters that are taken one by one, so that those left over can be refused.
pub struct Query {
    params: BTreeMap<String, String>,
    asked: Vec<&'static str>,
}

impl Query {
    /// Decodes the query of `uri`, as a form's.
    pub fn of(uri: &Uri) -> Result<Self> {
        let mut params = BTreeMap::new();
        for pair in uri.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            if params.insert(decode(name)?, decode(value)?).is_some() {
                bail!(InvalidArgument, "the query parameter {name:?} is given twice");
            }
        }
        Ok(Self { params, asked: Vec::new() })
    }

    /// Takes a parameter as it stands.
    pub fn text(&mut self, name: &'static str) -> Option<String> {
        self.asked.push(name);
        self.params.remove(name)
    }

    /// Takes a number, which the error calls `expected`.
    pub fn number<T: FromStr>(&mut self, name: &'static str, expected: &str) -> Result<Option<T>> {
        let parse = |text: String| {
            text.parse().map_err(|_| error!(InvalidArgument, "{name} must be {expected}, not {text:?}"))
        };
        self.text(name).map(parse).transpose()
    }

    /// Takes a positive number of seconds.
    pub fn seconds(&mut self, name: &'static str) -> Result<Option<Duration>> {
        self.number(name, "a number of seconds")?.map(|seconds| read_seconds(name, seconds)).transpose()
    }

    /// Takes a switch, which is on if it is merely named.
    pub fn switch(&mut self, name: &'static str) -> Result<bool> {
        self.switch_or(name, false)
    }

    /// Takes a switch that is `default` if it is absent.
    pub fn switch_or(&mut self, name: &'static str, default: bool) -> Result<bool> {
        match self.text(name).as_deref() {
            None => Ok(default),
            Some("" | "true" | "True" | "1") => Ok(true),
            Some("false" | "False" | "0") => Ok(false),
            Some(text) => bail!(InvalidArgument, "{name} must be true or false, not {text:?}"),
        }
    }

    /// Refuses any parameter that has not been taken.
    pub fn finish(self) -> Result<()> {
        let Some(name) = self.params.keys().next() else { return Ok(()) };
        bail!(InvalidArgument, "unknown query parameter {name:?}{}", did_you_mean(name, self.asked))
    }

    /// The parameters that have not been taken.
    pub fn rest(self) -> impl Iterator<Item = (String, String)> {
        self.params.into_iter()
    }
}

/// Decodes a name or a value, and refuses invalid UTF-8. The usual form decoders replace it, which could turn
/// one array's name into another's.
fn decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(&text.replace('+', " ")).decode_utf8().map(String::from);
    decoded.map_err(|_| error!(InvalidArgument, "{text:?} in the query is not UTF-8"))
}
