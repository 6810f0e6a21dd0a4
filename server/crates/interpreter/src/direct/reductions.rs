//! Sums, means and extremes of small arrays.

use std::ops::Range;

use arrayd_cpu::direct::{Element, MOST_TERMS};
use arrayd_graph::Reducer;
use arrayd_ops::Operator;
use arrayd_tensor::{DType, Kind, Layout, Result, Shape};
use bytemuck::bytes_of_mut;

use super::formula::{Formula, Source};
use crate::array::order;
use crate::numpy::Function;
use crate::runtime::Runtime;
use crate::value::{Call, Val};

/// A reduction of more elements than this is worth a plan, which fuses it and shares it among threads.
const MOST_ELEMENTS: usize = 1 << 16;

/// The axes that `axis` names in an array of this `rank`, if they are valid, and neighbours in rising order.
fn neighbours(axis: Option<&Val>, rank: usize) -> Option<Range<usize>> {
    let one = |axis: &Val| match *axis {
        Val::Int(axis) => usize::try_from(if axis < 0 { axis + rank as i128 } else { axis })
            .ok()
            .filter(|&axis| axis < rank),
        _ => None,
    };
    match axis {
        None | Some(Val::None) => Some(0..rank),
        Some(Val::Tuple(axes)) => {
            let first = one(axes.items.first()?)?;
            axes.items
                .iter()
                .zip(first..)
                .all(|(axis, next)| one(axis) == Some(next))
                .then_some(first..first + axes.items.len())
        }
        Some(axis) => one(axis).map(|axis| axis..axis + 1),
    }
}

impl Runtime<'_, '_> {
    /// The result of `call`, if `function` is such a reduction and has no options but `axis` and `keepdims`.
    pub fn reduce_directly(&mut self, function: &Function, call: &Call) -> Result<Option<Val>> {
        let reducer = match function.op.name {
            "sum" | "mean" => Reducer::Sum,
            "max" => Reducer::Max,
            "min" => Reducer::Min,
            _ => return Ok(None),
        };
        let (axis, keepdims) = (call.args.get(1).or(call.keyword("axis")), call.keyword("keepdims"));
        let is_plain = !call.args.is_empty()
            && call.values().count() == 1 + axis.iter().chain(&keepdims).count()
            && matches!(keepdims, None | Some(Val::Bool(_)));
        let source;
        let formula = match call.args.first().filter(|_| is_plain) {
            Some(Val::Formula(formula)) => &**formula,
            Some(value @ Val::Array(x)) if x.base.is_order_known && order::is_c_like(&x.layout()) => {
                source = Source::of(value).map(Formula::of);
                let Some(formula) = &source else { return Ok(None) };
                formula
            }
            _ => return Ok(None),
        };
        let (dtype, layout, is_mean) = (formula.dtype, &formula.layout, function.op.name == "mean");
        let is_kept = match dtype {
            DType::Float32 | DType::Float64 => true,
            DType::Int64 => !is_mean,
            _ => dtype.is_integer() && reducer != Reducer::Sum,
        };
        let is_small = !layout.shape.is_empty() && (1..=MOST_ELEMENTS).contains(&layout.size());
        let Some(axes) = neighbours(axis, layout.shape.len())
            .filter(|_| is_kept && is_small && layout.is_dense() && formula.is_order_known)
        else {
            return Ok(None);
        };

        let (before, reduced, after) =
            (&layout.shape[..axes.start], &layout.shape[axes.clone()], &layout.shape[axes.end..]);
        let lens = [before, reduced, after].map(|lens| lens.iter().product::<usize>());
        if lens[1] > MOST_TERMS {
            return Ok(None);
        }
        let ones = reduced.iter().map(|_| &1).filter(|_| matches!(keepdims, Some(Val::Bool(true))));
        let shape: Shape = before.iter().chain(ones).chain(after).copied().collect();
        let terms = self.elements(formula, layout)?;
        let total = if shape.is_empty() {
            let mut element: Element = 0;
            self.direct()?.reduce(
                reducer,
                dtype,
                &terms,
                lens,
                &mut bytes_of_mut(&mut element)[..dtype.size()],
            )?;
            Val::Scalar(dtype, element)
        } else {
            let mut out = self.memory.alloc(lens[0] * lens[2] * dtype.size())?;
            self.direct()?.reduce(reducer, dtype, &terms, lens, &mut out)?;
            self.array_of(dtype, Layout::dense(&shape), out.freeze(), true)?
        };
        if reducer != Reducer::Sum || dtype.kind() != Kind::Float {
            return Ok(Some(total));
        }
        // NumPy starts from 0.0, which turns a sum of negative zeros positive.
        let sum = self.binary(Operator::Add, total, Val::Int(0))?;
        if is_mean { self.binary(Operator::Divide, sum, Val::int(lens[1])).map(Some) } else { Ok(Some(sum)) }
    }
}
