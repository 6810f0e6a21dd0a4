//! Storing and fetching arrays, as the small programs that they are.

use std::time::{Duration, Instant};

use arrayd_engine::{Engine, Reply, Terms};
use arrayd_request::{Arg, Device, Program, Request, Step};
use arrayd_store::Metadata;
use arrayd_tensor::{Result, Scalar, Tensor, error};

/// Where an upload is to be stored, and on what terms.
pub struct Destination {
    /// The array's name.
    pub name: String,
    /// How long it is kept without use.
    pub ttl: Option<Duration>,
    /// The version that it must replace.
    pub if_version: Option<u64>,
}

impl Destination {
    /// Refuses, before the upload, a value of at least `bytes` that could not be stored.
    pub fn admit(&self, engine: &Engine, bytes: usize) -> Result<()> {
        engine.store().admit(&self.name, bytes, self.ttl, self.if_version)
    }

    /// Stores `tensor`, made compact if it is not.
    pub async fn put(
        self,
        engine: &Engine,
        tensor: Tensor,
        received: Instant,
        timeout: Option<Duration>,
    ) -> Result<Metadata> {
        let ttl = self.ttl.map(|ttl| ("ttl", Scalar::Float(ttl.as_secs_f64())));
        let if_version = self.if_version.map(|version| ("if_version", Scalar::Int(version.into())));
        let kwargs = ttl.into_iter().chain(if_version).map(|(name, value)| (name.into(), Arg::Number(value)));
        let request = single_step("save", vec![Arg::Str(self.name), Arg::from(tensor)], kwargs.collect());
        let terms = Terms { received, may_save: Ok(()), accept: None };
        let mut reply = engine.run(Request { timeout, device: Device::Cpu, ..request }, terms).await?;
        reply.saved.pop().ok_or_else(|| error!(Internal, "an upload was not saved"))
    }
}

/// What to fetch.
pub struct Selection<'a> {
    /// The array's name.
    pub name: &'a str,
    /// What stands between the brackets of a subscript; empty for the whole array.
    pub slice: &'a str,
    /// The version that it must have.
    pub version: Option<u64>,
}

impl Selection<'_> {
    /// A reply with one output, which has the array's name, and the version that it is read from.
    pub async fn get(self, engine: &Engine, terms: Terms, timeout: Option<Duration>) -> Result<(Reply, u64)> {
        let keys = if self.slice.is_empty() {
            Ok(vec![Arg::Ellipsis])
        } else {
            arrayd_expr::parse_subscript(self.slice)
        };
        let keys = keys.map_err(|error| error.about("slice"))?;
        // Unlike `load`, this gives the value and its version together, whatever writers do meanwhile.
        let (tensor, Metadata { name, version, .. }) = engine.store().get(self.name, self.version)?;
        let args = [Arg::from(tensor)].into_iter().chain(keys).collect();
        let mut reply = engine
            .run(Request { timeout, device: Device::Cpu, ..single_step("getitem", args, Vec::new()) }, terms)
            .await?;
        if let [output] = &mut reply.outputs[..] {
            output.name = name;
        }
        Ok((reply, version))
    }
}

/// A request that calls one op.
pub fn single_step(op: &str, args: Vec<Arg>, kwargs: Vec<(String, Arg)>) -> Request {
    Request::new(Program::Steps(vec![Step {
        id: "result".into(),
        op: op.into(),
        args,
        kwargs,
        origin: None,
    }]))
}
