//! The schedules that calls leave for later calls with the same shapes.
//!
//! A program is lowered once more for that, over placeholders. If it then asks for an input's elements, or is too large,
//! it has no recording for those shapes, and each call lowers it. A recording holds the arrays that it loaded, and serves
//! only while they have the same versions.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrayd_executor::Recording;
use arrayd_graph::Value;
use arrayd_interpreter::ArrayNames;
use arrayd_memory::Charge;
use arrayd_request::{Arg, Device, Request};
use arrayd_source::{Loaded, Opening};
use arrayd_tensor::{Buffer, Cancel, Code, DType, Result, Shape, bail, error};
use foldhash::HashMap;
use parking_lot::Mutex;

use super::call::{Invocation, placeholder, request};
use crate::attempt::Attempt;
use crate::engine::Engine;
use crate::placement::Placement;
use crate::program::{Lowered, lower};
use crate::reply::{self, Output};
use crate::shared::Shared;
use crate::storage::{RequestStorage, Saving};

/// The most signatures that are known: in all, and of one program.
const MOST_ENTRIES: usize = 1024;
const MOST_OF_PROGRAM: usize = 64;

/// A program's first few signatures are recorded at once, and later ones only when they come again.
const RECORDED_AT_ONCE: usize = 16;

/// All recordings hold at most this fraction of the memory, and they go when less than that is free.
const MEMORY_DIVISOR: usize = 8;

/// The most bytes of constants that one recording computes ahead, and what each step of its schedule takes.
const MOST_CONSTANT_BYTES: usize = 16 << 20;
const STEP_BYTES: usize = 2 << 10;

/// The largest array that a recording holds. While it does, no region of that array can be written in place.
const MOST_HELD_ARRAY: usize = 64 << 20;

/// A recording that goes unused this long is dropped, and a signature that had none is tried again after as long.
const IDLE: Duration = Duration::from_secs(60);

/// The longest that recording may take. It gets at most a quarter of a call's time, too.
const MOST_TIME: Duration = Duration::from_secs(5);

/// The most bytes of a string, and the most chosen outputs, in a signature.
const MOST_TEXT: usize = 256;

/// All of a call that can decide its schedule.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Signature {
    program: u64,
    inputs: Vec<Form>,
    chosen: Option<Vec<String>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Form {
    Tensor(DType, Shape),
    /// A plain number or a string, written out. An input without a dtype may be one.
    Value(String),
}

enum State {
    /// It has come, and is recorded when it comes again.
    Seen,
    /// It is being recorded, or could not be.
    Tried,
    Recorded(Arc<Recorded>),
}

struct Entry {
    state: State,
    used: Instant,
}

impl Entry {
    fn bytes(&self) -> usize {
        if let State::Recorded(recorded) = &self.state { recorded.bytes } else { 0 }
    }
}

/// A lowered and scheduled call.
pub(crate) struct Recorded {
    pub outputs: Vec<Output>,
    pub values: Vec<Value>,
    pub schedule: Recording,
    /// For each input, the buffer that stands for it, if it has elements.
    placeholders: Vec<Option<Buffer>>,
    /// The arrays that it loaded, with their versions.
    loads: Vec<(String, Opening, u64)>,
    /// The memory that would be free without it.
    bytes: usize,
    _graph: Charge,
}

impl Recorded {
    /// Each placeholder, with the buffer of its input among `inputs`.
    pub fn bindings<'a>(
        &'a self,
        inputs: &'a [(String, Arg)],
    ) -> impl Iterator<Item = (&'a Buffer, &'a Buffer)> {
        self.placeholders.iter().zip(inputs).filter_map(|(placeholder, (_, input))| match input {
            Arg::Tensor(input) => Some((placeholder.as_ref()?, input.buffer())),
            _ => None,
        })
    }
}

#[derive(Default)]
pub(crate) struct Recordings(Mutex<HashMap<Signature, Entry>>);

enum Found {
    Recorded(Arc<Recorded>),
    /// The caller is to record it.
    Wanted,
    Nothing,
}

impl Recordings {
    fn find(&self, signature: &Signature, now: Instant) -> Found {
        let mut entries = self.0.lock();
        match entries.get_mut(signature) {
            Some(Entry { state: State::Recorded(recorded), used }) => {
                *used = now;
                return Found::Recorded(recorded.clone());
            }
            Some(Entry { state: State::Tried, .. }) => return Found::Nothing,
            Some(seen) => {
                *seen = Entry { state: State::Tried, used: now };
                return Found::Wanted;
            }
            None => {}
        }
        let is_sibling = |other: &Signature| other.program == signature.program;
        let siblings = entries.keys().filter(|other| is_sibling(other)).count();
        if siblings >= MOST_OF_PROGRAM || entries.len() >= MOST_ENTRIES {
            drop_oldest(&mut entries, |other, _| siblings < MOST_OF_PROGRAM || is_sibling(other));
        }
        let (state, found) = if siblings < RECORDED_AT_ONCE {
            (State::Tried, Found::Wanted)
        } else {
            (State::Seen, Found::Nothing)
        };
        entries.insert(signature.clone(), Entry { state, used: now });
        found
    }

    /// Changes the state of a signature that is still known, and keeps all recordings within `room` bytes.
    fn set(&self, signature: &Signature, state: State, room: usize) {
        let mut entries = self.0.lock();
        entries.get_mut(signature).into_iter().zip([state]).for_each(|(entry, state)| entry.state = state);
        while entries.values().map(Entry::bytes).sum::<usize>() > room {
            drop_oldest(&mut entries, |_, entry| entry.bytes() > 0);
        }
    }

    /// Drops the recordings that are idle or hold an array that has changed, and all of them if memory is short.
    pub fn maintain(&self, shared: &Shared) {
        let is_short = shared.admission.queued() > 0 || shared.memory.available() < room(shared);
        let is_current =
            |(name, _, version): &(String, Opening, u64)| shared.store.version(name) == Some(*version);
        self.0.lock().retain(|_, Entry { state, used }| match state {
            _ if used.elapsed() > IDLE => false,
            State::Recorded(recorded) => !is_short && recorded.loads.iter().all(is_current),
            State::Seen | State::Tried => true,
        });
    }
}

fn drop_oldest(entries: &mut HashMap<Signature, Entry>, may_go: impl Fn(&Signature, &Entry) -> bool) {
    let oldest = entries
        .iter()
        .filter(|(signature, entry)| may_go(signature, entry))
        .min_by_key(|(_, entry)| entry.used);
    if let Some(signature) = oldest.map(|(signature, _)| signature.clone()) {
        entries.remove(&signature);
    }
}

fn room(shared: &Shared) -> usize {
    shared.memory.limit() / MEMORY_DIVISOR
}

fn signature(call: &Invocation, request: &Request) -> Option<Signature> {
    let form = |(_, input): &(String, Arg)| match input {
        Arg::Tensor(x) => (x.is_compact() && x.buffer().resident().is_some())
            .then(|| Form::Tensor(x.dtype(), x.shape().into())),
        Arg::Number(number) => {
            Some(Form::Value(format!("{number:?} {:?}", <[f64; 2]>::from(number.parts()).map(f64::to_bits))))
        }
        Arg::Str(text) => (text.len() <= MOST_TEXT).then(|| Form::Value(format!("{text:?}"))),
        _ => None,
    };
    let is_short = call.chosen.iter().flatten().map(|name| name.len() + 1).sum::<usize>() <= MOST_TEXT;
    let inputs = request.inputs.iter().map(form).collect::<Option<_>>().filter(|_| is_short)?;
    Some(Signature { program: call.program.id, inputs, chosen: call.chosen.clone() })
}

impl Engine {
    /// A recording that serves this call. It is made now if the call's signature is due for one.
    pub(super) async fn find_or_record(
        &self,
        call: &Invocation,
        request: &Request,
        received: Instant,
    ) -> Option<Arc<Recorded>> {
        let (shared, device) = (&self.0, self.0.device_of(request));
        let ArrayNames { loads, saves } = &call.program.arrays;
        // A mounted array can change without a new version.
        if device == Device::Gpu
            || !saves.is_empty()
            || loads.iter().any(|name| shared.store.is_mounted(name))
        {
            return None;
        }
        let (recordings, signature) = (&shared.programs.recordings, signature(call, request)?);
        let recorded = match recordings.find(&signature, received) {
            Found::Nothing => return None,
            Found::Recorded(recorded) if self.is_current(&recorded) => recorded,
            Found::Recorded(_) => {
                recordings.set(&signature, State::Seen, usize::MAX);
                return None;
            }
            Found::Wanted => match Box::pin(self.record(call, request)).await.map(Arc::new) {
                Ok(recorded) => {
                    recordings.set(&signature, State::Recorded(recorded.clone()), room(shared));
                    recorded
                }
                Err(error) => {
                    if matches!(error.code(), Code::NotFound | Code::Unavailable) {
                        recordings.set(&signature, State::Seen, usize::MAX);
                    }
                    return None;
                }
            },
        };
        let may_suit_gpu = device == Device::Auto && shared.gpu.as_ref().is_ok_and(|gpu| gpu.competes());
        (!may_suit_gpu || recorded.schedule.work() <= recorded.schedule.inline_work()).then_some(recorded)
    }

    /// Whether loading its arrays now gives what it holds. As any load, that starts their ttls afresh.
    fn is_current(&self, recorded: &Recorded) -> bool {
        recorded.loads.is_empty() || {
            let (store, cancel) = (self.store(), Cancel::default());
            let load =
                |name, opening, version| store.load(name, opening, Some(version), self.memory(), &cancel);
            recorded.loads.iter().all(|(name, opening, version)| load(name, opening, *version).is_ok())
        }
    }

    async fn record(&self, call: &Invocation, given: &Request) -> Result<Recorded> {
        let stand_in = |(name, input): &(String, Arg)| match input {
            Arg::Tensor(x) => Ok((name.clone(), placeholder(x.dtype(), x.shape(), self)?.into())),
            other => Ok((name.clone(), other.clone())),
        };
        let timeout = given.timeout.unwrap_or(Duration::MAX).min(self.timeout()) / 4;
        let inputs = given.inputs.iter().map(stand_in).collect::<Result<_>>()?;
        let request = Request { timeout: Some(timeout.min(MOST_TIME)), ..request(inputs) };
        let (call, caller) = (Invocation::new(call.program.clone(), call.chosen.clone()), self.1.clone());
        let prepare = move |attempt: Attempt<'_>| {
            let attempt = Attempt { published: Some(&call), ..attempt };
            attempt.allowance.block_if(true)?;
            let saving = Saving::Refused(error!(InvalidArgument, "a program that saves is not recorded"));
            record(attempt, RequestStorage::new(attempt, &caller, saving))
        };
        // What it holds outlives the call, so it has an account of its own.
        Ok(self.for_caller(self.1.clone()).prepare(request, Instant::now(), prepare).await?.0)
    }
}

fn record(attempt: Attempt<'_>, mut storage: RequestStorage<'_>) -> Result<Recorded> {
    let Attempt { shared, request, memory, .. } = attempt;
    let (mut placement, before) = (Placement::new(attempt, Device::Cpu)?, memory.held());
    let Lowered { outputs, charge: mut graph, .. } = lower(attempt, &mut placement, &mut storage, true)?;
    let (mut loads, mut cached) = (Vec::new(), 0);
    for ((name, opening), (loaded, version)) in storage.loaded {
        if let Loaded::Whole(tensor) = loaded {
            // The cache of a data directory cannot drop what a recording holds.
            cached += if storage.store.is_durable(None) { tensor.buffer().len() } else { 0 };
            if cached > room(shared) || tensor.buffer().len() > MOST_HELD_ARRAY {
                bail!(TooLarge, "the program's arrays are too large to hold");
            }
            tensor.buffer().fetch_for(memory)?;
        }
        loads.push((name, opening, version));
    }
    let described = |(name, x): (String, Option<Value>)| {
        x.map(|x| (Output { name, dtype: x.dtype(), shape: x.shape().into() }, x))
    };
    let (outputs, values): (Vec<_>, Vec<_>) = outputs.into_iter().filter_map(described).unzip();
    let roots: Vec<_> = reply::roots(&values, 0, shared.config.batch_bytes()).collect();
    let schedule = placement.executor.record(&roots, MOST_CONSTANT_BYTES.min(room(shared) / 8))?;
    graph.resize(graph.bytes() + schedule.steps() * STEP_BYTES)?;
    let bytes = memory.held().saturating_sub(before).max(graph.bytes()) + cached;
    if bytes > room(shared) {
        bail!(TooLarge, "the recording is too large to hold");
    }
    let buffer = |(_, input): &(String, Arg)| match input {
        Arg::Tensor(x) if x.size() > 0 => Some(x.buffer().clone()),
        _ => None,
    };
    let placeholders = request.inputs.iter().map(buffer).collect();
    Ok(Recorded { outputs, values, schedule, placeholders, loads, bytes, _graph: graph })
}
