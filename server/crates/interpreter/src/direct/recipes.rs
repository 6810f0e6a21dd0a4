//! The scalar functions that an element-wise op comes to, for arguments of given dtypes.
//!
//! They are found once, by lowering the op for placeholders and reading its graph. So a loop follows the same rules of
//! promotion, and gives the same bits, as the graph does.

use std::rc::Rc;

use arrayd_cpu::direct::Element;
use arrayd_graph::{Builder, Handles, Host, Node, Options, Primitive, Value};
use arrayd_ops::{Object, Operator, operate};
use arrayd_schedule::{Instruction, Slot};
use arrayd_tensor::{Cancel, DType, Result, Scalar, Tensor, error};
use foldhash::HashMap;
use smallvec::SmallVec;

use crate::numpy::Function;
use crate::runtime::Runtime;

/// The most arguments of an op that has a recipe.
pub(super) const MAX_ARGS: usize = 3;

/// Recipes for the values of plain numbers are forgotten when there are this many.
const MOST_RECIPES: usize = 256;

/// The length of a placeholder.
const LEN: usize = 7;

/// What is applied to each element.
#[derive(Clone, Copy)]
pub(crate) enum Callee {
    Operator(Operator),
    Op(&'static Function),
    Cast(DType),
}

/// An argument, as far as a recipe depends on it.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) enum Argument {
    #[default]
    Absent,
    None,
    /// Elements, which are the recipe's next operand.
    Typed(DType),
    /// A plain number, which the op may treat specially, as it does the exponent 2.
    Bool(bool),
    Int(i64),
    Float(u64),
}

/// Instructions whose operands are the typed arguments and then the constants. Without any, the result is the argument.
pub(super) struct Recipe {
    pub program: Vec<Instruction>,
    pub constants: Vec<(DType, Element)>,
    pub dtype: DType,
}

/// The recipes that have been found, and the calls that have none.
#[derive(Default)]
pub(crate) struct Recipes(HashMap<(usize, [Argument; MAX_ARGS]), Option<Rc<Recipe>>>);

impl Callee {
    /// A number that no other callee has. No op lies at so low an address.
    fn id(self) -> usize {
        match self {
            Self::Operator(operator) => operator as usize,
            Self::Cast(dtype) => {
                128 + DType::ALL
                    .iter()
                    .copied()
                    .chain(DType::times())
                    .take_while(|&other| other != dtype)
                    .count()
            }
            Self::Op(function) => std::ptr::from_ref(function).addr(),
        }
    }

    /// Whether a plain number in this place among `count` arguments is simply converted to the dtype that they meet in.
    pub(super) fn converts(self, place: usize, count: usize) -> bool {
        match self {
            Self::Operator(Operator::Power) => place == 0,
            Self::Operator(_) | Self::Cast(_) => true,
            Self::Op(function) => {
                count == 1
                    || matches!(
                        function.op.name,
                        "add"
                            | "subtract"
                            | "multiply"
                            | "divide"
                            | "minimum"
                            | "maximum"
                            | "less"
                            | "greater"
                    )
            }
        }
    }
}

impl Runtime<'_, '_> {
    #[inline]
    pub(super) fn recipe(&mut self, callee: Callee, args: [Argument; MAX_ARGS]) -> Option<Rc<Recipe>> {
        if let Some(known) = self.recipes.0.get(&(callee.id(), args)) {
            return known.clone();
        }
        if self.recipes.0.len() == MOST_RECIPES {
            self.recipes.0.clear();
        }
        let recipe = self.find_recipe(callee, args).ok().flatten().map(Rc::new);
        self.recipes.0.insert((callee.id(), args), recipe.clone());
        recipe
    }

    #[cold]
    fn find_recipe(&mut self, callee: Callee, args: [Argument; MAX_ARGS]) -> Result<Option<Recipe>> {
        let (mut host, options) = (NoData, Options { reads_data: true, most_chunk_row_bytes: 0 });
        let g = &mut Builder::new(&mut host, self.memory, &Cancel::default(), options)?;
        let (mut objects, mut slots) = (SmallVec::<[Object; MAX_ARGS]>::new(), HashMap::default());
        for arg in args {
            objects.push(match arg {
                Argument::Absent => break,
                Argument::None => Object::None,
                Argument::Bool(value) => Scalar::Bool(value).into(),
                Argument::Int(value) => Scalar::Int(value.into()).into(),
                Argument::Float(bits) => Scalar::Float(f64::from_bits(bits)).into(),
                Argument::Typed(dtype) => {
                    let placeholder = g.iota(0, 1, LEN).and_then(|range| g.cast(&range, dtype))?;
                    // A view keeps a cast to a time's counts from folding into the range.
                    let placeholder = if dtype.is_time() { g.flip(&placeholder, 0)? } else { placeholder };
                    slots.insert(placeholder.id(), Slot::Operand(slots.len()));
                    placeholder.into()
                }
            });
        }
        let result = match (callee, &objects[..]) {
            (Callee::Operator(operator), _) => operate(g, operator, false, &objects)?,
            (Callee::Op(function), _) => {
                function
                    .op
                    .call_with(g, self.storage, (&objects, &[] as &[(&str, Object)]), |_, x| Ok(x.clone()))?
            }
            // Whether a time may change its kind depends on what asks for that, which the ops know.
            (Callee::Cast(dtype), [Object::Tensor(x)])
                if x.dtype().is_time() && x.dtype().kind() != dtype.kind() =>
            {
                return Ok(None);
            }
            (Callee::Cast(dtype), [Object::Tensor(x)]) => g.cast(x, dtype)?.into(),
            (Callee::Cast(_), _) => return Ok(None),
        };
        let Object::Tensor(result) = result else { return Ok(None) };
        let (operands, mut recipe) =
            (slots.len(), Recipe { program: Vec::new(), constants: Vec::new(), dtype: result.dtype() });
        let is_complete = match recipe.add(&result, operands, &mut slots) {
            Some(Slot::Result(_)) => true,
            Some(Slot::Operand(index)) => index == 0 && operands == 1,
            None => false,
        };
        Ok((is_complete && result.shape() == [LEN]).then_some(recipe))
    }
}

impl Recipe {
    /// Adds what computes `node`, unless that is more than scalar functions of the `operands` and of constants.
    fn add(&mut self, node: &Value, operands: usize, slots: &mut HashMap<usize, Slot>) -> Option<Slot> {
        if let Some(&slot) = slots.get(&node.id()) {
            return Some(slot);
        }
        let slot = match (node.primitive(), node.inputs(), node.resident()) {
            (_, _, Some(tensor)) if tensor.buffer().len() == node.dtype().size() => {
                let element =
                    tensor.buffer().iter().rev().fold(0, |element, &byte| element << 8 | Element::from(byte));
                self.constants.push((node.dtype(), element));
                Slot::Operand(operands + self.constants.len() - 1)
            }
            (Primitive::View(_), [single], _) if single.rank() == 0 => self.add(single, operands, slots)?,
            (&Primitive::Map(function), [.., last], _) => {
                let args = node
                    .inputs()
                    .iter()
                    .map(|input| self.add(input, operands, slots))
                    .collect::<Option<_>>()?;
                self.program.push(Instruction { function, dtype: last.dtype(), args });
                Slot::Result(self.program.len() - 1)
            }
            _ => return None,
        };
        slots.insert(node.id(), slot);
        Some(slot)
    }
}

/// The host of a graph of placeholders. An op that looks at their elements has no recipe.
struct NoData;

impl Host for NoData {
    fn evaluate(&mut self, value: &Value, _: &mut Handles) -> Result<Tensor> {
        self.evaluate_on_cpu(value)
    }

    fn evaluate_on_cpu(&mut self, _: &Value) -> Result<Tensor> {
        Err(error!(Internal, "a placeholder has no elements"))
    }

    fn forget(&mut self, _: &Value) {}

    fn begin_loop(&mut self) -> Result<bool> {
        Ok(false)
    }

    fn holds(&self, _: &Value) -> bool {
        false
    }

    fn admit(&mut self, _: &Node) -> Result<()> {
        Ok(())
    }

    fn room(&self) -> usize {
        0
    }

    fn grow(&mut self, _: usize) -> Result<()> {
        Ok(())
    }

    fn by_products(&mut self, _: &[Value], candidates: &[Value]) -> Result<Vec<bool>> {
        Ok(vec![false; candidates.len()])
    }
}
