//! What a program's operations run with, and the choice between computing at once and adding to the graph.

use std::rc::Rc;

use arrayd_cpu::direct::Direct;
use arrayd_cpu::{Membership, Pool};
use arrayd_graph::{Builder, Value};
use arrayd_memory::Memory;
use arrayd_ops::Storage;
use arrayd_tensor::{Cancel, Code, Result, error};

use crate::Environment;
use crate::array::Base;
use crate::direct::{Mask, Recipes};
use crate::value::{Heap, Registry, Val};

/// The work between two checkpoints, counted in elements.
const WORK_PER_CHECK: usize = 1 << 15;

/// A turn of a loop, or a call, counts as this many elements.
const TURN_WORK: usize = 1 << 9;

/// In a loop, an array is held in memory if it takes at most this fraction of what the request has left.
const ROOM_DIVISOR: usize = 4;

/// The same for one that is read from chunks, of which the loop may need only a few.
const MOST_READ_BYTES: usize = 64 << 20;

/// Once a loop's graph has this many more nodes, the arrays that it has made are computed, so that those can be dropped.
const MOST_NEW_NODES: usize = 2048;

pub(crate) struct Runtime<'a, 'h> {
    pub g: &'a mut Builder<'h>,
    pub storage: &'a mut dyn Storage,
    pub memory: &'a Memory,
    pool: &'a Pool,
    cancel: &'a Cancel,
    pub heap: Rc<Heap>,
    /// Whether the program imports NumPy, and so was written for Python.
    pub is_python: bool,
    /// What it has printed.
    pub printed: Vec<Value>,

    /// The number of loops that it is within.
    pub loops: usize,
    has_looped: bool,
    /// There once it has come to a loop, if it may compute on the CPU.
    direct: Option<Direct<'a>>,
    /// Its place in the pool, while it computes.
    membership: Option<Membership>,
    work_left: usize,
    /// The most bytes of an array that a loop holds in memory.
    pub most_bytes: usize,
    /// The bases that loops have given nodes, and the size of the graph at which those are computed.
    unfinished: Registry<Base>,
    most_nodes: usize,
    pub recipes: Recipes,
    pub last_mask: Option<Rc<Mask>>,
}

impl<'a, 'h> Runtime<'a, 'h> {
    pub fn new(g: &'a mut Builder<'h>, environment: Environment<'a>, is_python: bool) -> Result<Self> {
        let Environment { storage, pool, memory, cancel } = environment;
        Ok(Self {
            g,
            storage,
            memory,
            pool,
            cancel,
            heap: Heap::new(memory)?,
            is_python,
            printed: Vec::new(),
            loops: 0,
            has_looped: false,
            direct: None,
            membership: None,
            work_left: WORK_PER_CHECK,
            most_bytes: 0,
            unfinished: Registry::default(),
            most_nodes: MOST_NEW_NODES,
            recipes: Recipes::default(),
            last_mask: None,
        })
    }

    pub fn begin_loop(&mut self) -> Result<()> {
        self.loops += 1;
        if !std::mem::replace(&mut self.has_looped, true) {
            self.most_bytes = self.g.host().room() / ROOM_DIVISOR;
            if self.g.host().begin_loop()? && self.g.reads_data() {
                self.direct = Some(Direct::new(self.pool, self.memory, self.cancel)?);
            }
        }
        Ok(())
    }

    /// Whether arrays that are in memory are computed at once. A gradient needs all of them in the graph.
    #[inline]
    pub fn is_direct(&self) -> bool {
        self.loops > 0 && self.direct.is_some() && !self.g.has_variables()
    }

    #[inline]
    pub fn direct(&self) -> Result<&Direct<'a>> {
        self.direct.as_ref().ok_or_else(|| error!(Internal, "an array was computed at once outside any loop"))
    }

    /// Counts a turn of a loop, or a call.
    #[inline]
    pub fn turn(&mut self) -> Result<()> {
        self.work(TURN_WORK)
    }

    /// Counts work on this many elements, which is about to be done. Now and then, that is a checkpoint.
    #[inline]
    pub fn work(&mut self, elements: usize) -> Result<()> {
        match self.work_left.checked_sub(elements) {
            Some(left) => self.work_left = left,
            None => self.checkpoint()?,
        }
        Ok(())
    }

    /// Fails if the request is cancelled, and lets other requests have their turns.
    #[cold]
    fn checkpoint(&mut self) -> Result<()> {
        self.work_left = WORK_PER_CHECK;
        if !self.has_looped {
            // This much work is too much for the thread that received the request.
            self.g.host().grow(usize::MAX)?;
        }
        self.membership.get_or_insert_with(|| self.pool.enter());
        self.pool.take_turn(self.cancel)
    }

    /// Gives up its place in the pool, because it may have to wait for storage or for a GPU.
    pub fn leave_pool(&mut self) {
        self.membership = None;
    }

    /// Whether `base` is in memory, or is small enough to be brought there.
    #[inline]
    pub fn fits(&self, base: &Base) -> bool {
        base.buffer().is_some() || {
            match base.lazy_node() {
                Some(node) if node.awaits_input() => false,
                Some(node) if node.reads_chunks() => base.bytes() <= self.most_bytes.min(MOST_READ_BYTES),
                _ => base.bytes() <= self.most_bytes,
            }
        }
    }

    /// Brings `base` to memory, if it is not there.
    #[inline]
    pub fn hold(&mut self, base: &Base) -> Result<()> {
        if base.buffer().is_some() {
            return Ok(());
        }
        self.leave_pool();
        base.compute(self.g, true)
    }

    /// Brings the arrays among `values` and their items to memory, if the program is in a loop and they all fit.
    /// Says whether they are there.
    pub fn hold_all<'v>(&mut self, values: impl Iterator<Item = &'v Val>) -> Result<bool> {
        if !self.is_direct() {
            return Ok(false);
        }
        let mut missing = Vec::new();
        let mut note = |value: &Val| {
            if let Val::Array(x) = value {
                missing.extend(x.base.buffer().is_none().then(|| x.base.clone()));
            }
        };
        for value in values {
            note(value);
            value.with_items(|items| items.iter().for_each(&mut note));
        }
        if !missing.iter().all(|base| self.fits(base)) {
            return Ok(false);
        }
        missing.iter().try_for_each(|base| self.hold(base)).map(|()| true)
    }

    /// Notes that `base` has been given a node that has yet to be computed.
    pub fn note_lazy(&self, base: &Rc<Base>) {
        if self.loops > 0 {
            self.unfinished.add(base);
        }
    }

    /// Keeps a loop's graph from growing with its turns. Call it before adding to the graph.
    pub fn bound_graph(&mut self) -> Result<()> {
        if !self.has_looped || self.g.collect_garbage() <= self.most_nodes || self.g.has_variables() {
            return Ok(());
        }
        self.leave_pool();
        for base in self.unfinished.take().filter(|base| base.bytes() <= 2 * self.most_bytes) {
            // An array in storage has no graph behind it.
            if base.lazy_node().is_some_and(|node| !node.inputs().is_empty()) {
                match base.compute(self.g, self.direct.is_some()) {
                    Err(error) if error.code() == Code::TooLarge => {}
                    computed => computed?,
                }
            }
        }
        self.most_nodes = 2 * self.g.count_live_nodes() + MOST_NEW_NODES;
        Ok(())
    }
}

impl Drop for Runtime<'_, '_> {
    fn drop(&mut self) {
        self.heap.break_cycles();
    }
}
