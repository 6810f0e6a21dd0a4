//! Calls the ops that NumPy may answer with views.
//!
//! No op's rule is repeated here. The op is run on a *stand-in*, which has an array's strides and no elements. If the
//! result lies in the stand-in's buffer, it is a view, and its strides are those to use.

use std::rc::Rc;

use arrayd_graph::{Origin, Value};
use arrayd_ops::Object;
use arrayd_tensor::{Buffer, Kind, Layout, Result, Tensor, error};
use smallvec::SmallVec;

use super::lowering::arrangement;
use super::objects::Arrangement;
use super::{Function, Results};
use crate::array::{Access, Array, Part};
use crate::runtime::Runtime;
use crate::value::{Call, Val};

/// An array that results may be views of, with its place among the arguments and its stand-in's buffer.
struct Source {
    at: usize,
    array: Rc<Array>,
    buffer: Buffer,
}

/// One call of an op that may give views.
struct Viewing<'v> {
    function: &'v Function,
    sources: &'v [Source],
    /// How results that are not views are laid out.
    copies: Arrangement,
}

impl Runtime<'_, '_> {
    pub(super) fn call_view(&mut self, function: &'static Function, mut call: Call) -> Result<Val> {
        call.values_mut().try_for_each(|value| self.finish(value))?;
        let first = &function.op.params[0];
        if call.args.is_empty() {
            let given =
                std::iter::once(&first.name).chain(&first.aliases).find_map(|name| call.take_keyword(name));
            call.args.extend(given);
        }
        let name = function.op.name;
        let is_copied = match call.keyword("copy") {
            Some(copy) => self.truth(copy)?,
            None => function.name == "array" || name == "astype",
        };
        let places = match name {
            _ if is_copied => 0..0,
            "einsum" => 1..if call.args.len() == 2 { 2 } else { 0 },
            _ => 0..if first.variadic { call.args.len() } else { 1 },
        };
        let stand_in = |at: usize| match call.args.get(at)? {
            Val::Array(x) if x.access != Access::Scalar => {
                let bytes = x.base.size() * x.dtype().size();
                let buffer =
                    Buffer::deferred(bytes, self.memory, |_| Err(error!(Internal, "a stand-in was read")));
                Some(Source { at, array: x.clone(), buffer })
            }
            _ => None,
        };
        let sources: SmallVec<[Source; 1]> = places.filter_map(stand_in).collect();
        if let ([Source { array, .. }], "real" | "imag", 1) = (&sources[..], name, call.values().count()) {
            return self.part(array, if name == "real" { Part::Real } else { Part::Imaginary });
        }

        let results = match name {
            "asarray" | "astype" if matches!(call.args.first(), Some(Val::Array(_))) => Results::Like,
            "reshape" | "ravel"
                if call.values().any(|value| matches!(value, Val::Str(order) if &*order.text == "F")) =>
            {
                Results::Irregular
            }
            "reshape" | "ravel" | "asarray" => Results::InCOrder,
            "einsum" => Results::Irregular,
            _ => Results::Usual,
        };
        let is_scalar = matches!(call.args.first(), Some(Val::Scalar(..)))
            || matches!(call.args.first(), Some(Val::Array(x)) if x.access == Access::Scalar);
        let is_array = function.gives_arrays && (name == "asarray" || !is_scalar);
        if sources.is_empty() {
            return self.lower(call, results, is_array, |this, objects| this.run_op(function, objects));
        }

        let viewing = Viewing {
            function,
            sources: &sources,
            copies: Arrangement { is_array, ..arrangement(&call, results) },
        };
        let is_in_memory = sources.iter().all(|source| source.array.base.buffer().is_some());
        if !is_in_memory
            || call.values().any(|value| matches!(value, Val::Array(x) if x.base.buffer().is_none()))
        {
            self.leave_pool();
        }
        let value = self.building(|this| {
            sources.iter().for_each(|source| call.args[source.at] = Val::None);
            let mut objects = this.objects(&call)?;
            for Source { at, array, buffer } in &sources {
                let tensor = Tensor::strided(array.dtype(), array.layout().clone(), buffer.clone())?;
                objects.args[*at] = this.g.source(tensor, Origin::Computed).into();
            }
            let trial = this.run_op(function, &objects)?;
            // A view of what is in memory needs no node until an op reads it.
            if let Object::Tensor(trial) = &trial
                && is_in_memory
                && !this.g.has_variables()
                && let Some((source, layout)) =
                    viewing.view(trial).filter(|(source, _)| viewing.is_certain(source))
            {
                return viewing.array(this, source, layout).map(Val::Array);
            }
            for Source { at, array, .. } in &sources {
                objects.args[*at] = array.node(this.g)?.into();
            }
            let result = this.run_op(function, &objects)?;
            viewing.value(this, &trial, &result)
        })?;
        if is_in_memory && self.is_direct() { self.hold_result(value) } else { Ok(value) }
    }

    /// `x.real` or `x.imag`.
    fn part(&mut self, x: &Rc<Array>, part: Part) -> Result<Val> {
        Ok(Val::Array(match (x.dtype().kind(), part) {
            (Kind::Complex, _) => {
                let view =
                    Array::of_part(&self.heap, x.base.clone(), x.layout().clone(), Some(part), x.access)?;
                if let Some(node) = x.own_node() {
                    let function = if part == Part::Real {
                        arrayd_graph::Function::Real
                    } else {
                        arrayd_graph::Function::Imag
                    };
                    view.remember(self.g.map(function, &[&node])?);
                }
                view
            }
            (_, Part::Real) => x.clone(),
            (_, Part::Imaginary) => {
                let zeros = self.g.full(arrayd_tensor::Scalar::Int(0), x.dtype(), &x.layout().shape)?;
                let zeros = self.new_array(&zeros, &Arrangement::default())?;
                Array::new(&self.heap, zeros.base.clone(), zeros.layout().clone(), Access::ReadOnly)?
            }
        }))
    }
}

impl Viewing<'_> {
    /// The array that `trial`, a result for the stand-ins, is a view of, and its layout.
    fn view<'t>(&self, trial: &'t Value) -> Option<(&Rc<Array>, &'t Layout)> {
        let tensor = trial.resident()?;
        let source = &self.sources.iter().find(|source| source.buffer.is(tensor.buffer()))?.array;
        let is_copy = match self.function.op.name {
            "ravel" => !tensor.layout().is_dense() || source.part.is_some(),
            "unstack" | "einsum" | "flip" => trial.rank() == 0,
            "diag" => source.rank() != 2,
            _ => false,
        };
        (!is_copy).then_some((source, tensor.layout()))
    }

    /// Whether NumPy would surely agree on whether the result is a view of `source`.
    fn is_certain(&self, source: &Array) -> bool {
        source.base.is_order_known || !matches!(self.function.op.name, "reshape" | "ravel")
    }

    fn array(&self, rt: &Runtime<'_, '_>, source: &Rc<Array>, layout: &Layout) -> Result<Rc<Array>> {
        if matches!(self.function.op.name, "asarray" | "astype" | "atleast_1d" | "atleast_2d")
            && *layout == *source.layout()
        {
            return Ok(source.clone());
        }
        let repeats = layout.axes().any(|(len, stride)| len > 1 && stride == 0);
        let is_read_only = self.function.results == Results::ReadOnlyViews || repeats;
        let access = if is_read_only { Access::ReadOnly } else { source.access };
        Array::of_part(&rt.heap, source.base.clone(), layout.clone(), source.part, access)
    }

    /// The value of `result`, given what the op gave for the stand-ins.
    fn value(&self, rt: &mut Runtime<'_, '_>, trial: &Object, result: &Object) -> Result<Val> {
        match (trial, result) {
            (Object::Tensor(trial), Object::Tensor(node)) => Ok(Val::Array(match self.view(trial) {
                Some((source, layout)) if self.is_certain(source) => {
                    let view = self.array(rt, source, layout)?;
                    view.remember(node.clone());
                    view
                }
                _ => {
                    let copy = rt.new_array(node, &self.copies)?;
                    for source in self
                        .sources
                        .iter()
                        .map(|source| &source.array)
                        .filter(|source| !self.is_certain(source))
                    {
                        source.base.possible_aliases.add(&copy.base);
                        copy.base.possible_aliases.add(&source.base);
                    }
                    copy
                }
            })),
            (Object::Tuple(trials), Object::Tuple(results)) => {
                let mut items = rt.heap.with_capacity(results.iter().len())?;
                trials
                    .iter()
                    .zip(results.iter())
                    .try_for_each(|(trial, result)| items.push(self.value(rt, &trial, &result)?))?;
                Ok(Val::tuple(items))
            }
            _ => rt.value(result, &self.copies),
        }
    }
}
