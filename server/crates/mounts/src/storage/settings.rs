//! The settings of one S3 mount, which follow a `?` in its location. No error repeats a value, which may be a secret.

use arrayd_tensor::{Result, bail, error};
use reqwest::Url;

use super::replies::is_region;

const NAMES: &str = "region, endpoint, anonymous, env_prefix and requester_pays";

/// What overrides the environment.
#[derive(Default)]
pub struct Settings {
    pub region: Option<String>,
    pub endpoint: Option<String>,
    /// Whether requests are unsigned, although the server has keys.
    pub anonymous: bool,
    /// With `LAB`, the variables `LAB_AWS_*` are read, and none of `AWS_*`.
    pub env_prefix: Option<String>,
    pub requester_pays: Option<bool>,
}

impl Settings {
    /// Reads `name=value&name=value`, where a value may be percent-encoded.
    pub fn parse(query: &str) -> Result<Self> {
        let (mut settings, mut seen) = (Self::default(), Vec::new());
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            let flag = || match value.to_ascii_lowercase().as_str() {
                "true" | "1" | "yes" => Ok(true),
                "false" | "0" | "no" => Ok(false),
                _ => Err(error!(InvalidArgument, "its setting {name} is neither true nor false")),
            };
            match &*name {
                "region" if is_region(&value) => settings.region = Some(value.into()),
                "region" => bail!(InvalidArgument, "its setting region is not a name such as eu-west-1"),
                "endpoint" => settings.endpoint = Some(endpoint(&value)?),
                "anonymous" => settings.anonymous = flag()?,
                "env_prefix" => settings.env_prefix = Some(value.trim_end_matches('_').into()),
                "requester_pays" => settings.requester_pays = Some(flag()?),
                // Without a value, it may be the tail of a secret.
                _ if value.is_empty()
                    && !name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_') =>
                {
                    bail!(InvalidArgument, "one of its settings is not NAME=VALUE; the settings are {NAMES}")
                }
                _ if ["key", "secret", "token", "password"]
                    .iter()
                    .any(|word| name.to_lowercase().contains(word)) =>
                {
                    bail!(
                        InvalidArgument,
                        "the setting {name:?} is refused, since other users can read a command line; keys come from \
                     AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or with env_prefix=LAB from LAB_AWS_ACCESS_KEY_ID and so on"
                    )
                }
                _ => bail!(InvalidArgument, "the setting {name:?} is unknown; the settings are {NAMES}"),
            }
            if seen.contains(&name) {
                bail!(InvalidArgument, "it has the setting {name} twice");
            }
            seen.push(name);
        }
        if settings.anonymous && settings.requester_pays == Some(true) {
            bail!(InvalidArgument, "its setting requester_pays needs keys, so it cannot go with anonymous");
        }
        if settings.env_prefix.is_some() && settings.variables().next().is_none() {
            bail!(InvalidArgument, "no variable starts with its setting env_prefix and then _AWS_");
        }
        Ok(settings)
    }

    /// The variables that apply to the mount, by their usual names in lower case.
    pub fn variables(&self) -> impl Iterator<Item = (String, String)> {
        let prefix = self.env_prefix.as_ref().map_or_else(String::new, |prefix| format!("{prefix}_"));
        std::env::vars_os().filter_map(move |(name, value)| {
            let name = name.to_str()?.strip_prefix(&prefix).filter(|name| name.starts_with("AWS_"))?;
            Some((name.to_ascii_lowercase(), value.into_string().ok().filter(|value| !value.is_empty())?))
        })
    }
}

fn endpoint(text: &str) -> Result<String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url =
        url.ok_or_else(|| error!(InvalidArgument, "its setting endpoint is not an http:// or https:// URL"))?;
    if text.contains(['@', '?', '#']) {
        bail!(InvalidArgument, "its setting endpoint may have no user, password, query or fragment");
    }
    Ok(url.into())
}
