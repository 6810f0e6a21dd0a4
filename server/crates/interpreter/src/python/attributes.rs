//! Attributes and methods of all values.

use std::rc::Rc;

use arrayd_request::did_you_mean;
use arrayd_tensor::{Kind, Result, bail};

use crate::namespaces::{Builtin, Space};
use crate::runtime::Runtime;
use crate::value::{Method, OPEN, Val};

impl Runtime<'_, '_> {
    pub fn attribute(&mut self, owner: Val, name: &str) -> Result<Val> {
        if let Val::Builtin(Builtin::Module(space)) = owner {
            return space.get(name).ok_or_else(|| space.lacks(name));
        }
        if let Some(value) = self.plain_attribute(&owner, name)? {
            return Ok(value);
        }
        let own = match &owner {
            Val::List(_) => Space::List,
            Val::Tuple(_) if matches!(name, "index" | "count") => Space::List,
            Val::Dict(_) => Space::Dict,
            Val::Str(_) => Space::Str,
            Val::Builtin(Builtin::Op(function)) if function.operands > 0 => Space::Ufunc,
            _ => Space::Array,
        };
        // Any op is a method of whatever NumPy takes for an array: `x.f(…)` is `f(x, …)`.
        let is_like_array =
            owner.is_numpy() || owner.number().is_some() || matches!(owner, Val::List(_) | Val::Tuple(_));
        let spaces = [own, Space::Array, Space::NumPy];
        let spaces = if is_like_array { &spaces[..] } else { &spaces[..usize::from(own != Space::Array)] };
        if let Some(function) = spaces.iter().find_map(|space| space.function(name)) {
            return Ok(Val::Method(Rc::new(Method {
                function,
                owner,
                _weight: self.heap.weigh(2 * size_of::<Method>())?,
            })));
        }
        let fields = if let Val::Tuple(tuple) = &owner { tuple.fields } else { &[] };
        let known = Self::array_attribute_names()
            .filter(|_| is_like_array)
            .chain(spaces.iter().flat_map(|space| space.names()));
        let hint = did_you_mean(name, fields.iter().copied().chain(known.filter(|_| fields.is_empty())));
        bail!(InvalidArgument, "{owner} has no attribute {name:?} (a method must be called){hint}")
    }

    /// An attribute that is not a method.
    fn plain_attribute(&mut self, owner: &Val, name: &str) -> Result<Option<Val>> {
        let bound = ["start", "stop", "step"].iter().position(|known| *known == name);
        Ok(Some(match (owner, name) {
            (Val::Tuple(tuple), _) if let Some(at) = tuple.fields.iter().position(|field| *field == name) => {
                tuple.items[at].clone()
            }
            (Val::Slice(bounds), _) if let Some(at) = bound => {
                if bounds[at] == OPEN {
                    Val::None
                } else {
                    Val::Int(bounds[at].into())
                }
            }
            (Val::OtherSlice(bounds), _) if let Some(at) = bound => bounds.items[at].clone(),
            (Val::DType(_), "type") => owner.clone(),
            (Val::DType(dtype), "itemsize") => Val::int(dtype.size()),
            (Val::DType(dtype), "name") => Val::text(&self.heap, dtype.name())?,
            (Val::DType(dtype), "kind") => {
                let letter = match dtype.kind() {
                    Kind::Bool => "b",
                    Kind::Unsigned => "u",
                    Kind::Signed => "i",
                    Kind::Float => "f",
                    Kind::Complex => "c",
                    Kind::Timedelta => "m",
                    Kind::Datetime => "M",
                };
                Val::text(&self.heap, letter)?
            }
            (Val::Complex(part, _), "real")
            | (Val::Complex(_, part), "imag")
            | (Val::Float(part), "real")
                if self.is_python =>
            {
                Val::Float(*part)
            }
            (Val::Builtin(Builtin::Op(function)), "__name__") => Val::text(&self.heap, function.op.name)?,
            (Val::Dict(_) | Val::Str(_) | Val::Builtin(_) | Val::Function(_), _) => return Ok(None),
            _ => return self.array_attribute(owner, name),
        }))
    }

    pub fn set_attribute(&mut self, owner: &Val, name: &str, value: Val) -> Result<()> {
        match owner {
            Val::Array(x) => self.set_array_attribute(x, name, value),
            _ => bail!(UnsupportedDtype, "cannot set an attribute of {owner}"),
        }
    }
}
