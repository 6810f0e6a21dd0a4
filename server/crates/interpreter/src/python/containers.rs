//! Lists, tuples, dicts and ranges: their items, and joining and repeating them.

use std::cell::RefCell;
use std::rc::Rc;

use arrayd_graph::Slice;
use arrayd_ops::{Operator, slice_of};
use arrayd_tensor::{Result, bail, error};

use crate::namespaces::{Native, op};
use crate::runtime::Runtime;
use crate::value::{Call, Dict, Items, List, OPEN, Range, Tuple, Val};

pub(super) const NATIVES: &[Native] = &[
    Native {
        name: "bare_list",
        run: |rt, call| items(rt, &call).map(|items| Val::List(rt.heap.list(items))),
    },
    Native { name: "bare_tuple", run: |rt, call| items(rt, &call).map(Val::tuple) },
    Native { name: "bare_dict", run: dict },
    Native { name: "bare_slice", run: slice },
    Native { name: "bare_len", run: len },
    Native { name: "list_append", run: append },
];

fn is_slice(key: &Val) -> bool {
    matches!(key, Val::Slice(_) | Val::OtherSlice(_))
}

fn is_single(key: &Val) -> bool {
    key.known_number().is_some() || matches!(key, Val::Array(x) if x.rank() == 0)
}

fn positions(Slice { start, step, len }: Slice) -> impl Iterator<Item = usize> {
    (0..len).map(move |at| start.wrapping_add_signed(at as isize * step))
}

impl Runtime<'_, '_> {
    #[inline]
    pub fn length(&self, value: &Val) -> Option<usize> {
        match value {
            Val::Array(x) => x.layout().shape.first().copied(),
            Val::Range(range) => Some(range.len),
            Val::Str(text) => Some(text.text.chars().count()),
            Val::Dict(dict) => Some(dict.borrow().keys.len()),
            _ => value.with_items(<[Val]>::len),
        }
    }

    /// The slice of a start, a stop and a step.
    #[inline(always)]
    pub fn slice(&mut self, bounds: &[Val]) -> Result<Val> {
        let plain = |at: usize| match bounds[at] {
            Val::None => Some(OPEN),
            Val::Int(bound) => i64::try_from(bound).ok().filter(|&bound| bound != OPEN),
            Val::Scalar(dtype, element) if dtype.is_integer() && element < 1 << (8 * dtype.size() - 1) => {
                Some(element as i64)
            }
            _ => None,
        };
        match (plain(0), plain(1), plain(2)) {
            (Some(start), Some(stop), Some(step)) => Ok(Val::Slice([start, stop, step])),
            _ => Ok(Val::OtherSlice(Rc::new(Tuple {
                items: self.heap.items(bounds.iter().cloned())?,
                fields: &[],
            }))),
        }
    }

    /// The bounds of a slice as plain integers. No axis is so long that clamping them would show.
    pub fn bounds(&mut self, slice: &Val) -> Result<[i64; 3]> {
        let mut bound = |value: &Val| match value {
            Val::None => Ok(OPEN),
            _ => Ok(self
                .index(value)
                .map_err(|error| error.about("slice"))?
                .clamp((OPEN + 1).into(), i64::MAX.into()) as i64),
        };
        match slice {
            Val::Slice(bounds) => Ok(*bounds),
            Val::OtherSlice(own) => Ok([bound(&own.items[0])?, bound(&own.items[1])?, bound(&own.items[2])?]),
            other => bail!(UnsupportedDtype, "expected a slice, not {other}"),
        }
    }

    fn resolve(&mut self, slice: &Val, len: usize) -> Result<Slice> {
        slice_of(self.bounds(slice)?.map(|bound| (bound != OPEN).then_some(bound.into())), len)
    }

    fn position(&mut self, owner: &Val, key: &Val, len: usize) -> Result<usize> {
        let index = self.index(key)?;
        let position =
            usize::try_from(if index < 0 { index + len as i128 } else { index }).ok().filter(|&at| at < len);
        position.ok_or_else(|| error!(OutOfBounds, "index {index} is out of range for {owner}"))
    }

    /// What stands between square brackets, as one value.
    pub fn single_key(&mut self, keys: &[Val]) -> Result<Val> {
        if let [key] = keys { Ok(key.clone()) } else { self.heap.items(keys.iter().cloned()).map(Val::tuple) }
    }

    /// `owner[keys]`. A single key may be a tuple.
    #[inline]
    pub fn item(&mut self, owner: &Val, keys: &[Val]) -> Result<Val> {
        match (owner, keys) {
            (Val::Array(x), [Val::Tuple(keys)]) => self.read(x, &keys.items),
            (Val::Array(x), _) => self.read(x, keys),
            _ => self.other_item(owner, keys),
        }
    }

    fn other_item(&mut self, owner: &Val, keys: &[Val]) -> Result<Val> {
        match (owner, keys, self.length(owner)) {
            (Val::Dict(dict), ..) => {
                let key = self.single_key(keys).and_then(|key| self.known(key))?;
                dict.borrow()
                    .get(&key)?
                    .ok_or_else(|| error!(OutOfBounds, "the dict has no key that is {key}"))
            }
            (_, [key], Some(len)) if is_single(key) => {
                self.position(owner, key, len).and_then(|at| self.nth(owner, at))
            }
            (_, [key], Some(len)) if is_slice(key) => {
                let slice = self.resolve(key, len)?;
                self.work(len)?;
                match owner {
                    Val::Range(range) => Range::value(
                        range.at(slice.start),
                        i128::from(range.step) * slice.step as i128,
                        slice.len,
                    ),
                    Val::Str(text) => {
                        let characters: Vec<char> = text.text.chars().collect();
                        Val::text(&self.heap, positions(slice).map(|at| characters[at]).collect::<String>())
                    }
                    _ => {
                        let items = owner.with_items(|items| {
                            self.heap.items(positions(slice).map(|at| items[at].clone()))
                        });
                        Ok(self.like(owner, items.unwrap_or_else(|| self.heap.with_capacity(0))?))
                    }
                }
            }
            // A list is also the way to write a tensor, so it takes a tensor's keys, such as a mask.
            (Val::List(_) | Val::Scalar(..), ..) => {
                self.call_op(op("getitem"), Call::of([owner].into_iter().chain(keys).cloned()))
            }
            _ => bail!(UnsupportedDtype, "cannot index {owner} with these keys"),
        }
    }

    /// The item of a sequence at a position that is in range.
    pub(super) fn nth(&mut self, owner: &Val, at: usize) -> Result<Val> {
        match owner {
            Val::Array(x) => self.read(x, &[Val::int(at)]),
            Val::Range(range) => Ok(Val::Int(range.at(at))),
            Val::Dict(dict) => Ok(dict.borrow().keys[at].clone()),
            Val::Str(text) => self
                .work(at / 16)
                .and_then(|()| Val::text(&self.heap, text.text.chars().skip(at).take(1).collect::<String>())),
            _ => Ok(owner.with_items(|items| items[at].clone()).unwrap_or(Val::None)),
        }
    }

    /// `items` as a tuple if `model` is one, and otherwise as a list.
    fn like(&self, model: &Val, items: Items) -> Val {
        if matches!(model, Val::Tuple(_)) { Val::tuple(items) } else { Val::List(self.heap.list(items)) }
    }

    /// `owner[keys] = value`.
    #[inline]
    pub fn set_item(&mut self, owner: &Val, keys: &[Val], value: Val) -> Result<()> {
        match (owner, keys) {
            (Val::Array(x), [Val::Tuple(keys)]) => self.write(x, &keys.items, value),
            (Val::Array(x), _) => self.write(x, keys, value),
            _ => self.set_other_item(owner, keys, value),
        }
    }

    fn set_other_item(&mut self, owner: &Val, keys: &[Val], mut value: Val) -> Result<()> {
        self.finish(&mut value)?;
        match (owner, keys, self.length(owner)) {
            (Val::Dict(dict), ..) => self
                .single_key(keys)
                .and_then(|key| self.known(key))
                .and_then(|key| dict.borrow_mut().insert(key, value)),
            (Val::List(list), [key], Some(len)) if is_single(key) => {
                let at = self.position(owner, key, len)?;
                list.borrow_mut().as_mut_slice()[at] = value;
                Ok(())
            }
            (Val::List(list), [key], Some(len)) if is_slice(key) => {
                let (slice, new) = (self.resolve(key, len)?, self.collect(value)?);
                self.work(len - slice.start.min(len))?;
                if matches!(self.bounds(key)?[2], OPEN | 1) {
                    return list.borrow_mut().splice(slice.start..slice.start + slice.len, &new).map(drop);
                }
                if new.len() != slice.len {
                    bail!(
                        InvalidArgument,
                        "cannot assign {} items to a stepped slice of {}",
                        new.len(),
                        slice.len
                    );
                }
                positions(slice)
                    .zip(new.iter())
                    .for_each(|(at, item)| list.borrow_mut().as_mut_slice()[at] = item.clone());
                Ok(())
            }
            (Val::List(_), ..) => {
                bail!(UnsupportedDtype, "the index of a list must be one integer or one slice")
            }
            _ => bail!(UnsupportedDtype, "cannot assign to an item of {owner}"),
        }
    }

    pub fn delete_item(&mut self, owner: &Val, key: &Val) -> Result<()> {
        match (owner, self.length(owner)) {
            (Val::Dict(dict), Some(len)) => {
                let key = self.work(len).and_then(|()| self.known(key.clone()))?;
                dict.borrow_mut()
                    .remove(&key)?
                    .then_some(())
                    .ok_or_else(|| error!(OutOfBounds, "the dict has no key that is {key}"))
            }
            (Val::List(list), Some(len)) if is_single(key) => {
                let at = self.position(owner, key, len)?;
                self.work(len - at).and_then(|()| list.borrow_mut().splice(at..at + 1, &[])).map(drop)
            }
            (Val::List(_), _) if is_slice(key) => self
                .heap
                .with_capacity(0)
                .and_then(|none| self.set_item(owner, std::slice::from_ref(key), Val::tuple(none))),
            _ => bail!(
                UnsupportedDtype,
                "cannot delete an item of {owner}; delete(x, obj, axis) gives an array without it"
            ),
        }
    }

    pub fn extend(&mut self, list: &List, more: Val) -> Result<()> {
        let (more, len) = (self.collect(more)?, list.borrow().len());
        list.borrow_mut().splice(len..len, &more).map(drop)
    }

    /// `a + b`, if they are two lists, two tuples or two strings.
    pub(super) fn join(&mut self, a: &Val, b: &Val) -> Result<Option<Val>> {
        match (a, b) {
            (Val::Str(a), Val::Str(b)) => {
                self.new_text(a.text.len() + b.text.len(), || [&*a.text, &*b.text].concat()).map(Some)
            }
            (Val::List(_), Val::List(_)) | (Val::Tuple(_), Val::Tuple(_)) => {
                let (mut items, more) = (self.collect(a.clone())?, self.collect(b.clone())?);
                items.splice(items.len()..items.len(), &more)?;
                Ok(Some(self.like(a, items)))
            }
            _ => Ok(None),
        }
    }

    pub(super) fn repeat(&mut self, sequence: &Val, times: &Val) -> Result<Val> {
        let times = usize::try_from(self.index(times)?.max(0)).unwrap_or(usize::MAX);
        if let Val::Str(text) = sequence {
            return self.new_text(text.text.len().saturating_mul(times), || text.text.repeat(times));
        }
        let once = self.collect(sequence.clone())?;
        let len = once.len().saturating_mul(times);
        self.work(len)?;
        let mut items = self.heap.with_capacity(len)?;
        once.iter().cycle().take(len).try_for_each(|item| items.push(item.clone()))?;
        Ok(self.like(sequence, items))
    }

    /// `item in container`.
    pub fn contains(&mut self, container: Val, item: &Val) -> Result<bool> {
        match (&container, item) {
            (Val::Dict(dict), _) => {
                self.known(item.clone()).and_then(|key| dict.borrow().get(&key)).map(|value| value.is_some())
            }
            (Val::Str(text), Val::Str(part)) => {
                self.work(text.text.len() / 16).map(|()| text.text.contains(&*part.text))
            }
            (Val::Range(range), &Val::Int(number)) => {
                let steps = number
                    .checked_sub(range.start.into())
                    .and_then(|distance| distance.checked_div(range.step.into()));
                Ok(steps
                    .and_then(|at| usize::try_from(at).ok())
                    .is_some_and(|at| at < range.len && range.at(at) == number))
            }
            (Val::Array(_), _) => {
                let matches = self.binary(Operator::Equal, container, item.clone())?;
                self.call_op(op("any"), Call::of([matches])).and_then(|any| self.truth(&any))
            }
            _ => {
                let mut items = self.iterate(container)?;
                while let Some(other) = self.next(&mut items)? {
                    if self.is_same(item, &other, 0)? {
                        return Ok(true);
                    }
                }
                Ok(false)
            }
        }
    }
}

fn items(rt: &mut Runtime<'_, '_>, call: &Call) -> Result<Items> {
    match call.positional(0, 1)? {
        [items] => rt.collect(items.clone()),
        _ => rt.heap.with_capacity(0),
    }
}

fn dict(rt: &mut Runtime<'_, '_>, mut call: Call) -> Result<Val> {
    let keywords = std::mem::take(&mut call.keywords);
    let dict = Val::Dict(Rc::new(RefCell::new(Dict::new(&rt.heap)?)));
    for entry in items(rt, &call)?.iter() {
        let pair = match &call.args[0] {
            source @ Val::Dict(_) => rt
                .item(source, std::slice::from_ref(entry))
                .and_then(|value| rt.heap.items([entry.clone(), value]))?,
            _ => rt.unpack(entry.clone(), 2, None)?,
        };
        rt.work(16).and_then(|()| rt.set_item(&dict, &pair[..1], pair[1].clone()))?;
    }
    for (name, value) in keywords {
        Val::text(&rt.heap, name).and_then(|key| rt.set_item(&dict, &[key], value))?;
    }
    Ok(dict)
}

fn slice(rt: &mut Runtime<'_, '_>, call: Call) -> Result<Val> {
    match call.positional(1, 3)? {
        [stop] => rt.slice(&[Val::None, stop.clone(), Val::None]),
        [start, stop] => rt.slice(&[start.clone(), stop.clone(), Val::None]),
        bounds => rt.slice(bounds),
    }
}

fn len(rt: &mut Runtime<'_, '_>, call: Call) -> Result<Val> {
    let value = &call.positional(1, 1)?[0];
    rt.length(value).map(Val::int).ok_or_else(|| error!(UnsupportedDtype, "{value} has no length"))
}

fn append(_: &mut Runtime<'_, '_>, call: Call) -> Result<Val> {
    if let [Val::List(list), item] = call.positional(2, 2)? {
        list.borrow_mut().push(item.clone())?;
    }
    Ok(Val::None)
}
