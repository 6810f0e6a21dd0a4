//! The items of a list or a tuple.

use std::sync::Arc;

use arrayd_graph::Builder;
use arrayd_request::{Item, LONG_LIST, MAX_ARG_DEPTH, NumberList, Survey};
use arrayd_tensor::{Result, Scalar, bail};

use crate::object::Object;

/// A loop over plain numbers looks at the request's deadline this often.
pub(crate) const NUMBERS_PER_CHECK: usize = 1 << 16;

/// Ops see only the items, so a list that is packed behaves like any other.
#[derive(Clone, Debug)]
pub(crate) struct Sequence {
    items: Items,
    /// The names of a named tuple's items.
    fields: &'static [&'static str],
    depth: usize,
    /// What a walk over every item at every depth is charged. Items are shared, so a short program
    /// can nest a vast number of them.
    walk_bytes: usize,
}

#[derive(Clone, Debug)]
enum Items {
    Objects(Arc<[Object]>),
    Packed(Arc<NumberList>),
}

impl Sequence {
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
        Ok(Self { items: Items::Objects(items.into()), fields: &[], depth, walk_bytes })
    }

    /// The `len` items that `item` picks from `sources`. They are packed if one of those is, and
    /// if they are many and regular.
    pub fn picked(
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

    pub fn fields(&self) -> &'static [&'static str] {
        self.fields
    }

    pub fn len(&self) -> usize {
        match &self.items {
            Items::Objects(items) => items.len(),
            Items::Packed(list) => list.shape()[0],
        }
    }

    /// The item at `index`, which is in range.
    pub fn item(&self, index: usize) -> Object {
        match &self.items {
            Items::Objects(items) => items[index].clone(),
            Items::Packed(list) => match list.item(index) {
                Item::Number(number) => Object::Number(number),
                Item::List(row) => Object::List(row.into()),
            },
        }
    }

    pub fn get(&self, index: usize) -> Option<Object> {
        (index < self.len()).then(|| self.item(index))
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Object> {
        (0..self.len()).map(|index| self.item(index))
    }

    pub fn packed(&self) -> Option<&NumberList> {
        if let Items::Packed(list) = &self.items { Some(list) } else { None }
    }

    /// Charges for a walk over every item at every depth, which refuses one that could not end.
    pub fn account_walk(&self, g: &mut Builder) -> Result<()> {
        g.account(self.walk_bytes)
    }

    /// Whether it is nothing but numbers, nested in this shape.
    pub fn is_regular(&self, shape: &[usize]) -> bool {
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
        Self { items: Items::Packed(list.into()), fields: &[], depth, walk_bytes }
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
