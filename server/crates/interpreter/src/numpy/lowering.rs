//! Calls ops: at once where a loop allows that, and otherwise through the graph.

use std::rc::Rc;

use arrayd_ops::{Object, Operator, operate};
use arrayd_request::ATTRIBUTE_KEYWORDS;
use arrayd_tensor::{DType, Layout, Result, bail};
use smallvec::SmallVec;

use super::objects::Arrangement;
use super::{Function, Results};
use crate::array::{Access, Array, order};
use crate::code::Name;
use crate::direct::Callee;
use crate::namespaces::op;
use crate::runtime::Runtime;
use crate::value::{Call, Val};

/// A formula of fewer elements than this is computed before an op takes it. A larger one joins the op's graph, and so fuses.
const LEAST_FUSED: usize = 4096;

/// The arguments of a call, as objects.
#[derive(Clone)]
pub(super) struct Objects {
    pub args: SmallVec<[Object; 4]>,
    keywords: Vec<(Name, Object)>,
}

impl Runtime<'_, '_> {
    pub fn call_op(&mut self, function: &'static Function, mut call: Call) -> Result<Val> {
        if self.is_direct()
            && let Some(result) = self.reduce_directly(function, &call)?
        {
            return Ok(result);
        }
        if !call.keywords.is_empty()
            || (function.operands > 0 && call.args.len() > function.operands)
            || function.name == "nan_to_num"
        {
            return self.call_with_options(function, call);
        }
        if self.is_direct()
            && let Some(result) = self.call_directly(function, &mut call.args)?
        {
            return Ok(result);
        }
        self.call_plainly(function, call)
    }

    /// Calls an op with only the arguments that it takes itself.
    pub(super) fn call_plainly(&mut self, function: &'static Function, mut call: Call) -> Result<Val> {
        if function.name == "block_reduce" {
            // Its `func` is the name of an op.
            for value in call.values_mut() {
                if let Val::Builtin(builtin) = *value {
                    *value = Val::text(&self.heap, builtin.name())?;
                }
            }
        }
        for (name, value) in &mut call.keywords {
            if matches!(value, Val::Dict(_)) && ATTRIBUTE_KEYWORDS.contains(&&**name) {
                *value = self.json(value).map_err(|error| error.about(&**name))?;
            }
        }
        match function.results {
            Results::Views => self.call_view(function, call),
            Results::ReadOnlyViews => match self.call_view(function, call)? {
                // What is empty, or is made of a number or a list, is no view here. The `diag` of a vector is new in NumPy too.
                Val::Array(x)
                    if x.access == Access::Writable && (function.op.name != "diag" || x.rank() == 1) =>
                {
                    Array::new(&self.heap, x.base.clone(), x.layout().clone(), Access::ReadOnly)
                        .map(Val::Array)
                }
                other => Ok(other),
            },
            results => self
                .lower(call, results, function.gives_arrays, |this, objects| this.run_op(function, objects)),
        }
    }

    pub(super) fn run_op(&mut self, function: &Function, objects: &Objects) -> Result<Object> {
        function.op.call_with(self.g, self.storage, (&objects.args, &objects.keywords), |_, object| {
            Ok(object.clone())
        })
    }

    pub(super) fn objects(&mut self, call: &Call) -> Result<Objects> {
        let args = call.args.iter().map(|value| self.object(value)).collect::<Result<_>>()?;
        let keywords = call
            .keywords
            .iter()
            .map(|(name, value)| Ok((name.clone(), self.object(value)?)))
            .collect::<Result<_>>()?;
        Ok(Objects { args, keywords })
    }

    /// Runs `build`, which adds to the graph. What that charges for its lists is given back, since a loop may repeat it.
    pub(super) fn building<T>(&mut self, build: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.bound_graph()?;
        let before = self.g.accounted();
        let built = build(self);
        self.g.take_back(before);
        built
    }

    /// The value that `build` makes of the arguments of `call`. In a loop, it is computed now if they are in memory.
    pub(super) fn lower(
        &mut self,
        mut call: Call,
        results: Results,
        is_array: bool,
        build: impl FnOnce(&mut Self, &Objects) -> Result<Object>,
    ) -> Result<Val> {
        let is_held = results != Results::Stored && self.hold_all(call.values())?;
        for value in call
            .values_mut()
            .filter(|value| !matches!(value, Val::Formula(formula) if formula.layout.size() >= LEAST_FUSED))
        {
            self.finish(value)?;
        }
        if !is_held {
            self.leave_pool();
        }
        let arrangement = Arrangement { is_array, ..arrangement(&call, results) };
        let value = self.building(|this| {
            let result = this.objects(&call).and_then(|objects| build(this, &objects))?;
            this.value(&result, &arrangement)
        })?;
        drop(call);
        if is_held { self.hold_result(value) } else { Ok(value) }
    }

    /// Computes the arrays in `value` that fit. They would otherwise hold on to the buffers that they are made from, and the
    /// next write to one of those would copy it.
    pub(super) fn hold_result(&mut self, value: Val) -> Result<Val> {
        match value {
            Val::Array(x) if self.fits(&x.base) => {
                x.base.compute(self.g, true)?;
                let element = (x.access == Access::Scalar).then(|| x.element(0)).flatten();
                Ok(element.map_or_else(|| Val::Array(x.clone()), |element| Val::Scalar(x.dtype(), element)))
            }
            Val::Tuple(mut tuple) => {
                for item in Rc::get_mut(&mut tuple).into_iter().flat_map(|tuple| tuple.items.as_mut_slice()) {
                    *item = self.hold_result(std::mem::take(item))?;
                }
                Ok(Val::Tuple(tuple))
            }
            other => Ok(other),
        }
    }

    /// An operator with NumPy's rules, for which at least one of `operands` is NumPy's or a list.
    pub fn operate<const N: usize>(&mut self, operator: Operator, mut operands: [Val; N]) -> Result<Val> {
        if self.is_direct() {
            let result = match operator {
                Operator::MatMul => self.product(&mut operands)?,
                Operator::Min | Operator::Max => None,
                _ => self.elementwise(Callee::Operator(operator), &mut operands)?,
            };
            if let Some(result) = result {
                return Ok(result);
            }
        }
        let results = if matches!(operator, Operator::MatMul | Operator::Min | Operator::Max) {
            Results::Usual
        } else {
            Results::Elementwise
        };
        let is_matrix = |x: &Val| matches!(x, Val::Array(x) if x.rank() <= 2);
        let results = if operator == Operator::MatMul && operands.iter().all(is_matrix) {
            Results::InCOrder
        } else {
            results
        };
        self.lower(Call::of(operands), results, false, |this, objects| {
            this.g.account(0)?;
            operate(this.g, operator, false, &objects.args)
        })
    }

    /// `x += operand` and its kin.
    pub fn update(&mut self, operator: Operator, x: &Rc<Array>, operand: Val) -> Result<()> {
        x.begin_write()?;
        let mut operands = [Val::Array(x.clone()), operand];
        if self.is_direct()
            && operator != Operator::MatMul
            && self.update_directly(operator, x, &mut operands)?
        {
            return Ok(());
        }
        self.write_lowered(x, Call::of(operands), |this, objects| {
            this.g.account(0)?;
            operate(this.g, operator, true, &objects.args)
        })
    }

    /// Writes to all of `x` what `build` makes of the arguments of `call`.
    pub(super) fn write_lowered(
        &mut self,
        x: &Rc<Array>,
        call: Call,
        build: impl FnOnce(&mut Self, &Objects) -> Result<Object>,
    ) -> Result<()> {
        let is_held = self.hold_all(call.values())?;
        self.leave_pool();
        self.building(|this| match this.objects(&call).and_then(|objects| build(this, &objects))? {
            Object::Tensor(elements) => x.write_node(this.g, elements),
            other => bail!(Internal, "a write gave {other}"),
        })?;
        drop(call);
        self.note_lazy(&x.base);
        if is_held && self.fits(&x.base) { self.hold(&x.base) } else { Ok(()) }
    }

    /// `float32(value)` and its kin, which give a scalar for a number.
    pub fn convert(&mut self, dtype: DType, mut call: Call) -> Result<Val> {
        if call.args.len() != 1 || !call.keywords.is_empty() {
            bail!(InvalidArgument, "{dtype} takes one argument, the value to convert");
        }
        if self.is_direct()
            && let Some(converted) = self.cast(&mut call.args[0], dtype)?
        {
            return Ok(converted);
        }
        call.args.push(Val::DType(dtype));
        self.lower(call, Results::Like, false, |this, objects| this.run_op(op("asarray"), objects))
    }
}

/// How NumPy would lay out the results of `call`.
pub(super) fn arrangement(call: &Call, results: Results) -> Arrangement {
    let mut layouts = SmallVec::<[Layout; 3]>::new();
    let (mut rank, mut is_known, mut is_c_like) = (0, true, true);
    let mut note = |value: &Val| {
        let (layout, is_order_known) = match value {
            Val::Array(x) => (&*x.layout(), x.base.is_order_known),
            Val::Formula(formula) => (&formula.layout, formula.is_order_known),
            _ => return,
        };
        rank = rank.max(layout.shape.len());
        is_c_like &= order::is_c_like(layout);
        // NumPy puts the axes that repeat last in a copy, but not in the result of a ufunc.
        is_known &= is_order_known
            && (results != Results::Like || layout.axes().all(|(len, stride)| len == 1 || stride != 0));
        layouts.extend((layout.shape.len() > 1 && layouts.len() < 4).then(|| layout.clone()));
    };
    for value in call.values().take(if results == Results::Like { 1 } else { usize::MAX }) {
        note(value);
        value.with_items(|items| items.iter().for_each(&mut note));
    }
    let has_lists = call.values().any(|value| matches!(value, Val::List(_) | Val::Tuple(_)));
    let (order, is_known) = match results {
        Results::Elementwise | Results::Like if !is_c_like => {
            (Some(order::kept(layouts.iter(), rank)), is_known && !has_lists)
        }
        Results::InCOrder | Results::Stored => (None, true),
        Results::Irregular => (None, false),
        _ => (None, is_known && is_c_like),
    };
    Arrangement { order, is_order_unknown: !is_known, is_array: false }
}
