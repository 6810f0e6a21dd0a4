//! Stores and fetches arrays by running small programs: an upload is a `save`, and a download is a `load` and
//! a subscript.

use std::time::{Duration, Instant};

use arrayd_engine::{Engine, Reply, Terms};
use arrayd_request::{Arg, Device, Program, Request, Step};
use arrayd_source::{Loaded, Opening};
use arrayd_store::{Metadata, ReadVersion};
use arrayd_tensor::{Code, Result, Scalar, Tensor, bail, error};

/// How many times a fetch is tried, when a chunked array keeps changing between the read of its version and
/// the read of its chunks.
const MOST_READS: usize = 4;

/// The name under which an upload is to be stored, and the options of that save.
pub struct Destination {
    /// The array's name.
    pub name: String,
    /// How long it is kept without use.
    pub ttl: Option<Duration>,
    /// The version that it must replace.
    pub if_version: Option<u64>,
    /// The names of its axes.
    pub dims: Option<Vec<String>>,
    /// Its attributes, as the text of a JSON object.
    pub attrs: Option<String>,
}

impl Destination {
    /// Refuses, before the upload, a value of at least `bytes` that could not be stored.
    pub fn admit(&self, engine: &Engine, bytes: usize) -> Result<()> {
        engine.store().admit(&self.name, bytes, self.ttl, self.if_version, &Default::default())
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
        let dims = self.dims.map(|dims| ("dims".into(), Arg::List(dims.into_iter().map(Arg::Str).collect())));
        let kwargs = kwargs.chain(dims).chain(self.attrs.map(|attrs| ("attrs".into(), Arg::Str(attrs))));
        let request = single_step("save", vec![Arg::Str(self.name), Arg::from(tensor)], kwargs.collect());
        let terms = Terms { received, may_save: Ok(()), accept: None, max_elements: None };
        let mut reply = engine.run(Request { timeout, device: Device::Cpu, ..request }, terms).await?;
        reply.saved.pop().ok_or_else(|| error!(Internal, "an upload was not saved"))
    }
}

/// What to fetch.
#[derive(Clone, Copy)]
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
        let (store, cancel) = (engine.store(), engine.deadline(terms.received, timeout));
        for attempt in 0..MOST_READS {
            let mut is_pinned = true;
            // An array in memory is returned together with its version, so a concurrent write cannot separate
            // them. A chunked or mounted array is loaded later, by the program.
            let (tensor, version) = match (store.is_mounted(self.name), self.version) {
                (true, Some(version)) => (None, version),
                (true, None) => match store.version_of_read(self.name, attempt > 0, &cancel).await? {
                    ReadVersion::Current(version) => (None, version),
                    ReadVersion::Earlier(version) => {
                        is_pinned = false;
                        (None, version)
                    }
                },
                (false, _) => match store.load(
                    self.name,
                    &Opening::default(),
                    self.version,
                    engine.memory(),
                    &cancel,
                )? {
                    (Loaded::Whole(tensor), version) => (Some(tensor), version),
                    (Loaded::Chunked { .. }, version) => (None, version),
                },
            };
            let request = self.request(tensor, is_pinned.then_some(version), &keys);
            let request = Request { timeout, device: Device::Cpu, ..request };
            let terms = Terms { may_save: terms.may_save.clone(), accept: terms.accept.clone(), ..terms };
            let mut reply = match engine.run(request, terms).await {
                Err(error) if error.code() == Code::Conflict && self.version.is_none() => continue,
                reply => reply?,
            };
            if let [output] = &mut reply.outputs[..] {
                output.name = self.name.to_owned();
            }
            return Ok((reply, version));
        }
        bail!(Unavailable, "array {:?} was replaced each time that it was about to be read", self.name)
    }

    /// The program that subscripts `tensor`, or else the array as loaded at `version`.
    fn request(&self, tensor: Option<Tensor>, version: Option<u64>, keys: &[Arg]) -> Request {
        let getitem = |x| step("result", "getitem", [&[x], keys].concat(), Vec::new());
        Request::new(Program::Steps(match tensor {
            Some(tensor) => vec![getitem(Arg::from(tensor))],
            None => {
                let version =
                    version.map(|version| ("version".into(), Arg::Number(Scalar::Int(version.into()))));
                let load = step("array", "load", vec![Arg::Str(self.name.into())], Vec::from_iter(version));
                vec![load, getitem(Arg::Ref("array".into()))]
            }
        }))
    }
}

/// A request that calls one op.
pub fn single_step(op: &str, args: Vec<Arg>, kwargs: Vec<(String, Arg)>) -> Request {
    Request::new(Program::Steps(vec![step("result", op, args, kwargs)]))
}

fn step(id: &str, op: &str, args: Vec<Arg>, kwargs: Vec<(String, Arg)>) -> Step {
    Step { id: id.into(), op: op.into(), args, kwargs }
}
