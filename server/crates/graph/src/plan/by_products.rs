//! Finds the values that are computed nearly whole on the way to others.

use arrayd_tensor::Layout;
use rustc_hash::FxHashMap;

use super::demand::Planner;
use super::{Computed, Kernel};
use crate::view::View;
use crate::{Node, Origin, Primitive, Region, Value};

/// What some results need.
#[derive(Debug)]
pub struct ByProducts {
    /// Their own ids.
    results: Vec<usize>,
    /// The number of elements of each node.
    needed: FxHashMap<usize, usize>,
}

impl ByProducts {
    /// Those of computing all of each of `results`.
    pub fn of(results: &[Value]) -> Self {
        let (nothing, mut needed) = (Computed::default(), FxHashMap::<usize, usize>::default());
        let mut planner = Planner::new(&nothing, |_, _, _| false);
        let results = results.iter().filter(|result| result.size() > 0);
        for result in results.clone() {
            let (region, copy) =
                (Region::whole(result.shape()), Kernel::Assemble(vec![Layout::dense(result.shape())]));
            planner.add(result, region, copy, [(&**result, View::identity(result.shape()))]);
        }
        for stage in planner.finish().into_iter().skip(results.clone().count()) {
            let count = needed.entry(stage.node.id).or_default();
            *count = count.saturating_add(stage.region.size());
        }
        Self { results: results.map(|result| result.id).collect(), needed }
    }

    /// Whether `x` takes work, of which more than half is done anyway. A view takes that of its source,
    /// and is no by-product if it repeats the source's elements.
    pub fn include(&self, x: &Node) -> bool {
        let mut base = x;
        while let Primitive::View(_) | Primitive::Merge { .. } | Primitive::Variable = base.primitive {
            base = &base.inputs[0];
        }
        let is_done = match base.primitive {
            Primitive::Source(Origin::Computed) => true,
            Primitive::Source(_) | Primitive::Read { .. } => false,
            _ => {
                self.results.contains(&x.id)
                    || self.needed.get(&base.id).is_some_and(|&count| count > base.size() / 2)
            }
        };
        is_done && x.size() <= base.size()
    }
}
