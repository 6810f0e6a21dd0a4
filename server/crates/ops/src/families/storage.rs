//! Ops that read and write the server's stored arrays.

use std::sync::Arc;
use std::time::Duration;

use arrayd_graph::{Builder, Origin, Save, Value};
use arrayd_tensor::{Result, error};

use crate::Op;
use crate::object::Object;

pub(super) fn ops() -> Vec<Op> {
    vec![
        Op::new("save(name, x, *, ttl=None, if_version=None)", save)
            .summary(
                "Stores `x` when the request succeeds, and yields nothing. With `ttl` it is dropped after that many seconds \
                 unused. With `if_version` it must replace that version, or be new if that is 0.",
            )
            .example("save(\"squares\", arange(5) ** 2)"),
        Op::new("load(name, *, version=None, decode=True)", load)
            .summary("A stored array, which must be at `version` if that is given, or else what this request has saved under `name`.")
            .example("save(\"cubes\", arange(5) ** 3); load(\"cubes\")[2:]"),
    ]
}

fn save(
    g: &mut Builder,
    name: Arc<str>,
    value: Value,
    ttl: Option<f64>,
    if_version: Option<i128>,
) -> Result<Object> {
    let lifetime = |seconds: f64| {
        (Duration::try_from_secs_f64(seconds).ok().filter(|ttl| !ttl.is_zero()))
            .ok_or_else(|| error!(InvalidArgument, "ttl must be a positive number of seconds, not {seconds}"))
    };
    let (ttl, if_version) = (ttl.map(lifetime).transpose()?, if_version.map(version).transpose()?);
    g.account(2 * name.len())?;
    g.host().save(Save { name: name.to_string(), value, ttl, if_version })?;
    Ok(Object::None)
}

/// `decode` concerns packed files. An array that a request stored has nothing to decode.
fn load(g: &mut Builder, name: Arc<str>, wanted: Option<i128>, _decode: bool) -> Result<Value> {
    if let (Some(value), None) = (g.host().saved(&name), wanted) {
        return Ok(value);
    }
    let tensor = g.host().load(&name, wanted.map(version).transpose()?)?;
    Ok(g.source(tensor, Origin::Stored(name.to_string())))
}

fn version(number: i128) -> Result<u64> {
    u64::try_from(number).map_err(|_| error!(InvalidArgument, "{number} is not a version"))
}
