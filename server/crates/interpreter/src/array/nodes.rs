//! Reads and writes arrays as nodes of the graph.

use std::rc::Rc;

use arrayd_graph::{Axis, Builder, Function, Origin, Slice, Value, View};
use arrayd_tensor::{Layout, Result, Scalar, Shape, Tensor, error};

use super::{Array, Base, Part};

impl Base {
    fn node(&self, g: &mut Builder<'_>) -> Result<Value> {
        if let Some(node) = &*self.node.borrow() {
            return Ok(node.clone());
        }
        let buffer = self.buffer().ok_or_else(|| error!(Internal, "an array has no elements"))?.clone();
        let node = g.source(Tensor::dense(self.dtype, &self.shape, buffer)?, Origin::Computed);
        self.node.replace(Some(node.clone()));
        Ok(node)
    }

    /// Has its elements computed, so that it no longer holds on to the nodes behind them. They may stay on a GPU,
    /// unless they must be `fetched`.
    pub fn compute(&self, g: &mut Builder<'_>, is_fetched: bool) -> Result<()> {
        let Some(node) = self.lazy_node() else { return Ok(()) };
        // With no other handle on the node, its buffer can be written in place later.
        self.drop_nodes();
        let tensor = g.detach(&node).inspect_err(|_| drop(self.node.replace(Some(node.clone()))))?;
        self.node.replace(Some(g.source(tensor.clone(), Origin::Computed)));
        if is_fetched {
            tensor.buffer().fetch_for(g.memory())?;
            self.set_buffer(tensor.buffer().clone());
        }
        Ok(())
    }
}

impl Array {
    /// Its elements as they are now.
    pub fn node(&self, g: &mut Builder<'_>) -> Result<Value> {
        if let Some(node) = self.own_node() {
            return Ok(node);
        }
        let base = self.base.node(g)?;
        let elements = read(g, &base, &self.layout())?;
        match self.part {
            None => Ok(elements),
            Some(Part::Real) => g.map(Function::Real, &[&elements]),
            Some(Part::Imaginary) => g.map(Function::Imag, &[&elements]),
        }
    }

    pub fn own_node(&self) -> Option<Value> {
        self.node.borrow().clone()
    }

    /// Has it stand for `node`, which has its elements, until its base changes.
    pub fn remember(self: &Rc<Self>, node: Value) {
        if self.node.replace(Some(node)).is_none() {
            self.base.viewers.add(self);
        }
    }

    /// Makes it a variable of gradients: `anew`, or only if it is not one yet.
    pub fn make_variable(self: &Rc<Self>, g: &mut Builder<'_>, anew: bool) -> Result<()> {
        let node = self.node(g)?;
        if anew || !node.is_variable() {
            let variable = g.variable(&node);
            if self.is_whole() {
                self.base.set_node(g.reshape(&variable, &self.base.shape)?);
            }
            self.remember(variable);
        }
        Ok(())
    }

    /// Writes `elements`, which have its shape and dtype, through to its base.
    pub fn write_node(self: &Rc<Self>, g: &mut Builder<'_>, elements: Value) -> Result<()> {
        let layout = self.layout().clone();
        if layout.size() == 0 {
            return Ok(());
        }
        let base = self.base.node(g)?;
        let new = match self.part {
            None => elements.clone(),
            Some(part) => {
                let old = read(g, &base, &layout)?;
                let other =
                    g.map(if part == Part::Real { Function::Imag } else { Function::Real }, &[&old])?;
                g.map(
                    Function::Complex,
                    &if part == Part::Real { [&elements, &other] } else { [&other, &elements] },
                )?
            }
        };
        self.base.set_node(write(g, &base, &layout, &new)?);
        if layout.size() == base.size() && layout.shape != self.base.shape {
            self.remember(elements);
        }
        Ok(())
    }
}

/// The elements of `base` that `layout` shows.
fn read(g: &mut Builder<'_>, base: &Value, layout: &Layout) -> Result<Value> {
    if layout.size() == 0 {
        return g.full(Scalar::Int(0), base.dtype(), &layout.shape);
    }
    if layout.size() == base.size() && layout.is_dense() {
        return g.reshape(base, &layout.shape);
    }
    let (source, view) = with_view(g, base, layout)?;
    g.view(&source, view)
}

/// `base`, flattened if need be, and the view of that which has this `layout`.
fn with_view(g: &mut Builder<'_>, base: &Value, layout: &Layout) -> Result<(Value, View)> {
    match as_view(base.shape(), layout) {
        Some(view) => Ok((base.clone(), view)),
        None => {
            let view =
                as_view(&[base.size()], layout).ok_or_else(|| error!(Internal, "a view leaves its base"))?;
            Ok((g.flatten(base)?, view))
        }
    }
}

/// `layout` as moves along the axes of an array of this `shape`, unless some move crosses from one row to the next.
fn as_view(shape: &[usize], layout: &Layout) -> Option<View> {
    let units = Layout::dense(shape).strides;
    let start: Shape =
        units.iter().zip(shape).map(|(&unit, len)| layout.offset / unit as usize % len).collect();
    let (mut least, mut most) = (start.clone(), start.clone());
    let axes = layout.axes().map(|(len, stride)| {
        if len == 1 || stride == 0 {
            return Some(Axis::repeat(len));
        }
        let source = (0..shape.len()).find(|&axis| shape[axis] > 1 && stride % units[axis] == 0)?;
        let step = stride / units[source];
        let reach = (len - 1) * step.unsigned_abs();
        if step < 0 {
            least[source] = least[source].checked_sub(reach)?;
        } else {
            most[source] = Some(most[source] + reach).filter(|&end| end < shape[source])?;
        }
        Some(Axis::new(len, source, step))
    });
    Some(View { axes: axes.collect::<Option<_>>()?, start })
}

/// `base` with `new` in the places that `layout` shows, which are all distinct.
fn write(g: &mut Builder<'_>, base: &Value, layout: &Layout, new: &Value) -> Result<Value> {
    if layout.size() == base.size() && layout.is_dense() {
        return g.reshape(new, base.shape());
    }
    let merged = layout.coalesced();
    for layout in [layout, &merged] {
        let (source, view) = with_view(g, base, layout)?;
        let mut slices: Vec<Slice> = view.start.iter().map(|&start| (start..start + 1).into()).collect();
        let mut moving = view.axes.iter().filter(|axis| axis.len > 1);
        let is_box = moving.all(|&Axis { len, source, step }| {
            std::mem::replace(&mut slices[source], Slice { start: view.start[source], step, len }).len == 1
        });
        if is_box {
            let mut order: Shape = (0..view.axes.len()).collect();
            order.sort_by_key(|&axis| view.axes[axis].source);
            let new = g.reshape(new, &layout.shape).and_then(|new| g.permute(&new, &order))?;
            let new = g.reshape(&new, &slices.iter().map(|slice| slice.len).collect::<Shape>())?;
            return g.update(&source, &slices, &new).and_then(|written| g.reshape(&written, base.shape()));
        }
    }
    let places = g.iota(0, 1, base.size()).and_then(|all| read(g, &all, layout))?;
    let [flat, places, new] = [g.flatten(base)?, g.flatten(&places)?, g.flatten(new)?];
    g.scatter(&flat, &places, &new, 0).and_then(|written| g.reshape(&written, base.shape()))
}
