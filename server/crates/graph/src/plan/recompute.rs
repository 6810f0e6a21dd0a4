//! Decides whether a map that is read at several offsets is computed again for each, or once into a buffer.
//!
//! In `y = x * 2; y[1:] - y[:-1]`, computing `y` twice lets all three functions fuse into one loop. That trades one
//! more multiplication for writing `y` and reading it back.

use arrayd_tensor::Layout;
use smallvec::{SmallVec, smallvec};

use super::TRAFFIC;
use crate::primitive::Primitive;
use crate::view::View;
use crate::{Node, Region};

/// The most offsets for which a map is computed on a device whose arithmetic is cheaper than its memory.
pub(super) const MOST_ON_DEVICE: usize = 4;

/// The CPU copies an operand with shorter rows than this before a map reads it.
const LONG_ROW: usize = 128;

/// Whether the CPU does better to compute a map `count` times, for footprints like this one, than to store it.
///
/// The maps that it reads directly, and not through a view, would be repeated with it, so their costs count too.
/// A map behind a view is a decision of its own.
pub(super) fn is_cheaper(node: &Node, footprint: &Region, count: usize) -> bool {
    let mut maps: SmallVec<[&Node; 4]> = smallvec![node];
    let mut cost = 0;
    let mut copied_source = None;
    let mut next = 0;
    while let Some(&map @ &Node { primitive: Primitive::Map(function), .. }) = maps.get(next) {
        next += 1;
        cost += function.cost(map.inputs[map.inputs.len() - 1].dtype);
        if (count - 1) * cost > TRAFFIC {
            return false;
        }
        for input in &map.inputs {
            if let (Primitive::Map(_), None) = (&input.primitive, &input.resident) {
                if maps.iter().all(|known| known.id != input.id) {
                    maps.push(input);
                }
                continue;
            }
            // Copies cost more than any arithmetic that is saved. Short rows of one source are allowed, since the
            // readers of the stored map would have to copy just as many.
            let (source, layout) = source_and_layout(input);
            let layout = View::of(footprint).over(&layout).coalesced();
            let is_contiguous = matches!(layout.strides[..], [] | [.., 0 | 1]);
            let has_short_rows = matches!(layout.shape[..], [.., _, len] if len < LONG_ROW);
            if !is_contiguous || (has_short_rows && *copied_source.get_or_insert(source) != source) {
                return false;
            }
        }
    }
    true
}

/// The id of the node whose buffer holds `node`'s elements, and where they lie in it.
fn source_and_layout(node: &Node) -> (usize, Layout) {
    let (source, view) = match &node.primitive {
        Primitive::View(view) => (&*node.inputs[0], Some(view)),
        _ => (node, None),
    };
    let whole =
        source.resident().map_or_else(|| Layout::dense(&source.shape), |tensor| tensor.layout().clone());
    (source.id, view.map(|view| view.over(&whole)).unwrap_or(whole))
}
