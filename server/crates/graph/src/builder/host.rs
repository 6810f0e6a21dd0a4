//! What a builder needs from whoever runs its graph.

use arrayd_tensor::{Result, Tensor};

use crate::node::{Node, Value, WeakValue};

/// Computes the values that a program's shapes and checks depend on.
pub trait Host {
    /// Computes all of `value`, as a compact tensor whose buffer may be deferred. `handles` tells which of the values
    /// that were computed earlier can still be used.
    fn evaluate(&mut self, value: &Value, handles: &mut Handles) -> Result<Tensor>;

    /// Computes all of `value` on the CPU, wherever the request runs, and keeps nothing of it.
    fn evaluate_on_cpu(&mut self, value: &Value) -> Result<Tensor>;

    /// Lets go of the elements of `value`, which no other value is computed from.
    fn forget(&mut self, value: &Value);

    /// Is told that the program has come to a loop, and may refuse to run that on this thread. Says whether the
    /// program may compute on the CPU by itself from now on.
    fn begin_loop(&mut self) -> Result<bool>;

    /// Whether `value` has been computed and is still held.
    fn holds(&self, value: &Value) -> bool;

    /// Is told of a node that may have to be computed, and refuses it if the request's device cannot.
    fn admit(&mut self, node: &Node) -> Result<()>;

    /// The memory that the request has left for values on that device.
    fn room(&self) -> usize;

    /// Is told that the program now takes `bytes`, and may refuse to let it grow.
    fn grow(&mut self, bytes: usize) -> Result<()>;

    /// For each of `candidates`, whether it takes work of which computing `results` does more than half anyway.
    fn by_products(&mut self, results: &[Value], candidates: &[Value]) -> Result<Vec<bool>>;
}

/// Finds the nodes that something outside the graph has a [handle](Value::handles) on. Later steps can reach other
/// nodes only through those.
#[derive(Debug, Default)]
pub struct Handles(Vec<WeakValue>);

impl Handles {
    pub(super) fn add(&mut self, value: &Value) {
        self.0.push(value.downgrade());
    }

    pub(super) fn drop_dead(&mut self) {
        self.0.retain(WeakValue::is_alive);
    }

    /// Those nodes. One that has lost its last handle is not looked at again, so the calls take linear time in all.
    pub fn held(&mut self) -> Vec<Value> {
        let held: Vec<Value> =
            self.0.iter().filter_map(WeakValue::upgrade).filter(|x| x.handles() > 1).collect();
        self.0 = held.iter().map(Value::downgrade).collect();
        held
    }
}
