//! Gathers points that several indices name together, as in `x[:, rows, columns]`, from an array in storage.
//!
//! Those axes have been merged, so the points of one chunk lie all over the merged axis. They are taken from the least
//! box that holds them, a chunk at a time. So only the chunks with points are read, and a plan has a few stages for each
//! of those, however many the points are.

use arrayd_tensor::{DType, Layout, Result, Shape, Tensor};

use super::Builder;
use super::chunked::MOST_SLICES;
use crate::Value;
use crate::primitive::{Origin, Primitive};
use crate::region::{Region, Span};
use crate::view::{Axis, View};

/// The index along each of the axes of `shape` of the element at `position` in C order.
fn unravel(shape: &[usize], mut position: usize) -> Shape {
    let mut index = Shape::from(shape);
    for (at, &len) in index.iter_mut().zip(shape).rev() {
        (*at, position) = (position % len, position / len);
    }
    index
}

/// The most nodes that may decode an array, for its points to be gathered before they are decoded.
const FEW_NODES: usize = 64;

/// Whether all the elements of `x` are one number in memory.
fn is_constant(x: &Value) -> bool {
    x.resident().is_some_and(|tensor| tensor.layout().axes().all(|(len, stride)| len == 1 || stride == 0))
}

/// Whether `x` is only maps of constants and arrays in storage, within `budget` nodes.
fn only_decodes(x: &Value, budget: &mut usize) -> bool {
    let Some(left) = budget.checked_sub(1) else { return false };
    *budget = left;
    let is_map = matches!(x.primitive, Primitive::Map(_));
    is_constant(x)
        || x.chunked().is_some()
        || (is_map && x.inputs.iter().all(|input| only_decodes(input, budget)))
}

impl Builder<'_> {
    /// If `x` merges the axes of an array that maps decode, and few `indices` are wanted along `axis`: the same maps of
    /// the stored numbers there.
    pub(super) fn gather_before_decoding(
        &mut self,
        x: &Value,
        indices: &Value,
        axis: usize,
    ) -> Result<Option<Value>> {
        let Primitive::Merge { .. } = x.primitive else { return Ok(None) };
        let decoded = &x.inputs[0];
        let is_decoded =
            matches!(decoded.primitive, Primitive::Map(_)) && only_decodes(decoded, &mut { FEW_NODES });
        if !is_decoded || indices.size() > x.shape[axis] / 2 {
            return Ok(None);
        }
        self.gathered(decoded, &x.shape, indices, axis, &mut Vec::new()).map(Some)
    }

    /// `x`, which [`only_decodes`], in the shape `merged` and at `indices`. `known` has the results so far by id.
    fn gathered(
        &mut self,
        x: &Value,
        merged: &[usize],
        indices: &Value,
        axis: usize,
        known: &mut Vec<(usize, Value)>,
    ) -> Result<Value> {
        if let Some((_, value)) = known.iter().find(|(id, _)| *id == x.id) {
            return Ok(value.clone());
        }
        let value = if is_constant(x) {
            let mut view = View {
                start: Shape::from_elem(0, x.rank()),
                axes: merged.iter().map(|&len| Axis::repeat(len)).collect(),
            };
            view.axes[axis] = Axis::repeat(indices.size());
            self.view(x, view)?
        } else if let Primitive::Map(function) = x.primitive {
            let args = x.inputs.iter().map(|input| self.gathered(input, merged, indices, axis, known));
            let args = args.collect::<Result<Vec<_>>>()?;
            self.map_as_given(function, &args.iter().collect::<Vec<_>>())?
        } else {
            let table = self.reshape(x, merged)?;
            self.gather(&table, indices, axis)?
        };
        known.push((x.id, value.clone()));
        Ok(value)
    }

    /// `x` at `positions` along `axis`, if that merges axes which chunks cut, and the points lie in few enough chunks.
    pub(super) fn gather_points(
        &mut self,
        x: &Value,
        positions: impl Iterator<Item = usize>,
        axis: usize,
    ) -> Result<Option<Value>> {
        let Primitive::Merge { axis: first, count } = x.primitive else { return Ok(None) };
        let stored = &x.inputs[0];
        if first != axis || !(axis + 1..axis + count).any(|inner| stored.has_boundary(inner)) {
            return Ok(None);
        }
        let shape = &stored.shape[axis..axis + count];
        let corner = |position: usize| {
            let index = unravel(shape, position);
            let start = |at: usize| stored.boundaries(axis + at).map_or(0, |known| known.start(index[at]));
            (0..count).fold(0, |corner, at| corner * shape[at] + start(at))
        };
        // Each point's chunk, its position, and its place in the result.
        let mut points: Vec<_> =
            positions.enumerate().map(|(place, position)| [corner(position), position, place]).collect();
        points.sort_unstable();
        let by_chunk = || points.chunk_by(|a, b| a[0] == b[0]);
        if by_chunk().count() > MOST_SLICES {
            return Ok(None);
        }

        let mut parts = Vec::new();
        for points in by_chunk() {
            let point = |&[_, position, _]: &[usize; 3]| {
                Region(unravel(shape, position).iter().map(|&at| Span::between(at, at, 1)).collect())
            };
            let mut hull = points.iter().fold(point(&points[0]), |hull, other| hull.hull(&point(other)));
            hull.0.iter_mut().for_each(|span| *span = span.filled());
            let mut region = Region::whole(&stored.shape);
            region.0[axis..axis + count].copy_from_slice(&hull.0);
            let mut merged = x.shape.clone();
            merged[axis] = hull.size();
            let table = self.view(stored, View::of(&region))?;
            let (table, layout) = (self.reshape(&table, &merged)?, Layout::dense(&hull.shape()));
            let within = points.iter().map(|each| point(each).indices_in(&hull).over(&layout).offset);
            let within = self.indices(points.len(), within.enumerate())?;
            parts.push(self.gather_as_given(&table, &within, axis)?);
        }
        let gathered = self.concat(&parts, axis)?;
        if points.is_sorted_by_key(|&[_, _, place]| place) {
            return Ok(Some(gathered));
        }
        let order =
            self.indices(points.len(), points.iter().enumerate().map(|(at, &[_, _, place])| (place, at)))?;
        self.gather_as_given(&gathered, &order, axis).map(Some)
    }

    /// `len` indices as `int64`, from each one's place and value.
    pub(super) fn indices(
        &mut self,
        len: usize,
        entries: impl Iterator<Item = (usize, usize)>,
    ) -> Result<Value> {
        let mut indices = self.memory.alloc(len * size_of::<i64>())?;
        for (place, index) in entries {
            bytemuck::cast_slice_mut(&mut indices)[place] = index as i64;
        }
        Ok(self.source(Tensor::dense(DType::Int64, &[len], indices.freeze())?, Origin::Computed))
    }
}
