//! Python's dict, which keeps the order of its keys.

use std::rc::Rc;
use std::sync::Arc;

use arrayd_tensor::{DType, Result, Scalar, bail};
use foldhash::HashMap;

use super::{Heap, Items, List, Val, Weight};

/// The most numbers, strings and tuples that make up one key.
const MAX_KEY_PARTS: usize = 64;

/// What an entry of the index takes, with its spare room.
const ENTRY_BYTES: usize = 128;

/// A key, in a form in which equal values are the same: `1`, `1.0` and `True` are one key.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    None,
    Int(i128),
    Parts(u64, u64),
    Str(Arc<str>),
    DType(DType),
    Tuple(Vec<Key>),
}

impl Key {
    /// `left` counts down the parts that it may have.
    fn of(value: &Val, left: &mut usize) -> Result<Self> {
        let Some(fewer) = left.checked_sub(1) else {
            bail!(TooLarge, "a key is past the limit of {MAX_KEY_PARTS} parts")
        };
        *left = fewer;
        Ok(match (value, value.known_number()) {
            (_, Some(Scalar::Int(value))) => Self::Int(value),
            (_, Some(number)) => match number.parts() {
                (re, 0.0) if re.fract() == 0.0 && re.abs() < 2f64.powi(127) => Self::Int(re as i128),
                (re, im) => Self::Parts((re + 0.0).to_bits(), (im + 0.0).to_bits()),
            },
            (Val::None, _) => Self::None,
            (Val::Str(text), _) => Self::Str(text.text.clone()),
            (Val::DType(dtype), _) => Self::DType(*dtype),
            (Val::Tuple(tuple), _) => {
                Self::Tuple(tuple.items.iter().map(|item| Self::of(item, left)).collect::<Result<_>>()?)
            }
            _ => bail!(UnsupportedDtype, "{value} cannot be the key of a dict"),
        })
    }
}

pub(crate) struct Dict {
    pub keys: Items,
    pub values: List,
    index: HashMap<Key, usize>,
    weight: Weight,
}

impl Dict {
    pub fn new(heap: &Rc<Heap>) -> Result<Self> {
        let (keys, values) = (heap.with_capacity(0)?, heap.list(heap.with_capacity(0)?));
        Ok(Self { keys, values, index: HashMap::default(), weight: heap.weigh(size_of::<Self>())? })
    }

    pub fn get(&self, key: &Val) -> Result<Option<Val>> {
        let at = self.index.get(&Key::of(key, &mut { MAX_KEY_PARTS })?);
        Ok(at.map(|&at| self.values.borrow()[at].clone()))
    }

    pub fn insert(&mut self, key: Val, value: Val) -> Result<()> {
        let mut left = MAX_KEY_PARTS;
        let (hashed, mut values) = (Key::of(&key, &mut left)?, self.values.borrow_mut());
        if let Some(&at) = self.index.get(&hashed) {
            values.as_mut_slice()[at] = value;
            return Ok(());
        }
        // The room that a removed entry has left is used again.
        if self.index.len() == self.index.capacity() {
            self.weight
                .add(self.index.len().max(4) * (ENTRY_BYTES + (MAX_KEY_PARTS - left) * size_of::<Key>()))?;
            self.index.reserve(self.index.len().max(4));
        }
        self.keys.push(key)?;
        values.push(value)?;
        self.index.insert(hashed, values.len() - 1);
        Ok(())
    }

    /// Removes an entry, and says whether there was one.
    pub fn remove(&mut self, key: &Val) -> Result<bool> {
        let Some(at) = self.index.remove(&Key::of(key, &mut { MAX_KEY_PARTS })?) else { return Ok(false) };
        self.index.values_mut().filter(|later| **later > at).for_each(|later| *later -= 1);
        self.keys.splice(at..at + 1, &[])?;
        self.values.borrow_mut().splice(at..at + 1, &[]).map(|_| true)
    }
}
