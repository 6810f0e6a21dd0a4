//! What a step takes and yields: a lazy tensor, or one of a few Python values.
//!
//! [`Object`] and [`Sequence`] form one recursive type, since a list or a tuple holds objects.

use std::fmt;
use std::sync::Arc;

use arrayd_graph::{Builder, Value};
use arrayd_request::{Item, LONG_LIST, MAX_ARG_DEPTH, NumberList, Survey};
use arrayd_tensor::{DType, Result, Scalar, Tuple, bail};

/// An argument or a result of an op.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the variants are Python's types")]
pub enum Object {
    None,
    /// Weak: it takes the dtype of a tensor that it meets.
    Number(Scalar),
    Str(Arc<str>),
    DType(DType),
    Tensor(Value),
    Tuple(Sequence),
    List(Sequence),
    /// Start, stop and step, each `None`, a number or a tensor.
    Slice(Arc<[Object; 3]>),
    Ellipsis,
}

impl Object {
    pub(crate) fn int(value: usize) -> Self {
        Self::Number(Scalar::Int(value as i128))
    }

    pub(crate) fn tuple(g: &mut Builder, items: impl IntoIterator<Item = impl Into<Object>>) -> Result<Self> {
        Sequence::new(g, items.into_iter().map(Into::into).collect()).map(Self::Tuple)
    }

    /// A tuple whose items can also be had as attributes.
    pub(crate) fn named(
        g: &mut Builder,
        fields: &'static [&'static str],
        items: impl IntoIterator<Item = impl Into<Object>>,
    ) -> Result<Self> {
        let items = Sequence::new(g, items.into_iter().map(Into::into).collect())?;
        Ok(Self::Tuple(items.with_fields(fields)))
    }

    pub(crate) fn sequence(&self) -> Option<&Sequence> {
        match self {
            Self::Tuple(items) | Self::List(items) => Some(items),
            _ => None,
        }
    }

    /// The dtype of a time that it is, holds or names.
    pub(crate) fn time(&self) -> Option<DType> {
        match self {
            Self::Tensor(x) => Some(x.dtype()).filter(|dtype| dtype.is_time()),
            Self::DType(dtype) => Some(*dtype).filter(|dtype| dtype.is_time()),
            Self::Tuple(items) | Self::List(items) => items.time,
            _ => None,
        }
    }

    /// What iterating over it gives: a sequence's items, or a tensor's rows.
    pub(crate) fn items(&self, g: &mut Builder) -> Result<Vec<Object>> {
        match self {
            Self::Tuple(items) | Self::List(items) => {
                if items.packed().is_some() {
                    g.account(items.len() * (size_of::<Object>() + size_of::<NumberList>()))?;
                }
                Ok(items.iter().collect())
            }
            Self::Tensor(x) if x.rank() > 0 => {
                g.account(x.shape()[0].saturating_mul(size_of::<Object>()))?;
                let row = |index: usize| {
                    g.account(0)?;
                    let row = g.slice(x, 0, index..index + 1)?;
                    Ok(g.reshape(&row, &x.shape()[1..])?.into())
                };
                (0..x.shape()[0]).map(row).collect()
            }
            other => bail!(UnsupportedDtype, "expected a sequence, not {other}"),
        }
    }
}

impl From<Value> for Object {
    fn from(value: Value) -> Self {
        Self::Tensor(value)
    }
}

impl From<Scalar> for Object {
    fn from(number: Scalar) -> Self {
        Self::Number(number)
    }
}

/// Names the object in a message, briefly.
impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("None"),
            Self::Number(number) => number.fmt(f),
            Self::Str(text) => write!(f, "the string {:?}", text.chars().take(64).collect::<String>()),
            Self::DType(dtype) => write!(f, "the dtype {dtype}"),
            Self::Tensor(x) => write!(f, "a tensor of {} with shape {}", x.dtype(), Tuple(x.shape())),
            Self::Tuple(items) => write!(f, "a tuple of length {}", items.len()),
            Self::List(items) => write!(f, "a list of length {}", items.len()),
            Self::Slice(_) => f.write_str("a slice"),
            Self::Ellipsis => f.write_str("an ellipsis"),
        }
    }
}

/// A loop over plain numbers looks at the request's deadline this often.
pub(crate) const NUMBERS_PER_CHECK: usize = 1 << 16;

/// A list or a tuple. A long list of numbers is stored packed, which ops cannot tell from its items.
#[derive(Clone, Debug)]
pub struct Sequence {
    items: Items,
    /// The names of a named tuple's items.
    fields: &'static [&'static str],
    depth: usize,
    /// The charge for visiting every item at every depth. Items are shared, so a short program can nest a
    /// vast number of them: `x = [x, x]` doubles the count.
    walk_bytes: usize,
    /// The dtype of the first time in it, at any depth.
    time: Option<DType>,
}

#[derive(Clone, Debug)]
enum Items {
    Objects(Arc<[Object]>),
    Packed(Arc<NumberList>),
}

impl Sequence {
    /// A sequence of these items, which is charged to `g`.
    pub fn new(g: &mut Builder, items: Vec<Object>) -> Result<Self> {
        let inner = || items.iter().filter_map(Object::sequence);
        let packed_rows = inner().filter(|sequence| sequence.packed().is_some()).count();
        g.account(items.len() * size_of::<Object>() + packed_rows * size_of::<NumberList>())?;
        let depth = 1 + inner().map(|sequence| sequence.depth).max().unwrap_or(0);
        if depth > MAX_ARG_DEPTH {
            bail!(TooLarge, "lists and tuples may nest {MAX_ARG_DEPTH} deep, and these nest deeper");
        }
        let own = items.len() * size_of::<Scalar>();
        let walk_bytes = inner().map(|sequence| sequence.walk_bytes).fold(own, usize::saturating_add);
        let time = items.iter().find_map(Object::time);
        Ok(Self { items: Items::Objects(items.into()), fields: &[], depth, walk_bytes, time })
    }

    /// The objects that `convert` makes of `items`.
    pub fn of<T>(
        g: &mut Builder,
        items: &[T],
        mut convert: impl FnMut(&mut Builder, &T) -> Result<Object>,
    ) -> Result<Self> {
        // Held only until the sequence has charged for itself.
        let _charge = g.memory().charge(items.len() * size_of::<Object>())?;
        let items = items.iter().map(|item| convert(g, item)).collect::<Result<_>>()?;
        Self::new(g, items)
    }

    /// A sequence of `len` items, which `item` picks from `sources`. It is packed if one of the sources is,
    /// and the items are many and regular.
    pub(crate) fn picked(
        g: &mut Builder,
        sources: &[&Self],
        len: usize,
        item: impl Fn(usize) -> Object,
    ) -> Result<Self> {
        if let Some(source) = sources.iter().find_map(|source| source.packed())
            && let Some(list) = pack(g, &[&[len], &source.shape()[1..]].concat(), &item)?
        {
            return Ok(list.into());
        }
        // Refused before any is made, if there is no room for them all.
        g.account(len.saturating_mul(size_of::<Object>()))?;
        Self::new(g, (0..len).map(item).collect())
    }

    /// The same items, which can also be had as attributes of these names.
    pub fn with_fields(self, fields: &'static [&'static str]) -> Self {
        Self { fields, ..self }
    }

    /// The names of its items, if it is a named tuple.
    pub fn fields(&self) -> &'static [&'static str] {
        self.fields
    }

    pub(crate) fn len(&self) -> usize {
        match &self.items {
            Items::Objects(items) => items.len(),
            Items::Packed(list) => list.shape()[0],
        }
    }

    /// The item at `index`, which is in range.
    pub(crate) fn item(&self, index: usize) -> Object {
        match &self.items {
            Items::Objects(items) => items[index].clone(),
            Items::Packed(list) => match list.item(index) {
                Item::Number(number) => Object::Number(number),
                Item::List(row) => Object::List(row.into()),
            },
        }
    }

    pub(crate) fn get(&self, index: usize) -> Option<Object> {
        (index < self.len()).then(|| self.item(index))
    }

    /// Its items.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Object> {
        (0..self.len()).map(|index| self.item(index))
    }

    pub(crate) fn packed(&self) -> Option<&NumberList> {
        if let Items::Packed(list) = &self.items { Some(list) } else { None }
    }

    /// Charges for visiting every item at every depth. That refuses a walk that would never end.
    pub(crate) fn account_walk(&self, g: &mut Builder) -> Result<()> {
        g.account(self.walk_bytes)
    }

    /// Whether it is nothing but numbers, nested in this shape.
    pub(crate) fn is_regular(&self, shape: &[usize]) -> bool {
        match (&self.items, shape) {
            (Items::Packed(list), _) => list.shape() == shape,
            (Items::Objects(items), [len, inner @ ..]) => {
                items.len() == *len && items.iter().all(|item| is_regular(item, inner))
            }
            (Items::Objects(_), []) => false,
        }
    }
}

impl From<NumberList> for Sequence {
    fn from(list: NumberList) -> Self {
        let (depth, walk_bytes) = (list.shape().len(), list.size());
        Self { items: Items::Packed(list.into()), fields: &[], depth, walk_bytes, time: None }
    }
}

fn is_regular(object: &Object, shape: &[usize]) -> bool {
    match object.sequence() {
        Some(items) => items.is_regular(shape),
        None => shape.is_empty() && matches!(object, Object::Number(_)),
    }
}

/// Shows `take` each number in `object`, at any depth, in order.
pub(crate) fn each_number(object: &Object, take: &mut impl FnMut(Scalar) -> Result<()>) -> Result<()> {
    match (object, object.sequence().map(|sequence| &sequence.items)) {
        (Object::Number(number), _) => take(*number),
        (_, Some(Items::Packed(list))) => list.numbers().try_for_each(take),
        (_, Some(Items::Objects(items))) => items.iter().try_for_each(|item| each_number(item, take)),
        _ => Ok(()),
    }
}

/// Whether `object` is a number or nested lists, with no tuple in them, which packing would turn into a list.
fn has_only_lists(object: &Object) -> bool {
    match object {
        Object::List(Sequence { items: Items::Objects(items), .. }) => items.iter().all(has_only_lists),
        other => !matches!(other, Object::Tuple(_)),
    }
}

/// The list of this `shape` whose items `item` gives, if it is long and holds nothing but numbers.
fn pack(g: &mut Builder, shape: &[usize], item: &impl Fn(usize) -> Object) -> Result<Option<NumberList>> {
    let count = shape.iter().copied().fold(1, usize::saturating_mul);
    if count <= LONG_LIST {
        return Ok(None);
    }
    // This refuses a list that could never be held before time is spent on it.
    g.account(count)?;
    let (mut survey, mut fits) = (Survey::default(), true);
    let rows_per_check = (NUMBERS_PER_CHECK / (count / shape[0])).max(1);
    for index in 0..shape[0] {
        if index % rows_per_check == 0 {
            g.account(0)?;
        }
        let item = item(index);
        if !is_regular(&item, &shape[1..]) || !has_only_lists(&item) {
            return Ok(None);
        }
        each_number(&item, &mut |number| {
            fits &= survey.add(number);
            Ok(())
        })?;
    }
    if !fits {
        return Ok(None);
    }
    let mut packer = survey.packer(count, g.memory())?;
    for index in 0..shape[0] {
        if index % rows_per_check == 0 {
            g.account(0)?;
        }
        each_number(&item(index), &mut |number| packer.push(number))?;
    }
    packer.finish(shape).map(Some)
}
