//! Charges for a program's own values, and frees them without recursion or leaks.

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::rc::{Rc, Weak};

use arrayd_memory::{Charge, Memory};
use arrayd_tensor::{Result, bail};

use super::Val;

/// The most items in a list, a tuple or a dict. Copying that many takes a few tenths of a second.
const MAX_ITEMS: usize = 1 << 22;

/// The charge changes in steps of this many bytes.
const CHARGE_STEP: usize = 4 << 10;

/// What a container takes beside its items.
const CONTAINER_BYTES: usize = 160;

/// The depth of nested containers from which they are dropped one after another, and not one within another.
const DROP_DEPTH: usize = 32;

/// The memory of one run's values.
pub(crate) struct Heap {
    bytes: Cell<usize>,
    charge: RefCell<Charge>,
    /// The lists, through which alone values can refer to themselves.
    lists: Registry<RefCell<Items>>,
    drop_depth: Cell<usize>,
    to_drop: RefCell<Vec<Vec<Val>>>,
}

impl Heap {
    pub fn new(memory: &Memory) -> Result<Rc<Self>> {
        let (bytes, lists, drop_depth, to_drop) = Default::default();
        Ok(Rc::new(Self { bytes, charge: memory.charge(0)?.into(), lists, drop_depth, to_drop }))
    }

    #[inline]
    pub fn weigh(self: &Rc<Self>, bytes: usize) -> Result<Weight> {
        let mut weight = Weight { heap: self.clone(), bytes: 0 };
        weight.add(bytes).map(|()| weight)
    }

    /// No items yet, and room for `capacity`.
    pub fn with_capacity(self: &Rc<Self>, capacity: usize) -> Result<Items> {
        let mut items = Items { values: Vec::new(), weight: self.weigh(CONTAINER_BYTES)? };
        items.reserve(capacity).map(|()| items)
    }

    pub fn items(self: &Rc<Self>, values: impl IntoIterator<Item = Val>) -> Result<Items> {
        let mut values = values.into_iter();
        let mut items = self.with_capacity(values.size_hint().0)?;
        values.try_for_each(|value| items.push(value)).map(|()| items)
    }

    pub fn list(&self, items: Items) -> List {
        let list = Rc::new(RefCell::new(items));
        self.lists.add(&list);
        list
    }

    /// Empties every list, so that those which hold themselves are freed too.
    pub fn break_cycles(&self) {
        for list in self.lists.take() {
            let values = std::mem::take(&mut list.borrow_mut().values);
            self.release(values);
        }
    }

    fn release(&self, values: Vec<Val>) {
        let depth = self.drop_depth.get();
        if depth == DROP_DEPTH {
            return self.to_drop.borrow_mut().push(values);
        }
        self.drop_depth.set(depth + 1);
        drop(values);
        while let Some(values) = (depth == 0).then(|| self.to_drop.borrow_mut().pop()).flatten() {
            drop(values);
        }
        self.drop_depth.set(depth);
    }
}

/// Bytes that count against the request's memory until this is dropped.
pub(crate) struct Weight {
    heap: Rc<Heap>,
    bytes: usize,
}

impl Weight {
    #[inline]
    pub fn add(&mut self, bytes: usize) -> Result<()> {
        let (total, mut charge) =
            (self.heap.bytes.get().saturating_add(bytes), self.heap.charge.borrow_mut());
        if total > charge.bytes() || charge.bytes() - total > 16 * CHARGE_STEP {
            charge
                .resize(total.saturating_add(CHARGE_STEP))
                .map_err(|error| error.about("the program's values"))?;
        }
        self.heap.bytes.set(total);
        self.bytes += bytes;
        Ok(())
    }
}

impl Drop for Weight {
    #[inline]
    fn drop(&mut self) {
        self.heap.bytes.set(self.heap.bytes.get() - self.bytes);
    }
}

/// A sequence that can change.
pub(crate) type List = Rc<RefCell<Items>>;

/// The values in a container.
pub(crate) struct Items {
    values: Vec<Val>,
    weight: Weight,
}

impl Items {
    /// Makes room for `more` values, or refuses.
    pub fn reserve(&mut self, more: usize) -> Result<()> {
        let (len, capacity) = (self.values.len(), self.values.capacity());
        if more <= capacity - len {
            return Ok(());
        }
        if more > MAX_ITEMS - len {
            bail!(TooLarge, "a list, a tuple or a dict is past the limit of {MAX_ITEMS} items; use an array");
        }
        let grown = (len + more).max(2 * capacity).min(MAX_ITEMS);
        self.weight.add((grown - capacity) * size_of::<Val>())?;
        self.values.reserve_exact(grown - len);
        Ok(())
    }

    pub fn push(&mut self, value: Val) -> Result<()> {
        self.reserve(1).map(|()| self.values.push(value))
    }

    /// Puts `new` in the place of the values in `range`, and returns those.
    pub fn splice(&mut self, range: std::ops::Range<usize>, new: &[Val]) -> Result<Vec<Val>> {
        self.reserve(new.len().saturating_sub(range.len()))?;
        Ok(self.values.splice(range, new.iter().cloned()).collect())
    }

    pub fn as_mut_slice(&mut self) -> &mut [Val] {
        &mut self.values
    }
}

impl Deref for Items {
    type Target = [Val];

    fn deref(&self) -> &[Val] {
        &self.values
    }
}

impl Drop for Items {
    fn drop(&mut self) {
        self.weight.heap.release(std::mem::take(&mut self.values));
    }
}

/// Weak handles, of which the dead are dropped in amortised constant time.
pub(crate) struct Registry<T>(RefCell<Vec<Weak<T>>>);

impl<T> Default for Registry<T> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<T> Registry<T> {
    pub fn add(&self, value: &Rc<T>) {
        let mut handles = self.0.borrow_mut();
        if handles.len() == handles.capacity() {
            handles.retain(|handle| handle.strong_count() > 0);
            let alive = handles.len();
            handles.reserve(alive);
        }
        handles.push(Rc::downgrade(value));
    }

    /// Empties it, and gives those that are alive, oldest first.
    pub fn take(&self) -> impl Iterator<Item = Rc<T>> + use<T> {
        self.0.take().into_iter().filter_map(|handle| handle.upgrade())
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    pub fn any_is_alive(&self) -> bool {
        self.0.borrow().iter().any(|handle| handle.strong_count() > 0)
    }
}
