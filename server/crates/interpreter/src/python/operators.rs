//! Python's operators, which leave arrays to NumPy.

use std::cmp::Ordering;

use arrayd_ops::{Operator, weak};
use arrayd_request::MAX_ARG_DEPTH;
use arrayd_tensor::{DType, Kind, Result, Scalar, bail};

use crate::array::Access;
use crate::direct::on_numbers;
use crate::namespaces::op;
use crate::runtime::Runtime;
use crate::value::{Call, Val};

fn is_comparison(operator: Operator) -> bool {
    use Operator::*;
    matches!(operator, Equal | NotEqual | Less | LessEqual | Greater | GreaterEqual)
}

impl Runtime<'_, '_> {
    pub fn unary(&mut self, operator: Operator, operand: Val) -> Result<Val> {
        match (operand.number(), operator, &operand) {
            (Some(number), ..) => weak::unary(operator, number).map(Val::from),
            (_, Operator::Negative, &Val::Scalar(DType::Float64, element)) => {
                Ok(Val::Scalar(DType::Float64, element ^ 1 << 63))
            }
            _ => self.operate(operator, [operand]),
        }
    }

    pub fn binary(&mut self, operator: Operator, a: Val, b: Val) -> Result<Val> {
        if let (Some(a), Some(b)) = (a.number(), b.number()) {
            return self.bound_graph().and_then(|()| weak::binary(self.g, operator, a, b)).map(Val::from);
        }
        let is_sequence = |value: &Val| matches!(value, Val::List(_) | Val::Tuple(_) | Val::Str(_));
        let is_count = |value: &Val| match value {
            Val::Int(_) | Val::Bool(_) => true,
            Val::Scalar(dtype, _) => self.is_python && dtype.is_integer(),
            Val::Array(x) => self.is_python && x.access == Access::Scalar && x.dtype().is_integer(),
            _ => false,
        };
        let is_none = |value: &Val| {
            self.is_python
                && matches!(value, Val::None)
                && !matches!((&a, &b), (Val::Array(x), _) | (_, Val::Array(x)) if x.rank() > 0)
        };
        match operator {
            Operator::Multiply if is_sequence(&a) && is_count(&b) => self.repeat(&a, &b),
            Operator::Multiply if is_count(&a) && is_sequence(&b) => self.repeat(&b, &a),
            Operator::Equal | Operator::NotEqual if is_none(&a) || is_none(&b) => {
                Ok(Val::Bool(a.is(&b) == (operator == Operator::Equal)))
            }
            _ if a.is_numpy() || b.is_numpy() => self.operate(operator, [a, b]),
            _ if is_comparison(operator) => self.compare(operator, &a, &b, 0).map(Val::Bool),
            Operator::Add if let Some(joined) = self.join(&a, &b)? => Ok(joined),
            _ => bail!(UnsupportedDtype, "{operator} does not apply to {a} and {b}"),
        }
    }

    /// `a += b` and its kin.
    pub fn in_place(&mut self, operator: Operator, a: Val, b: Val) -> Result<Val> {
        match (&a, operator) {
            (Val::Formula(formula), _) => {
                return match self.update_formula(operator, &a, &b)? {
                    Some(updated) => Ok(updated),
                    None => self.compute(formula).and_then(|a| self.in_place(operator, a, b)),
                };
            }
            (Val::Array(x), _) if x.access != Access::Scalar => self.update(operator, x, b)?,
            // With an array on the right, NumPy's `+` comes first.
            (Val::List(list), Operator::Add) if !b.is_numpy() => self.extend(list, b)?,
            (Val::List(list), Operator::Multiply) if !b.is_numpy() => {
                let repeated =
                    self.binary(operator, a.clone(), b).and_then(|repeated| self.collect(repeated))?;
                let len = list.borrow().len();
                list.borrow_mut().splice(0..len, &repeated)?;
            }
            _ => return self.binary(operator, a, b),
        }
        Ok(a)
    }

    #[inline]
    pub fn truth(&mut self, value: &Val) -> Result<bool> {
        Ok(match value {
            Val::Bool(value) => *value,
            Val::Int(value) => *value != 0,
            Val::Scalar(dtype, element) if dtype.storage().kind() < Kind::Float => *element != 0,
            _ if let Some(number) = value.known_number() => number.parts() != (0.0, 0.0),
            Val::None => false,
            Val::Array(_) | Val::Formula(_) => {
                matches!(self.call_op(op("bool"), Call::of([value.clone()]))?, Val::Bool(true))
            }
            _ => self.length(value).is_none_or(|len| len > 0),
        })
    }

    /// The integer that `value` is.
    pub fn index(&mut self, value: &Val) -> Result<i128> {
        match (value.known_number(), value) {
            (Some(Scalar::Int(index)), _) => Ok(index),
            (Some(Scalar::Bool(flag)), _) => Ok(flag.into()),
            (_, Val::Array(x)) if x.rank() == 0 && x.dtype().is_integer() => {
                self.call_op(op("int"), Call::of([value.clone()])).and_then(|known| self.index(&known))
            }
            _ => bail!(UnsupportedDtype, "expected an integer, not {value}"),
        }
    }

    /// `value`, or the number that it is if it is a scalar which has yet to be computed. So are the items of a tuple.
    pub fn known(&mut self, value: Val) -> Result<Val> {
        let is_lazy = |value: &Val| matches!(value, Val::Array(x) if x.access == Access::Scalar);
        match &value {
            Val::Tuple(tuple) if tuple.items.iter().any(is_lazy) => {
                let items = tuple
                    .items
                    .iter()
                    .map(|item| if is_lazy(item) { self.known(item.clone()) } else { Ok(item.clone()) });
                let items = items.collect::<Result<Vec<_>>>()?;
                self.heap.items(items).map(Val::tuple)
            }
            Val::Array(x) if is_lazy(&value) && x.dtype().is_time() => {
                let counts =
                    self.call_op(op("astype"), Call::of([value.clone(), Val::DType(DType::Int64)]))?;
                self.index(&counts).map(|count| Val::Scalar(x.dtype(), (count as u64).into()))
            }
            _ if is_lazy(&value) => self.call_op(op("item"), Call::of([value])),
            _ => Ok(value),
        }
    }

    /// The truth of a comparison of two values that lie within `depth` lists or tuples.
    pub fn compare(&mut self, operator: Operator, a: &Val, b: &Val, depth: usize) -> Result<bool> {
        if let Some(holds) = on_numbers(operator, a, b) {
            return self.truth(&holds);
        }
        if depth > MAX_ARG_DEPTH {
            bail!(TooLarge, "lists and tuples nest past the limit of {MAX_ARG_DEPTH}");
        }
        let is_equality = matches!(operator, Operator::Equal | Operator::NotEqual);
        let is_numeric = |value: &Val| value.is_numpy() || value.number().is_some();
        let order = match (a, b) {
            _ if is_numeric(a) && is_numeric(b) => {
                return self.binary(operator, a.clone(), b.clone()).and_then(|holds| self.truth(&holds));
            }
            (Val::Str(a), Val::Str(b)) => self.work(a.text.len() / 16).map(|()| a.text.cmp(&b.text))?,
            (Val::List(_), Val::List(_)) | (Val::Tuple(_), Val::Tuple(_)) => {
                let (a, b) = (self.collect(a.clone())?, self.collect(b.clone())?);
                for (a, b) in a.iter().zip(b.iter()) {
                    if !self.is_same(a, b, depth + 1)? {
                        return if is_equality {
                            Ok(operator == Operator::NotEqual)
                        } else {
                            self.compare(operator, a, b, depth + 1)
                        };
                    }
                }
                a.len().cmp(&b.len())
            }
            _ if is_equality => {
                return self.are_equal(a, b, depth).map(|equal| equal == (operator == Operator::Equal));
            }
            _ => bail!(UnsupportedDtype, "{operator} does not apply to {a} and {b}"),
        };
        Ok(matches!(
            (operator, order),
            (Operator::Less | Operator::LessEqual | Operator::NotEqual, Ordering::Less)
                | (Operator::Greater | Operator::GreaterEqual | Operator::NotEqual, Ordering::Greater)
                | (Operator::Equal | Operator::LessEqual | Operator::GreaterEqual, Ordering::Equal)
        ))
    }

    /// How containers compare their items: by identity, and then by value.
    pub fn is_same(&mut self, a: &Val, b: &Val, depth: usize) -> Result<bool> {
        self.work(16)?;
        Ok(a.is(b) || self.compare(Operator::Equal, a, b, depth)?)
    }

    /// `==` of two values that have no order.
    fn are_equal(&mut self, a: &Val, b: &Val, depth: usize) -> Result<bool> {
        Ok(match (a, b) {
            (Val::DType(dtype), other) | (other, Val::DType(dtype)) => self.dtype_named(other) == Ok(*dtype),
            (Val::Slice(a), Val::Slice(b)) => a == b,
            (Val::Range(a), Val::Range(b)) => {
                a.len == b.len && (0..a.len.min(2)).all(|at| a.at(at) == b.at(at))
            }
            (Val::Dict(a), Val::Dict(b)) => {
                let (a, b) = (a.borrow(), b.borrow());
                for (key, ours) in a.keys.iter().zip(a.values.borrow().iter()) {
                    if !b.get(key)?.map_or(Ok(false), |theirs| self.is_same(ours, &theirs, depth + 1))? {
                        return Ok(false);
                    }
                }
                a.keys.len() == b.keys.len()
            }
            _ => a.is(b),
        })
    }
}
