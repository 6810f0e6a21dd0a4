//! NumPy's indexing rules: what a subscript selects, and how to read it or replace it.

mod indices;
mod keys;

use arrayd_graph::{Builder, Function, Slice, Value};
use arrayd_tensor::{MAX_RANK, Result, Scalar, Shape, Tuple, bail, error};

pub use indices::slice_of;
pub(crate) use indices::{check_indices, is_untyped, position, take_checked};
pub(crate) use keys::{Key, slice_bounds};

use crate::elementwise::{binary, choose};
use crate::object::Object;
use crate::shapes::{self, replace_axis};

/// What picks positions along one axis, once the keys that slice have been applied.
enum Picker {
    /// `int64` indices of any shape, which are in range.
    Indices(Value),
    /// A 1-d mask.
    Mask(Value),
}

/// A subscript, resolved against a shape.
///
/// The tensor is sliced, reshaped so that each key has one axis, and transposed and merged so
/// that all array keys together have one axis. One picker then selects along that.
pub(crate) struct Selection {
    slices: Vec<Slice>,
    /// The shape in which each slice, `None` and array key has one axis, and an integer has none.
    keyed: Shape,
    picked: Option<Picked>,
}

struct Picked {
    /// The order of the keyed axes that brings those of array keys together.
    order: Shape,
    /// The shape once they are merged, and their axis in it.
    merged: Shape,
    axis: usize,
    picker: Picker,
}

impl Selection {
    pub fn new(g: &mut Builder, shape: &[usize], keys: &[Object]) -> Result<Self> {
        let keys = keys::parse(g, keys, shape.len())?;
        let (mut slices, mut keyed, mut arrays) = (Vec::new(), Shape::new(), Vec::new());
        for key in &keys {
            let axis = slices.len();
            let lens = &shape[axis..axis + key.axes()];
            match key {
                Key::Integer(index) => {
                    slices.push(position(*index, lens[0], axis).map(|at| at..at + 1)?.into())
                }
                Key::Slice(bounds) => slices.push(slice_of(*bounds, lens[0])?),
                _ => slices.extend(lens.iter().map(|&len| Slice::from(0..len))),
            }
            match key {
                Key::Integer(_) => {}
                Key::Slice(_) => keyed.push(slices[axis].len),
                Key::Ellipsis(_) => keyed.extend_from_slice(lens),
                Key::NewAxis => keyed.push(1),
                Key::Indices(_) | Key::Mask(_) => {
                    if let Key::Mask(mask) = key {
                        check_mask(mask, lens, axis)?;
                    }
                    arrays.push((key, axis, keyed.len()));
                    keyed.push(lens.iter().product());
                }
            }
        }
        if keyed.len() > MAX_RANK {
            bail!(OutOfBounds, "the result would have more than {} axes", MAX_RANK);
        }
        let Some(&(_, _, first)) = arrays.first() else { return Ok(Self { slices, keyed, picked: None }) };

        // The array keys' axis stays in place if they and the integers are neighbours, else it leads.
        let is_advanced = |key: &Key| matches!(key, Key::Integer(_) | Key::Indices(_) | Key::Mask(_));
        let separated = keys
            .iter()
            .skip_while(|key| !is_advanced(key))
            .skip_while(|key| is_advanced(key))
            .any(is_advanced);
        let axis = if separated { 0 } else { first };
        let picked_axes: Shape = arrays.iter().map(|&(_, _, at)| at).collect();
        let mut order: Shape = (0..keyed.len()).filter(|at| !picked_axes.contains(at)).collect();
        let mut merged: Shape = order.iter().map(|&at| keyed[at]).collect();
        merged.insert(axis, picked_axes.iter().map(|&at| keyed[at]).product());
        order.insert_from_slice(axis, &picked_axes);
        let picker = match arrays[..] {
            [(Key::Mask(mask), ..)] if mask.size() == merged[axis] => Picker::Mask(g.flatten(mask)?),
            _ => Picker::Indices(combine(g, arrays.iter().map(|&(key, axis, at)| (key, axis, keyed[at])))?),
        };
        Ok(Self { slices, keyed, picked: Some(Picked { order, merged, axis, picker }) })
    }

    /// `x[keys]`.
    pub fn read(&self, g: &mut Builder, x: &Value) -> Result<Value> {
        let x = self.keyed_view(g, x)?;
        let Some(picked) = &self.picked else { return Ok(x) };
        let x = picked.merge(g, &x)?;
        match &picked.picker {
            Picker::Indices(indices) => take_checked(g, &x, indices, picked.axis),
            Picker::Mask(flags) => {
                let mask = g.mask(flags)?;
                g.compress(&x, &mask, picked.axis)
            }
        }
    }

    /// What `x` is after `x[keys] = value`, where `value` has the dtype of `x`.
    pub fn write(&self, g: &mut Builder, x: &Value, value: &Value) -> Result<Value> {
        let part = match &self.picked {
            None => shapes::fit(g, value, &self.keyed)?,
            Some(picked) => {
                let old = self.keyed_view(g, x)?;
                let merged = picked.merge(g, &old)?;
                let merged = picked.write(g, &merged, value)?;
                let ordered =
                    g.reshape(&merged, &picked.order.iter().map(|&at| self.keyed[at]).collect::<Shape>())?;
                let mut back = picked.order.clone();
                picked.order.iter().enumerate().for_each(|(now, &at)| back[at] = now);
                g.permute(&ordered, &back)?
            }
        };
        let part = g.reshape(&part, &self.slices.iter().map(|slice| slice.len).collect::<Shape>())?;
        if part.size() == 0 { Ok(x.clone()) } else { g.update(x, &self.slices, &part) }
    }

    /// The positions along each axis, unless a key is an array.
    pub fn slices(&self) -> Option<&[Slice]> {
        self.picked.is_none().then_some(&self.slices)
    }

    /// `value` broadcast as for an assignment to these [`slices`](Self::slices), with an axis for each of them.
    pub fn fit(&self, g: &mut Builder, value: &Value) -> Result<Value> {
        let value = shapes::fit(g, value, &self.keyed)?;
        g.reshape(&value, &self.slices.iter().map(|slice| slice.len).collect::<Shape>())
    }

    fn keyed_view(&self, g: &mut Builder, x: &Value) -> Result<Value> {
        let sliced = self
            .slices
            .iter()
            .enumerate()
            .try_fold(x.clone(), |x, (axis, &slice)| g.slice(&x, axis, slice))?;
        g.reshape(&sliced, &self.keyed)
    }
}

/// What lies between the positions of a non-empty `slice`, with `axis` split into a row for each gap.
/// Before that come the lowest position and the number of gaps.
pub(crate) fn rows_between(
    g: &mut Builder,
    x: &Value,
    axis: usize,
    slice: Slice,
) -> Result<(usize, usize, Value)> {
    let (gaps, period) = (slice.len - 1, slice.step.unsigned_abs());
    let first = if slice.step < 0 { slice.start - gaps * period } else { slice.start };
    let span = g.slice(x, axis, first..first + gaps * period)?;
    let rows = g.reshape(&span, &replace_axis(x.shape(), axis, &[gaps, period]))?;
    Ok((first, gaps, g.slice(&rows, axis + 1, 1..period)?))
}

impl Picked {
    fn merge(&self, g: &mut Builder, keyed: &Value) -> Result<Value> {
        let ordered = g.permute(keyed, &self.order)?;
        g.reshape(&ordered, &self.merged)
    }

    fn write(&self, g: &mut Builder, x: &Value, value: &Value) -> Result<Value> {
        let indices = match &self.picker {
            Picker::Indices(indices) => indices.clone(),
            // A value that is the same for every pick needs neither a count nor a scatter.
            Picker::Mask(flags)
                if shapes::broadcasts_to(value.shape(), &replace_axis(x.shape(), self.axis, &[1])) =>
            {
                let flags = g.reshape(flags, &replace_axis(&vec![1; x.rank()], self.axis, flags.shape()))?;
                return choose(g, &flags, value, x);
            }
            Picker::Mask(flags) => flatnonzero(g, flags)?,
        };
        let value = shapes::fit(g, value, &replace_axis(x.shape(), self.axis, indices.shape()))?;
        let updates = g.reshape(&value, &replace_axis(x.shape(), self.axis, &[indices.size()]))?;
        let indices = g.flatten(&indices)?;
        g.scatter(x, &indices, &updates, self.axis)
    }
}

/// The positions, in C order, at which `x` is not zero.
pub(crate) fn flatnonzero(g: &mut Builder, x: &Value) -> Result<Value> {
    let mask = g.mask(x)?;
    let rows = g.nonzero(&mask, &[x.size()])?;
    g.flatten(&rows)
}

fn check_mask(mask: &Value, lens: &[usize], axis: usize) -> Result<()> {
    // NumPy lets an axis of length 0 stand for any.
    if mask.shape().iter().zip(lens).any(|(given, len)| given != len && *given != 0) {
        let (given, lens) = (Tuple(mask.shape()), Tuple(lens));
        bail!(OutOfBounds, "a mask of shape {given} does not match the shape {lens} from axis {axis}");
    }
    Ok(())
}

/// One index along the merged axes for the array keys, each given with its axis and its length.
fn combine<'k>(
    g: &mut Builder,
    keys: impl Iterator<Item = (&'k Key, usize, usize)> + Clone,
) -> Result<Value> {
    let mut arrays = Vec::new();
    for (key, ..) in keys.clone() {
        match key {
            Key::Mask(mask) => arrays.push(flatnonzero(g, mask)?),
            Key::Indices(indices) => arrays.push(indices.clone()),
            _ => {}
        }
    }
    let shape =
        shapes::common_shape(&arrays).map_err(|error| error!(OutOfBounds, "index arrays of {error}"))?;
    let mut combined: Option<Value> = None;
    for ((key, axis, len), mut indices) in keys.zip(arrays.iter().cloned()) {
        // As in NumPy, indices that broadcast to nothing are never looked at.
        if matches!(key, Key::Indices(_)) && (indices.rank() == 0 || !shape.contains(&0)) {
            check_indices(g, &indices, len, axis)?;
        }
        if arrays.len() > 1 {
            let positions = g.positions(&indices, len)?;
            indices = g.broadcast(&positions, &shape)?;
            if let Some(outer) = &combined {
                let outer = binary(g, Function::Multiply, outer, Scalar::Int(len as i128))?;
                indices = binary(g, Function::Add, &outer, &indices)?;
            }
        }
        combined = Some(indices);
    }
    combined.ok_or_else(|| error!(Internal, "no array keys to combine"))
}
