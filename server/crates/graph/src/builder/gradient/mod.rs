//! Reverse-mode gradients, as one pass over the primitives between a result and its variables.
//!
//! Complex values follow JAX: a cotangent goes through the transpose of a derivative, without
//! conjugation. The cotangents of 16-bit floats are carried in `float32`.

mod derivatives;
mod products;
mod term;
mod transposes;

use std::collections::BTreeMap;

use arrayd_tensor::{Kind, Result, Scalar, bail};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Builder;
use crate::primitive::Primitive;
use crate::{Function, Value};

impl Builder<'_> {
    /// Notes that the number in `value` lives on outside the graph, where no gradient can follow it.
    pub fn note_escape(&mut self, value: &Value) {
        self.escapes.push((self.nodes, value.clone()));
    }

    /// For each of `variables`, the product of `cotangent` with the Jacobian of `y`.
    pub fn vjp(&mut self, y: &Value, variables: &[Value], cotangent: &Value) -> Result<Vec<Value>> {
        if variables.iter().any(|x| !x.is_variable()) {
            bail!(InvalidArgument, "x must be a name that y was computed from, not an expression of its own");
        }
        if variables.iter().any(|x| x.id > y.id) {
            bail!(InvalidArgument, "x was given its value after y was computed; compute y from the new x");
        }
        let first = variables.iter().map(|x| x.id).min().unwrap_or(usize::MAX);
        // Only a number that escaped after the variables were made, and before `y` was, can be in it.
        let escapes = &self.escapes[self.escapes.partition_point(|(when, _)| *when < first)..];
        let escapes: Vec<Value> =
            escapes.iter().take_while(|(when, _)| *when < y.id).map(|(_, x)| x.clone()).collect();
        let ancestors = ancestors(escapes.iter().chain([y]), first);
        let mut moving: FxHashSet<usize> = variables.iter().map(|x| x.id).collect();
        for node in ancestors.values() {
            if operands(node).any(|(_, operand)| moving.contains(&operand.id)) {
                moving.insert(node.id);
            }
        }
        if escapes.iter().any(|value| moving.contains(&value.id)) {
            bail!(
                InvalidArgument,
                "a value that depends on x was used as a plain number, which has no gradient"
            );
        }

        let mut cotangents = FxHashMap::default();
        cotangents.insert(y.id, self.cast(cotangent, y.dtype.working())?);
        for node in ancestors.values().rev() {
            self.account(0)?;
            let Some(cotangent) = cotangents.get(&node.id).cloned() else { continue };
            for (index, operand) in operands(node).filter(|(_, operand)| moving.contains(&operand.id)) {
                let Some(share) = self.transpose(node, index, operand, &cotangent)? else { continue };
                let total = match cotangents.get(&operand.id) {
                    Some(so_far) => self.map(Function::Add, &[so_far, &share])?,
                    None => share,
                };
                cotangents.insert(operand.id, total);
            }
        }
        let result = |x: &Value| match cotangents.get(&x.id) {
            Some(cotangent) => self.cast(cotangent, x.dtype),
            None => self.full(Scalar::Int(0), x.dtype, &x.shape),
        };
        variables.iter().map(result).collect()
    }
}

/// The inputs that a node varies smoothly with, by index. A chain of blocks that reduces one axis
/// counts as one reduction, so that tied extremes share alike.
fn operands(node: &Value) -> impl Iterator<Item = (usize, &Value)> {
    let is_smooth = |value: &Value| value.dtype.kind() >= Kind::Float && value.size() > 0;
    let inputs = node.inputs.iter().map(move |mut input| {
        while let (Primitive::Reduce { axis, .. }, Primitive::Reduce { axis: inner, .. }) =
            (&node.primitive, &input.primitive)
            && axis == inner
        {
            input = &input.inputs[0];
        }
        input
    });
    inputs.enumerate().filter(move |(_, input)| is_smooth(node) && is_smooth(input))
}

/// The nodes from id `first` on that `roots` vary with, themselves included.
fn ancestors<'v>(roots: impl Iterator<Item = &'v Value>, first: usize) -> BTreeMap<usize, &'v Value> {
    let (mut found, mut pending) = (BTreeMap::new(), roots.collect::<Vec<_>>());
    while let Some(node) = pending.pop() {
        if node.id >= first && found.insert(node.id, node).is_none() {
            pending.extend(operands(node).map(|(_, operand)| operand));
        }
    }
    found
}
