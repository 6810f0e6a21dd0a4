//! Gives one request's graph the values and the stored arrays that it asks for.

use std::collections::HashMap;

use arrayd_graph::{Host, Node, Save, Value, ZarrOptions};
use arrayd_memory::Memory;
use arrayd_request::Device;
use arrayd_source::Loaded;
use arrayd_store::{Caller, Store};
use arrayd_tensor::{Buffer, ByteCount, Cancel, Code, Error, Result, Tensor, bail, error};

use crate::engine::{Attempt, Shared, Thread};
use crate::placement::Placement;

/// The bytes of graph that a request may have on one of tokio's workers. Its kernels may do what one thread
/// would do alone in any case.
const ASYNC_GRAPH: usize = 384 << 10;

/// The arrays that a request has loaded, with their versions. It sees one version of each throughout.
pub(crate) type Loads = HashMap<String, (Loaded, u64)>;

/// What becomes of a request's saves.
#[derive(PartialEq, Eq)]
pub(crate) enum Saving {
    Refused(Error),
    /// Each is refused at once if the store would not take it.
    Admitted,
    /// The store has taken them already, and only their values are wanted again.
    Replayed,
}

pub(crate) struct RequestHost<'e> {
    shared: &'e Shared,
    cancel: &'e Cancel,
    thread: Thread,
    caller: Caller,
    saving: Saving,
    /// Whether the program has proved too large for this thread, or has to wait for a mount.
    outgrown: bool,
    /// Where each name last is in `saves`.
    saved: HashMap<String, usize>,
    saved_bytes: usize,
    /// Whether every device would lower the program alike, since all that it looked at was exact.
    pub is_repeatable: bool,
    pub loaded: Loads,
    pub saves: Vec<Save>,
    pub memory: Memory,
    pub placement: Placement,
}

impl<'e> RequestHost<'e> {
    pub fn new(
        Attempt { shared, memory, cancel, thread, .. }: Attempt<'e>,
        device: Device,
        saving: Saving,
    ) -> Result<Self> {
        let memory = memory.clone();
        let mut placement = Placement::new(shared, device, &memory, cancel)?;
        placement.cpu.allow((thread == Thread::Async).then_some(arrayd_cpu::SOLO));
        let (loaded, saved, saves) = Default::default();
        Ok(Self {
            shared,
            cancel,
            thread,
            caller: Caller::default(),
            saving,
            outgrown: false,
            is_repeatable: true,
            loaded,
            saved,
            saved_bytes: 0,
            saves,
            memory,
            placement,
        })
    }

    /// The same host, with the temporary arrays of `caller` in its reach.
    pub fn for_caller(self, caller: Caller) -> Self {
        Self { caller, ..self }
    }

    /// The stored arrays, as the request's caller sees them.
    pub fn store(&self) -> Store {
        self.shared.store.for_caller(self.caller)
    }

    /// `result`, or `None` if it failed only for being too much for this thread.
    pub fn unless_outgrown<T>(&self, result: Result<T>) -> Result<Option<T>> {
        if self.outgrown || self.placement.cpu.outgrown() {
            return Ok(None);
        }
        result.map(Some).map_err(|error| self.without_false_hope(error))
    }

    /// Gives the request up if it `must` block and this thread may not.
    pub fn block_if(&mut self, must: bool) -> Result<()> {
        if must && self.thread == Thread::Async {
            self.outgrown = true;
            bail!(Unavailable, "too slow a program for this thread");
        }
        Ok(())
    }

    /// Stored arrays are not charged to the requests that load them. So one that outgrows the budget
    /// together with those runs out of free memory first, but retrying cannot help.
    fn without_false_hope(&self, error: Error) -> Error {
        let buffers = || {
            self.loaded
                .values()
                .filter_map(|(loaded, _)| if let Loaded::Whole(x) = loaded { Some(x.buffer()) } else { None })
        };
        let at_hand = buffers().filter_map(Buffer::resident).map(<[u8]>::len);
        let all = buffers().map(Buffer::len).fold(0, usize::saturating_add);
        let needed = at_hand.fold(self.memory.shortfall(), usize::saturating_add).max(all);
        if error.code() != Code::Unavailable || needed <= self.memory.limit() {
            return error;
        }
        let (needed, limit) = (ByteCount(needed), ByteCount(self.memory.limit()));
        error!(
            TooLarge,
            "{needed} are needed at once with the loaded arrays, past the memory limit of {limit} (--memory)"
        )
    }
}

impl Host for RequestHost<'_> {
    fn evaluate(&mut self, value: &Value) -> Result<Tensor> {
        self.is_repeatable &= self.placement.is_exact();
        self.placement.whole(value)
    }

    fn evaluate_here(&mut self, value: &Value) -> Result<Tensor> {
        self.placement.cpu.whole(value)
    }

    fn admit(&mut self, node: &Node) -> Result<()> {
        self.placement.admit(node)
    }

    fn room(&self) -> usize {
        self.placement.room()
    }

    fn grow(&mut self, bytes: usize) -> Result<()> {
        self.block_if(bytes > ASYNC_GRAPH)
    }

    fn load(&mut self, name: &str, version: Option<u64>) -> Result<Loaded> {
        if let Some((loaded, seen)) = self.loaded.get(name)
            && version.is_none_or(|version| version == *seen)
        {
            return Ok(loaded.clone());
        }
        self.block_if(self.shared.store.is_mounted(name))?;
        let (loaded, version) = self.store().load(name, version, &self.memory, self.cancel)?;
        // Chunks may have changed by the time of a replay.
        self.is_repeatable &= matches!(loaded, Loaded::Whole(_));
        self.loaded.entry(name.to_owned()).or_insert((loaded.clone(), version));
        Ok(loaded)
    }

    fn save(&mut self, save: Save) -> Result<()> {
        if let Saving::Refused(error) = &self.saving {
            return Err(error.clone());
        }
        let store = self.store();
        if save.zarr != ZarrOptions::default() && !store.is_mounted(&save.name) {
            bail!(
                InvalidArgument,
                "chunks, dims, attrs and packed are for names under a mount, and {:?} is not one",
                save.name
            );
        }
        let is_held = |save: &Save| !store.is_durable(save.ttl) && !store.is_mounted(&save.name);
        let held = |save: &Save| if is_held(save) { save.value.bytes() } else { 0 };
        let replaced = self.saved.insert(save.name.clone(), self.saves.len());
        self.saved_bytes -= replaced.map_or(0, |index| held(&self.saves[index]));
        self.saved_bytes = self.saved_bytes.saturating_add(held(&save));
        // Other saves may replace arrays, so they count here only once they cannot fit in any case.
        let bytes = if self.saved_bytes > self.shared.config.max_stored {
            self.saved_bytes
        } else {
            save.value.bytes()
        };
        if self.saving == Saving::Admitted {
            store.admit(&save.name, bytes, save.ttl, save.if_version)?;
        }
        self.saves.push(save);
        Ok(())
    }

    fn offer(&mut self, save: Save) -> Result<bool> {
        // There may be more room or less by the time of a replay.
        self.is_repeatable = false;
        let bytes = self.saved_bytes.saturating_add(save.value.bytes());
        if matches!(self.saving, Saving::Refused(_)) || bytes > self.memory.limit() / 4 {
            return Ok(false);
        }
        // As much again must stay free, for what users save on purpose.
        match self.store().admit(&save.name, 2 * bytes, save.ttl, None) {
            Err(error) if matches!(error.code(), Code::StorageFull | Code::TooLarge) => Ok(false),
            admitted => admitted.and_then(|()| self.save(save)).map(|()| true),
        }
    }

    fn saved(&self, name: &str) -> Option<Value> {
        self.saved.get(name).map(|&index| self.saves[index].value.clone())
    }
}
