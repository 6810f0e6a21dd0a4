//! Converts between a program's values and the objects that ops take and give.

use std::rc::Rc;
use std::sync::Arc;

use arrayd_graph::{Origin, Value};
use arrayd_ops::{Object, Sequence};
use arrayd_request::MAX_ARG_DEPTH;
use arrayd_tensor::{DType, Layout, Result, Scalar, Shape, Tensor, bail};
use foldhash::HashMap;

use crate::array::{Access, Array, Base, order};
use crate::runtime::Runtime;
use crate::value::{OPEN, Tuple, Val};

/// How the new arrays among an op's results are laid out.
#[derive(Clone, Default)]
pub(super) struct Arrangement {
    /// The order of their axes from the outermost on, unless it is C's.
    pub order: Option<Shape>,
    pub is_order_unknown: bool,
    /// Whether one without axes is an array, and not a scalar.
    pub is_array: bool,
}

impl Runtime<'_, '_> {
    /// What `value` is now, as an argument.
    pub fn object(&mut self, value: &Val) -> Result<Object> {
        self.nested_object(value, 0, &mut HashMap::default())
    }

    /// `converted` has the containers that have been met, by their addresses: after n times `x = [x, x]` there are only n.
    fn nested_object(
        &mut self,
        value: &Val,
        depth: usize,
        converted: &mut HashMap<usize, Object>,
    ) -> Result<Object> {
        let address = match value {
            Val::Tuple(tuple) => Rc::as_ptr(tuple).addr(),
            Val::List(list) => Rc::as_ptr(list).addr(),
            _ => return self.plain_object(value),
        };
        if depth == MAX_ARG_DEPTH {
            bail!(TooLarge, "lists and tuples nest past the limit of {MAX_ARG_DEPTH}");
        }
        if let Some(object) = converted.get(&address) {
            return Ok(object.clone());
        }
        let objects = value.with_items(|items| {
            self.work(items.len())?;
            let _weight = self.heap.weigh(items.len() * size_of::<Object>())?;
            let objects = items
                .iter()
                .map(|item| self.nested_object(item, depth + 1, converted))
                .collect::<Result<_>>()?;
            Sequence::new(self.g, objects)
        });
        let object = match (value, objects.transpose()?) {
            (Val::Tuple(tuple), Some(items)) => Object::Tuple(items.with_fields(tuple.fields)),
            (_, items) => items.map_or(Object::None, Object::List),
        };
        converted.extend((depth > 0).then(|| (address, object.clone())));
        Ok(object)
    }

    fn plain_object(&mut self, value: &Val) -> Result<Object> {
        Ok(match value {
            _ if let Some(number) = value.number() => Object::Number(number),
            Val::None => Object::None,
            Val::Ellipsis => Object::Ellipsis,
            Val::Str(text) => Object::Str(text.text.clone()),
            Val::DType(dtype) => Object::DType(*dtype),
            Val::Builtin(builtin) if let Some(dtype) = builtin.dtype() => Object::DType(dtype),
            Val::Array(x) => x.node(self.g)?.into(),
            Val::Formula(formula) => self.formula_node(formula)?.into(),
            Val::Scalar(dtype, element) => {
                let buffer = self.memory.copy(&element.to_le_bytes()[..dtype.size()])?.freeze();
                self.g.source(Tensor::dense(*dtype, &[], buffer)?, Origin::Computed).into()
            }
            Val::Range(range) if range.len == 0 => Object::List(Sequence::new(self.g, Vec::new())?),
            Val::Range(range) => self.g.iota(range.start, range.step, range.len)?.into(),
            Val::Slice(bounds) => {
                let bound =
                    |bound: i64| if bound == OPEN { Object::None } else { Scalar::Int(bound.into()).into() };
                Object::Slice(Arc::new(bounds.map(bound)))
            }
            Val::OtherSlice(bounds) => {
                let mut bound = |at: usize| match &bounds.items[at] {
                    bound if matches!(bound, Val::None | Val::Array(_)) || bound.known_number().is_some() => {
                        self.plain_object(bound)
                    }
                    other => bail!(UnsupportedDtype, "a slice takes integers or None, not {other}"),
                };
                Object::Slice(Arc::new([bound(0)?, bound(1)?, bound(2)?]))
            }
            other => bail!(UnsupportedDtype, "expected a tensor or a number, not {other}"),
        })
    }

    /// The value of one of the request's inputs. One without axes is an array, unless it `may_be_scalar`.
    pub fn input(&mut self, object: Object, may_be_scalar: bool) -> Result<Val> {
        self.value(&object, &Arrangement { is_array: !may_be_scalar, ..Arrangement::default() })
    }

    /// The value of an op's result, whose tensors are new arrays.
    pub(super) fn value(&mut self, object: &Object, arrangement: &Arrangement) -> Result<Val> {
        Ok(match object {
            Object::None => Val::None,
            Object::Ellipsis => Val::Ellipsis,
            Object::Number(number) => (*number).into(),
            Object::Str(text) => Val::text(&self.heap, text.clone())?,
            Object::DType(dtype) => Val::DType(*dtype),
            Object::Tensor(node) => Val::Array(self.new_array(node, arrangement)?),
            Object::Slice(bounds) => {
                let bounds =
                    bounds.iter().map(|bound| self.value(bound, arrangement)).collect::<Result<Vec<_>>>()?;
                self.slice(&bounds)?
            }
            Object::Tuple(objects) | Object::List(objects) => {
                let mut items = self.heap.with_capacity(objects.iter().len())?;
                objects.iter().try_for_each(|object| items.push(self.value(&object, arrangement)?))?;
                match object {
                    Object::Tuple(_) => Val::Tuple(Rc::new(Tuple { items, fields: objects.fields() })),
                    _ => Val::List(self.heap.list(items)),
                }
            }
        })
    }

    pub(super) fn new_array(&mut self, node: &Value, arrangement: &Arrangement) -> Result<Rc<Array>> {
        let order = arrangement.order.as_ref().filter(|order| order.len() == node.rank() && node.size() > 0);
        let (elements, layout) = match order {
            Some(order) => (self.g.permute(node, order)?, order::dense_in(node.shape(), order)),
            None => (node.clone(), Layout::dense(node.shape())),
        };
        let is_flat = node.shape().iter().filter(|&&len| len > 1).count() < 2;
        let base = Base::of_node(&self.heap, elements, is_flat || !arrangement.is_order_unknown)?;
        self.note_lazy(&base);
        let access =
            if node.rank() == 0 && !arrangement.is_array { Access::Scalar } else { Access::Writable };
        let array = Array::new(&self.heap, base, layout, access)?;
        if order.is_some() {
            array.remember(node.clone());
        }
        Ok(array)
    }

    /// `value` with its arrays, or its plain float, made variables of gradients: `anew`, or if they are not yet.
    pub fn differentiable(&mut self, value: Val, anew: bool) -> Result<Val> {
        let mut mark = |value: &Val, anew: bool| {
            let value = match *value {
                Val::Float(number) => {
                    let node = self.g.scalar(Scalar::Float(number), DType::Float64)?;
                    self.value(&node.into(), &Arrangement::default())?
                }
                Val::Scalar(..) => {
                    self.object(value).and_then(|object| self.value(&object, &Arrangement::default()))?
                }
                _ => value.clone(),
            };
            if let Val::Array(x) = &value {
                x.make_variable(self.g, anew)?;
            }
            Ok(value)
        };
        let marked = |items: &[Val]| items.iter().map(|item| mark(item, false)).collect::<Result<Vec<_>>>();
        match (value.with_items(marked).transpose()?, &value) {
            (Some(items), Val::List(list)) => list.borrow_mut().as_mut_slice().clone_from_slice(&items),
            (Some(items), Val::Tuple(tuple)) => {
                return Ok(Val::Tuple(Rc::new(Tuple {
                    items: self.heap.items(items)?,
                    fields: tuple.fields,
                })));
            }
            _ => return mark(&value, anew),
        }
        Ok(value)
    }
}
