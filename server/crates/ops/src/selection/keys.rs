//! Reads the keys of a subscript.

use arrayd_graph::{Builder, Value};
use arrayd_tensor::{DType, MAX_RANK, Result, Scalar, bail};

use crate::argument::Argument;
use crate::literal::to_tensor;
use crate::object::Object;

pub(crate) enum Key {
    Integer(i128),
    Slice([Option<i128>; 3]),
    NewAxis,
    /// Stands for this many whole axes.
    Ellipsis(usize),
    /// `int64`, of any shape.
    Indices(Value),
    /// `bool`. It takes as many axes as it has.
    Mask(Value),
}

impl Key {
    pub fn new(g: &mut Builder, object: &Object) -> Result<Self> {
        let array = match object {
            Object::Number(Scalar::Int(index)) => return Ok(Self::Integer(*index)),
            Object::Slice(parts) => return slice_bounds(g, parts).map(Self::Slice),
            Object::None => return Ok(Self::NewAxis),
            Object::Ellipsis => return Ok(Self::Ellipsis(0)),
            Object::Str(_) | Object::DType(_) => bail!(OutOfBounds, "{object} is not an index"),
            _ => to_tensor(g, object, None)?,
        };
        if array.dtype() == DType::Bool {
            return Ok(Self::Mask(array));
        }
        if !array.dtype().is_integer() && !super::indices::is_untyped(object, &array) {
            bail!(OutOfBounds, "an index must be of integers or booleans, and {object} is not");
        }
        g.cast(&array, DType::Int64).map(Self::Indices)
    }

    /// The number of the indexed tensor's axes that it takes.
    pub fn axes(&self) -> usize {
        match self {
            Self::Integer(_) | Self::Slice(_) | Self::Indices(_) => 1,
            Self::NewAxis => 0,
            Self::Ellipsis(axes) => *axes,
            Self::Mask(mask) => mask.rank(),
        }
    }
}

pub(crate) fn slice_bounds(g: &mut Builder, [start, stop, step]: &[Object; 3]) -> Result<[Option<i128>; 3]> {
    let mut bound = |part| Option::from_object(g, part).map_err(|error| error.about("slice"));
    Ok([bound(start)?, bound(stop)?, bound(step)?])
}

/// The keys of a subscript of a tensor of `rank`, with an ellipsis that makes them take every axis.
pub(super) fn parse(g: &mut Builder, objects: &[Object], rank: usize) -> Result<Vec<Key>> {
    let spread: Vec<Object>;
    let objects = match objects {
        [Object::Tuple(items)] => {
            spread = items.iter().collect();
            &spread
        }
        objects => objects,
    };
    if objects.len() > 2 * MAX_RANK {
        bail!(OutOfBounds, "too many indices: {} for a tensor of rank {rank}", objects.len());
    }
    let mut keys = objects.iter().map(|object| Key::new(g, object)).collect::<Result<Vec<_>>>()?;
    let taken: usize = keys.iter().map(Key::axes).sum();
    let Some(spare) = rank.checked_sub(taken) else {
        bail!(OutOfBounds, "too many indices: {taken} for a tensor of rank {rank}");
    };
    let mut ellipses = keys.iter_mut().filter(|key| matches!(key, Key::Ellipsis(_)));
    match (ellipses.next(), ellipses.next()) {
        (None, _) => keys.push(Key::Ellipsis(spare)),
        (Some(only), None) => *only = Key::Ellipsis(spare),
        _ => bail!(OutOfBounds, "an index can have only one ellipsis"),
    }
    Ok(keys)
}
