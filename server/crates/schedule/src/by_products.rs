//! Finds the values that are computed nearly whole on the way to others.

use arrayd_graph::{Primitive, Region, Value};
use arrayd_tensor::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::planner::Planner;

/// For each of `candidates`, whether it takes work of which more than half is done for `results` anyway, or has been
/// done already. A view takes the work of its source, and is no by-product if it repeats the source's elements.
pub fn by_products(planner: Planner<'_>, results: &[Value], candidates: &[Value]) -> Result<Vec<bool>> {
    let roots: Vec<_> =
        results.iter().filter(|x| x.size() > 0).map(|x| (x, Region::whole(x.shape()))).collect();
    let mut computed = FxHashMap::<usize, usize>::default();
    for (node, size) in (Planner { recomputes: |_, _, _| false, ..planner }).sizes(&roots)? {
        let count = computed.entry(node).or_default();
        *count = count.saturating_add(size);
    }
    let results: FxHashSet<usize> = roots.iter().map(|(x, _)| x.id()).collect();
    let is_by_product = |x: &Value| {
        let chain = || std::iter::successors(Some(x), |x| x.is_alias().then(|| &x.inputs()[0]));
        let base = chain().last().unwrap_or(x);
        let takes_work = !matches!(base.primitive(), Primitive::Source(_) | Primitive::Read { .. });
        let is_done = results.contains(&x.id())
            || chain().any(|x| planner.buffers.whole(x).is_some())
            || computed.get(&base.id()).is_some_and(|&count| count > base.size() / 2);
        takes_work && is_done && x.size() <= base.size()
    };
    Ok(candidates.iter().map(is_by_product).collect())
}
