//! Stores and fetches arrays by running small programs: an upload is a `save`, and a download is a `load` and
//! a subscript.

use std::time::{Duration, Instant};

use arrayd_engine::{Engine, Reply, Terms};
use arrayd_fair::spawn_blocking;
use arrayd_request::{Arg, Device, Program, Request, Step};
use arrayd_source::{Loaded, Mode, Opening};
use arrayd_store::{Metadata, ReadVersion};
use arrayd_tensor::{Cancel, Code, DType, Result, Scalar, Shape, Tensor, bail, error};

/// How many times a fetch is tried, when a mounted array keeps changing between the read of its version and
/// the read of its chunks.
const MOST_READS: usize = 4;

/// What an upload does with the array that has its name.
#[derive(Clone, Default)]
pub enum Change {
    /// It replaces a stored array, and must be new in a mount.
    #[default]
    Replace,
    /// It replaces an array in a mount too.
    Overwrite,
    /// It adds rows, and creates the array if need be.
    Append,
    /// It replaces the elements that these keys select.
    Region(Vec<Arg>),
}

impl Change {
    /// The change that a client's options ask for.
    pub fn of(append: bool, slice: Option<&str>, overwrite: bool) -> Result<Self> {
        Ok(match (append, slice, overwrite) {
            (false, None, false) => Self::Replace,
            (false, None, true) => Self::Overwrite,
            (true, None, false) => Self::Append,
            // This most likely comes from a variable that was never set, and would fill the whole array.
            (false, Some(""), false) => bail!(InvalidArgument, "slice is empty; ... selects every element"),
            (false, Some(slice), false) => Self::Region(subscript(slice)?),
            _ => bail!(InvalidArgument, "give only one of append, slice and overwrite"),
        })
    }

    /// The store's name for it. Only `save` can work out the elements of a region, which has none here.
    pub fn mode(&self) -> Option<Mode> {
        match self {
            Self::Replace => Some(Mode::Replace),
            Self::Overwrite => Some(Mode::Overwrite),
            Self::Append => Some(Mode::Append),
            Self::Region(_) => None,
        }
    }
}

/// The name under which an upload is to be stored, and the options of that save.
#[derive(Clone, Default)]
pub struct Destination {
    /// The array's name.
    pub name: String,
    /// What becomes of the array that has it.
    pub change: Change,
    /// How long it is kept without use.
    pub ttl: Option<Duration>,
    /// The version that it must replace.
    pub if_version: Option<u64>,
    /// The names of its axes.
    pub dims: Option<Vec<String>>,
    /// Its attributes, as the text of a JSON object.
    pub attrs: Option<String>,
    /// The same for the group that it is in.
    pub group_attrs: Option<String>,
}

impl Destination {
    /// Refuses, before the upload, a value of at least `bytes` that could not be stored.
    pub fn admit(&self, engine: &Engine, bytes: usize) -> Result<()> {
        // A region needs the rights and the version that an append does, and no more room.
        let (mode, bytes) = self.change.mode().map_or((Mode::Append, 0), |mode| (mode, bytes));
        engine.store().admit(&self.name, bytes, self.ttl, self.if_version, &mode)
    }

    /// The dtype and the shape of the array that the upload changes, unless it makes a new one.
    pub async fn target(&self, engine: &Engine, cancel: &Cancel) -> Result<Option<(DType, Shape)>> {
        let store = engine.store();
        if let Change::Replace | Change::Overwrite = self.change {
            return Ok(None);
        } else if !store.is_mounted(&self.name) {
            return store.target(&self.name, engine.memory(), cancel);
        }
        let (name, memory, cancel) = (self.name.clone(), engine.memory().clone(), cancel.clone());
        let task = spawn_blocking(move || store.target(&name, &memory, &cancel));
        task.await.map_err(|_| error!(Internal, "reading a mount failed unexpectedly"))?
    }

    /// The request that saves `tensor`.
    pub fn request(self, tensor: Tensor) -> Request {
        let Self { name, change, ttl, if_version, dims, attrs, group_attrs } = self;
        let yes = Arg::Number(Scalar::Bool(true));
        let mut steps = Vec::new();
        let change = match change {
            Change::Replace => None,
            Change::Overwrite => Some(("overwrite", yes)),
            Change::Append => Some(("append", yes)),
            Change::Region(keys) => {
                steps.push(step("slice", "tuple", vec![Arg::List(keys)], Vec::new()));
                Some(("at", Arg::Ref("slice".into())))
            }
        };
        let options = [
            change,
            ttl.map(|ttl| ("ttl", Arg::Number(Scalar::Float(ttl.as_secs_f64())))),
            if_version.map(|version| ("if_version", Arg::Number(Scalar::Int(version.into())))),
            dims.map(|dims| ("dims", Arg::List(dims.into_iter().map(Arg::Str).collect()))),
            attrs.map(|attrs| ("attrs", Arg::Str(attrs))),
            group_attrs.map(|attrs| ("group_attrs", Arg::Str(attrs))),
        ];
        let kwargs = options.into_iter().flatten().map(|(name, value)| (name.into(), value)).collect();
        steps.push(step("result", "save", vec![Arg::Str(name), Arg::from(tensor)], kwargs));
        Request { device: Device::Cpu, ..Request::new(Program::Steps(steps)) }
    }

    /// Stores `tensor`, made compact if it is not.
    pub async fn put(
        self,
        engine: &Engine,
        tensor: Tensor,
        received: Instant,
        timeout: Option<Duration>,
    ) -> Result<Metadata> {
        let terms = Terms { received, may_save: Ok(()), may_inspect: true, accept: None, max_elements: None };
        let mut reply = engine.run(Request { timeout, ..self.request(tensor) }, terms).await?;
        reply.saved.pop().ok_or_else(|| error!(Internal, "an upload was not saved"))
    }
}

fn subscript(slice: &str) -> Result<Vec<Arg>> {
    arrayd_expr::parse_subscript(slice).map_err(|error| error.about("slice"))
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
        let keys = if self.slice.is_empty() { vec![Arg::Ellipsis] } else { subscript(self.slice)? };
        let (store, cancel) = (engine.store(), engine.deadline(terms.received, timeout));
        let run = async |tensor, version| {
            let request = Request { timeout, device: Device::Cpu, ..self.request(tensor, version, &keys) };
            let terms = Terms { may_save: terms.may_save.clone(), accept: terms.accept.clone(), ..terms };
            let mut reply = engine.run(request, terms).await?;
            if let [output] = &mut reply.outputs[..] {
                output.name = self.name.to_owned();
            }
            Result::Ok(reply)
        };
        if !store.is_mounted(self.name) {
            // A stored array's elements come together with their version, so no write can separate them.
            return match store.load(self.name, &Opening::default(), self.version, engine.memory(), &cancel)? {
                (Loaded::Whole(tensor), version) => Ok((run(Some(tensor), None).await?, version)),
                (Loaded::Chunked { .. }, _) => {
                    let reply = run(None, self.version).await?;
                    let version =
                        reply.loaded_version.ok_or_else(|| error!(Internal, "a fetch loaded no array"))?;
                    Ok((reply, version))
                }
            };
        } else if let Some(version) = self.version {
            return Ok((run(None, Some(version)).await?, version));
        }
        for attempt in 0..MOST_READS {
            let (pinned, version) = match store.version_of_read(self.name, attempt > 0, &cancel).await? {
                ReadVersion::Current(version) => (Some(version), version),
                ReadVersion::Earlier(version) => (None, version),
            };
            match run(None, pinned).await {
                Err(error) if error.code() == Code::Conflict => {}
                reply => return Ok((reply?, version)),
            }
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
