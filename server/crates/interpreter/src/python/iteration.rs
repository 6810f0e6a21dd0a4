//! Goes through the items of a value, one at a time.

use std::cell::RefCell;
use std::rc::Rc;

use arrayd_tensor::{Result, bail, error};

use crate::namespaces::Native;
use crate::runtime::Runtime;
use crate::value::{Call, Items, Range, Val};

/// The deepest that iterators may lie within one another, as in `enumerate(zip(a, b))`.
const MAX_DEPTH: usize = 16;

pub(super) const NATIVES: &[Native] = &[
    Native { name: "bare_range", run: range },
    Native { name: "bare_enumerate", run: enumerate },
    Native { name: "bare_iter", run: iter },
    Native { name: "bare_next", run: next },
    Native { name: "bare_zip", run: zip },
    Native { name: "bare_reversed", run: reversed },
];

/// What is left of some items.
pub(crate) struct Iter {
    /// The sequence that it goes through, or the iterators that it takes one item of each of.
    sources: Items,
    way: Way,
    depth: usize,
}

#[derive(Clone, Copy)]
enum Way {
    /// With the position of the next item.
    Forwards(usize),
    /// With the position after the next item.
    Backwards(usize),
    /// With the next number.
    Numbered(i128),
    /// With whether the iterators must all end together.
    Zipped(bool),
}

impl Range {
    pub(super) fn value(start: i128, step: i128, len: usize) -> Result<Val> {
        let last = step.checked_mul(len.saturating_sub(1) as i128).and_then(|reach| start.checked_add(reach));
        match (i64::try_from(start), i64::try_from(step), last.and_then(|last| i64::try_from(last).ok())) {
            (Ok(start), Ok(step), Some(_)) => Ok(Val::Range(Self { start, step, len })),
            _ => bail!(TooLarge, "a range is past the limit of 64 bits"),
        }
    }
}

impl Runtime<'_, '_> {
    /// What [`next`](Self::next) takes the items of `value` from. A range stays itself.
    pub fn iterate(&mut self, value: Val) -> Result<Val> {
        match value {
            Val::Range(_) | Val::Iterator(_) => Ok(value),
            _ if self.length(&value).is_some() => self.iterator([value], Way::Forwards(0)),
            _ => bail!(UnsupportedDtype, "expected a sequence, not {value}"),
        }
    }

    fn iterator(&self, sources: impl IntoIterator<Item = Val>, way: Way) -> Result<Val> {
        let sources = self.heap.items(sources)?;
        let inner = sources
            .iter()
            .map(|source| if let Val::Iterator(inner) = source { inner.borrow().depth } else { 0 });
        let depth = 1 + inner.max().unwrap_or(0);
        if depth > MAX_DEPTH {
            bail!(TooLarge, "iterators nest past the limit of {MAX_DEPTH}");
        }
        Ok(Val::Iterator(Rc::new(RefCell::new(Iter { sources, way, depth }))))
    }

    #[inline(always)]
    pub fn next(&mut self, iterator: &mut Val) -> Result<Option<Val>> {
        match iterator {
            Val::Range(range) => Ok(range.pop_first().map(|number| Val::Int(number.into()))),
            Val::Iterator(iterator) => self.advance(&mut iterator.borrow_mut()),
            other => Err(error!(Internal, "{other} was taken for an iterator")),
        }
    }

    fn advance(&mut self, Iter { sources, way, .. }: &mut Iter) -> Result<Option<Val>> {
        match way {
            Way::Forwards(at) => {
                let has_more = self.length(&sources[0]).is_some_and(|len| *at < len);
                has_more.then(|| self.nth(&sources[0], std::mem::replace(at, *at + 1))).transpose()
            }
            Way::Backwards(after) => {
                let has_more = self.length(&sources[0]).is_some_and(|len| (1..=len).contains(after));
                *after -= usize::from(has_more);
                has_more.then(|| self.nth(&sources[0], *after)).transpose()
            }
            Way::Numbered(number) => {
                let Some(item) = self.next(&mut sources.as_mut_slice()[0])? else { return Ok(None) };
                let own = std::mem::replace(number, number.saturating_add(1));
                self.heap.items([Val::Int(own), item]).map(Val::tuple).map(Some)
            }
            Way::Zipped(is_strict) => {
                self.work(16 * sources.len())?;
                let mut items = self.heap.with_capacity(sources.len())?;
                for source in sources.as_mut_slice() {
                    match self.next(source)? {
                        Some(item) => items.push(item)?,
                        None if *is_strict => {}
                        None => return Ok(None),
                    }
                }
                if !items.is_empty() && items.len() < sources.len() {
                    bail!(InvalidArgument, "the arguments of zip differ in length");
                }
                Ok((!items.is_empty()).then(|| Val::tuple(items)))
            }
        }
    }

    /// All the items of `value`.
    pub fn collect(&mut self, value: Val) -> Result<Items> {
        let mut items = self.heap.with_capacity(self.length(&value).unwrap_or(0))?;
        if let Some(copied) = value.with_items(|own| items.splice(0..0, own)) {
            return copied.and_then(|_| self.work(items.len())).map(|()| items);
        }
        let mut rest = self.iterate(value)?;
        while let Some(item) = self.next(&mut rest)? {
            self.work(16).and_then(|()| items.push(item))?;
        }
        Ok(items)
    }

    /// The `count` items of `value`. The one at `star` is a list of all that the others leave.
    pub fn unpack(&mut self, value: Val, count: usize, star: Option<u32>) -> Result<Items> {
        let check = |found: usize| match star {
            None if found != count => {
                bail!(InvalidArgument, "expected {count} values to unpack, and there are {found}")
            }
            Some(_) if found + 1 < count => bail!(
                InvalidArgument,
                "expected at least {} values to unpack, and there are {found}",
                count - 1
            ),
            _ => Ok(()),
        };
        self.length(&value).map_or(Ok(()), check)?;
        let mut items = self.collect(value)?;
        check(items.len())?;
        if let Some(star) = star.map(|star| star as usize) {
            let rest = star..star + items.len() + 1 - count;
            let list = Val::List(self.heap.list(self.heap.items(items[rest.clone()].iter().cloned())?));
            items.splice(rest, &[list])?;
        }
        Ok(items)
    }
}

fn range(rt: &mut Runtime<'_, '_>, call: Call) -> Result<Val> {
    let (start, stop, step) = match call.positional(1, 3)? {
        [start, stop, step] => (rt.index(start)?, rt.index(stop)?, rt.index(step)?),
        [start, stop] => (rt.index(start)?, rt.index(stop)?, 1),
        other => (0, rt.index(&other[0])?, 1),
    };
    let distance = if (stop > start) == (step > 0) { stop.abs_diff(start) } else { 0 };
    let len = match step.unsigned_abs() {
        0 => bail!(InvalidArgument, "the step of a range cannot be zero"),
        1 => distance,
        stride => distance.div_ceil(stride),
    };
    let len = isize::try_from(len).map_err(|_| error!(TooLarge, "a range is past the limit of 64 bits"))?;
    Range::value(start, step, len as usize)
}

fn enumerate(rt: &mut Runtime<'_, '_>, mut call: Call) -> Result<Val> {
    let start = call.take_keyword("start");
    let args = call.positional(1, 2)?;
    let (items, start) = (
        rt.iterate(args[0].clone())?,
        args.get(1).or(start.as_ref()).map_or(Ok(0), |start| rt.index(start))?,
    );
    rt.iterator([items], Way::Numbered(start))
}

fn zip(rt: &mut Runtime<'_, '_>, mut call: Call) -> Result<Val> {
    let is_strict = call.take_keyword("strict").map_or(Ok(false), |strict| rt.truth(&strict))?;
    let sources = call
        .positional(0, usize::MAX)?
        .iter()
        .map(|items| rt.iterate(items.clone()))
        .collect::<Result<Vec<_>>>()?;
    rt.iterator(sources, Way::Zipped(is_strict))
}

fn reversed(rt: &mut Runtime<'_, '_>, call: Call) -> Result<Val> {
    let items = &call.positional(1, 1)?[0];
    let len = rt.length(items).ok_or_else(|| error!(UnsupportedDtype, "{items} cannot be reversed"))?;
    rt.iterator([items.clone()], Way::Backwards(len))
}

fn iter(rt: &mut Runtime<'_, '_>, call: Call) -> Result<Val> {
    match call.positional(1, 1)?[0].clone() {
        range @ Val::Range(_) => rt.iterator([range], Way::Forwards(0)),
        other => rt.iterate(other),
    }
}

fn next(rt: &mut Runtime<'_, '_>, call: Call) -> Result<Val> {
    let [iterator @ Val::Iterator(_), default @ ..] = call.positional(1, 2)? else {
        bail!(UnsupportedDtype, "expected an iterator, not {}; pass it through iter", call.args[0])
    };
    let item = rt.next(&mut iterator.clone())?.or_else(|| default.first().cloned());
    item.ok_or_else(|| error!(InvalidArgument, "StopIteration: the iterator has no more items"))
}
