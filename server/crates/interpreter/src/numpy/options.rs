//! NumPy's arguments that say where a result goes and how it is laid out: `out`, `where`, `dtype`, `order` and `copy`.

use arrayd_ops::{Object, is_same_kind};
use arrayd_tensor::{DType, Result, Tuple, bail};

use super::{Function, Results};
use crate::array::Access;
use crate::namespaces::op;
use crate::runtime::Runtime;
use crate::value::{Call, Val};

impl Runtime<'_, '_> {
    pub(super) fn call_with_options(&mut self, function: &'static Function, mut call: Call) -> Result<Val> {
        let is_ufunc = function.operands > 0;
        let mut option = |name: &str, applies: bool| {
            (applies && !function.takes(name))
                .then(|| call.take_keyword(name))
                .flatten()
                .filter(|value| !matches!(value, Val::None))
        };
        let (mut out, mask) = (option("out", true), option("where", is_ufunc));
        let (dtype, casting) = (option("dtype", is_ufunc), option("casting", is_ufunc));
        let order = option("order", function.op.family == "Creation");
        if is_ufunc && call.args.len() == function.operands + 1 && out.is_none() {
            out = call.args.pop().filter(|out| !matches!(out, Val::None));
        }
        if function.name == "nan_to_num"
            && let (Some(Val::Array(x)), Some(copy)) =
                (call.args.first().or(call.keyword("x")), call.args.get(1).or(call.keyword("copy")))
            && x.access != Access::Scalar
            && !self.truth(copy)?
        {
            out = Some(Val::Array(x.clone()));
        }
        let is_unsafe = match &casting {
            None => false,
            Some(Val::Str(rule)) if matches!(&*rule.text, "unsafe" | "same_kind") => &*rule.text == "unsafe",
            Some(other) => bail!(InvalidArgument, "casting must be \"same_kind\" or \"unsafe\", not {other}"),
        };
        if let Some(dtype) = dtype {
            let dtype = self.dtype_named(&dtype)?;
            call.args.iter_mut().try_for_each(|operand| self.cast_operand(operand, dtype, is_unsafe))?;
        }

        let is_plain = call.keywords.is_empty() && call.args.len() == function.operands;
        let mut result =
            if is_plain { self.call_op(function, call)? } else { self.call_plainly(function, call)? };
        if let Some(order) = order {
            result = self.in_order(result, &order)?;
        }
        let out = match out.as_ref().and_then(|out| out.with_items(<[Val]>::to_vec)) {
            Some(items) if items.len() == 1 => items.into_iter().next(),
            _ => out,
        };
        self.deliver(result, out, mask, is_unsafe)
    }

    /// Puts `result` in `out` wherever `mask` holds, and gives `out`. Without one, the other elements are zeros.
    fn deliver(
        &mut self,
        mut result: Val,
        mut out: Option<Val>,
        mut mask: Option<Val>,
        is_unsafe: bool,
    ) -> Result<Val> {
        out.iter_mut().chain(&mut mask).try_for_each(|value| self.finish(value))?;
        let Some((dtype, rank)) = form(&result).filter(|_| out.is_some() || mask.is_some()) else {
            return if out.is_none() {
                Ok(result)
            } else {
                Err(arrayd_tensor::error!(InvalidArgument, "unknown argument \"out\""))
            };
        };
        let x = match &out {
            Some(Val::Array(x)) if x.access != Access::Scalar => x,
            Some(other) => bail!(UnsupportedDtype, "out must be an array, not {other}"),
            None => {
                let zero = self.convert(dtype, Call::of([Val::Int(0)]))?;
                return self.call_op(op("where"), Call::of(mask.into_iter().chain([result, zero])));
            }
        };
        if !is_same_kind(dtype, x.dtype()) && !is_unsafe {
            bail!(UnsupportedDtype, "cannot keep a result of {dtype} in a tensor of {}", x.dtype());
        }
        if rank > x.rank() {
            bail!(
                InvalidArgument,
                "cannot keep a result of {rank} axes in a tensor of shape {}",
                Tuple(&x.layout().shape)
            );
        }
        if let Some(mask) = mask {
            if form(&mask).is_some_and(|(dtype, _)| dtype != DType::Bool) {
                bail!(UnsupportedDtype, "where must be of bool, not {mask}");
            }
            let converted = self.convert(x.dtype(), Call::of([result]))?;
            result = self.call_op(op("where"), Call::of([mask, converted, Val::Array(x.clone())]))?;
        }
        self.write(x, &[Val::Ellipsis], result)?;
        Ok(Val::Array(x.clone()))
    }

    pub fn dtype_named(&mut self, value: &Val) -> Result<DType> {
        match self.object(value)? {
            Object::DType(dtype) => Ok(dtype),
            Object::Str(name) => name.parse(),
            _ => bail!(UnsupportedDtype, "expected a dtype, not {value}"),
        }
    }

    fn cast_operand(&mut self, operand: &mut Val, dtype: DType, is_unsafe: bool) -> Result<()> {
        if !operand.is_numpy() && operand.number().is_none() {
            *operand = self.call_op(op("asarray"), Call::of([std::mem::take(operand)]))?;
        }
        let own = form(operand)
            .map(|(own, _)| own)
            .or(operand.number().map(|number| arrayd_ops::with_weak(dtype, number)));
        if let Some(own) = own.filter(|&own| !is_same_kind(own, dtype) && !is_unsafe) {
            bail!(UnsupportedDtype, "cannot cast an operand of {own} to {dtype}");
        }
        self.convert(dtype, Call::of([std::mem::take(operand)])).map(|converted| *operand = converted)
    }

    /// `value` laid out in `order`, as a copy unless it is so already.
    pub(super) fn in_order(&mut self, mut value: Val, order: &Val) -> Result<Val> {
        self.finish(&mut value)?;
        let is_fortran = match order {
            Val::Str(order) if &*order.text == "K" => return Ok(value),
            Val::Str(order) if matches!(&*order.text, "C" | "F") => &*order.text == "F",
            _ => bail!(InvalidArgument, "order must be \"C\", \"F\" or \"K\", not {order}"),
        };
        let turn = |this: &mut Self, x: Val| {
            if is_fortran { this.call_op(op("permute_dims"), Call::of([x])) } else { Ok(x) }
        };
        let turned = turn(self, value.clone())?;
        match &turned {
            Val::Array(x) if !x.base.is_order_known || !x.layout().is_dense() || x.part.is_some() => {
                self.copy_in_c_order(turned).and_then(|copy| turn(self, copy))
            }
            _ => Ok(value),
        }
    }

    pub(super) fn copy_in_c_order(&mut self, mut value: Val) -> Result<Val> {
        if self.is_direct()
            && let Some(copy) = self.copy_directly(&mut value)?
        {
            return Ok(copy);
        }
        let is_array = matches!(&value, Val::Array(x) if x.access != Access::Scalar);
        self.lower(Call::of([value]), Results::InCOrder, is_array, |this, objects| {
            this.run_op(op("copy"), objects)
        })
    }
}

/// The dtype and the rank of an array or of one of NumPy's scalars.
fn form(value: &Val) -> Option<(DType, usize)> {
    match value {
        Val::Array(x) => Some((x.dtype(), x.rank())),
        Val::Formula(formula) => Some((formula.dtype, formula.layout.shape.len())),
        Val::Scalar(dtype, _) => Some((*dtype, 0)),
        _ => None,
    }
}
