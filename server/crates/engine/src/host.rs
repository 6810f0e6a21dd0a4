//! Gives one request's graph the values and the stored arrays that it asks for.

use std::collections::HashMap;

use arrayd_cpu::Evaluator;
use arrayd_graph::{Host, Save, Value};
use arrayd_request::{Arg, Request};
use arrayd_tensor::{Cancel, Memory, Result, Tensor, bail};

use crate::engine::{Shared, Thread};

/// The bytes of kernel work, about 30 µs of it, and the bytes of graph that a request may have on
/// one of tokio's workers.
const ASYNC_WORK: usize = 384 << 10;

pub(crate) struct RequestHost<'e> {
    shared: &'e Shared,
    thread: Thread,
    may_save: bool,
    graph_outgrown: bool,
    /// A request sees one version of an array throughout.
    loaded: HashMap<String, (Tensor, u64)>,
    /// Where each name last is in `saves`.
    saved: HashMap<String, usize>,
    saved_bytes: usize,
    pub saves: Vec<Save>,
    pub memory: Memory,
    pub evaluator: Evaluator,
}

impl<'e> RequestHost<'e> {
    pub fn new(
        shared: &'e Shared,
        request: &Request,
        cancel: &Cancel,
        thread: Thread,
        may_save: bool,
    ) -> Self {
        let bytes = |(_, input): &(_, Arg)| if let Arg::Tensor(x) = input { x.buffer().len() } else { 0 };
        let memory = shared.memory.for_request(request.inputs.iter().map(bytes).sum());
        let mut evaluator = Evaluator::new(&shared.pool, &memory, cancel);
        evaluator.allow((thread == Thread::Async).then_some(ASYNC_WORK));
        let (loaded, saved, saves) = Default::default();
        Self {
            shared,
            thread,
            may_save,
            graph_outgrown: false,
            loaded,
            saved,
            saved_bytes: 0,
            saves,
            memory,
            evaluator,
        }
    }

    /// `result`, or `None` if it failed only for being too much for this thread.
    pub fn unless_outgrown<T>(&self, result: Result<T>) -> Result<Option<T>> {
        if self.graph_outgrown || self.evaluator.outgrown() { Ok(None) } else { result.map(Some) }
    }
}

impl Host for RequestHost<'_> {
    fn evaluate(&mut self, value: &Value) -> Result<Tensor> {
        self.evaluator.whole(value)
    }

    fn grow(&mut self, bytes: usize) -> Result<()> {
        if self.thread == Thread::Async && bytes > ASYNC_WORK {
            self.graph_outgrown = true;
            bail!(Unavailable, "too large a program to lower on this thread");
        }
        Ok(())
    }

    fn load(&mut self, name: &str, version: Option<u64>) -> Result<Tensor> {
        if let Some((tensor, loaded)) = self.loaded.get(name)
            && version.is_none_or(|version| version == *loaded)
        {
            return Ok(tensor.clone());
        }
        let (tensor, metadata) = self.shared.store.get(name, version)?;
        self.loaded.entry(name.to_owned()).or_insert((tensor.clone(), metadata.version));
        Ok(tensor)
    }

    fn save(&mut self, save: Save) -> Result<()> {
        if !self.may_save {
            bail!(InvalidArgument, "a GET request cannot save; send it with POST");
        }
        let replaced = self.saved.insert(save.name.clone(), self.saves.len());
        self.saved_bytes -= replaced.map_or(0, |index| self.saves[index].value.bytes());
        self.saved_bytes = self.saved_bytes.saturating_add(save.value.bytes());
        // Other saves may replace arrays, so they count here only once they cannot fit in any case.
        let bytes = if self.saved_bytes > self.shared.config.max_stored {
            self.saved_bytes
        } else {
            save.value.bytes()
        };
        self.shared.store.admit(&save.name, bytes, save.if_version)?;
        self.saves.push(save);
        Ok(())
    }

    fn saved(&self, name: &str) -> Option<Value> {
        self.saved.get(name).map(|&index| self.saves[index].value.clone())
    }
}
