//! NumPy's mutable arrays, made of immutable nodes or of buffers.
//!
//! As in NumPy, an [`Array`] is a strided layout over a [`Base`], which its views share. A base has a node of the graph,
//! or a buffer, or both. A write gives it a new node or changes its buffer, and each view reads its part again when it is
//! next used.

mod nodes;
pub(crate) mod order;

use std::cell::{Cell, Ref, RefCell};
use std::rc::Rc;

use arrayd_cpu::direct::Element;
use arrayd_graph::Value;
use arrayd_memory::Memory;
use arrayd_tensor::{Buffer, DType, Layout, Result, Shape, bail, error};

use crate::value::{Heap, Registry, Weight};

/// The elements that an array and its views share, in C order.
pub(crate) struct Base {
    pub dtype: DType,
    pub shape: Shape,
    /// Whether NumPy surely keeps them in this order too, which decides whether a reshape is a view.
    pub is_order_known: bool,
    /// How often they have been written.
    pub writes: Cell<u64>,
    /// It has at least one of these.
    buffer: RefCell<Option<Buffer>>,
    node: RefCell<Option<Value>>,
    /// The arrays that have nodes of their own.
    viewers: Registry<Array>,
    /// The bases that may be the same memory in NumPy, or may be copies.
    pub possible_aliases: Registry<Base>,
    _weight: Weight,
}

/// The real or the imaginary part of complex elements.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part {
    Real,
    Imaginary,
}

/// What a program knows as an `ndarray`, or as a scalar that has yet to be computed.
pub(crate) struct Array {
    pub base: Rc<Base>,
    /// Where its elements lie among the base's. Only an assignment to `shape` changes it.
    layout: RefCell<Layout>,
    pub part: Option<Part>,
    pub access: Access,
    /// The node that the op which made it gave, until the base changes.
    node: RefCell<Option<Value>>,
    _weight: Weight,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Writable,
    ReadOnly,
    /// It is a scalar, which `+=` replaces.
    Scalar,
}

/// The buffer that holds just the elements of `node`, if there is one in the host's memory.
fn buffer_of(node: &Value) -> Option<Buffer> {
    node.resident().filter(|x| x.is_compact() && x.buffer().resident().is_some()).map(|x| x.buffer().clone())
}

impl Base {
    pub fn of_node(heap: &Rc<Heap>, node: Value, is_order_known: bool) -> Result<Rc<Self>> {
        Self::new(heap, (node.dtype(), node.shape().into()), buffer_of(&node), Some(node), is_order_known)
    }

    pub fn of_buffer(
        heap: &Rc<Heap>,
        dtype: DType,
        shape: Shape,
        buffer: Buffer,
        is_order_known: bool,
    ) -> Result<Rc<Self>> {
        Self::new(heap, (dtype, shape), Some(buffer), None, is_order_known)
    }

    fn new(
        heap: &Rc<Heap>,
        (dtype, shape): (DType, Shape),
        buffer: Option<Buffer>,
        node: Option<Value>,
        is_order_known: bool,
    ) -> Result<Rc<Self>> {
        let (writes, viewers, possible_aliases) = Default::default();
        // A small buffer takes about as much again, beyond the bytes that it is charged for.
        let _weight = heap.weigh(2 * size_of::<Self>())?;
        let (buffer, node) = (buffer.into(), node.into());
        Ok(Rc::new(Self {
            dtype,
            shape,
            is_order_known,
            writes,
            buffer,
            node,
            viewers,
            possible_aliases,
            _weight,
        }))
    }

    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.size() * self.dtype.size()
    }

    #[inline]
    pub fn buffer(&self) -> Option<Ref<'_, Buffer>> {
        Ref::filter_map(self.buffer.borrow(), Option::as_ref).ok()
    }

    /// Its node, unless it has a buffer.
    pub fn lazy_node(&self) -> Option<Value> {
        self.node.borrow().clone().filter(|_| self.buffer().is_none())
    }

    fn drop_nodes(&self) {
        self.node.take();
        if !self.viewers.is_empty() {
            self.viewers.take().for_each(|viewer| drop(viewer.node.take()));
        }
    }

    /// Replaces its elements, without counting that as a write.
    pub fn set_buffer(&self, buffer: Buffer) {
        self.drop_nodes();
        self.buffer.replace(Some(buffer));
    }

    /// The same with a node of its shape.
    pub fn set_node(&self, node: Value) {
        self.drop_nodes();
        self.buffer.replace(buffer_of(&node));
        self.node.replace(Some(node));
    }

    /// Hands `write` the bytes of its buffer, which is copied first if anything else can read it.
    #[inline]
    pub fn with_bytes_mut<T>(
        &self,
        memory: &Memory,
        write: impl FnOnce(&mut [u8]) -> Result<T>,
    ) -> Result<T> {
        self.drop_nodes();
        let mut slot = self.buffer.borrow_mut();
        let buffer = slot
            .as_mut()
            .ok_or_else(|| error!(Internal, "an array without a buffer was written in place"))?;
        if let Some(bytes) = buffer.get_mut() {
            return write(bytes);
        }
        let mut copy = memory.copy(buffer)?;
        let written = write(&mut copy);
        *buffer = copy.freeze();
        written
    }
}

impl Array {
    pub fn new(heap: &Rc<Heap>, base: Rc<Base>, layout: Layout, access: Access) -> Result<Rc<Self>> {
        Self::of_part(heap, base, layout, None, access)
    }

    #[inline]
    pub fn of_part(
        heap: &Rc<Heap>,
        base: Rc<Base>,
        layout: Layout,
        part: Option<Part>,
        access: Access,
    ) -> Result<Rc<Self>> {
        let _weight = heap.weigh(size_of::<Self>() + 16 * layout.shape.len())?;
        Ok(Rc::new(Self { base, layout: layout.into(), part, access, node: None.into(), _weight }))
    }

    /// Another view of its base.
    #[inline]
    pub fn view(&self, heap: &Rc<Heap>, layout: Layout) -> Result<Rc<Self>> {
        Self::of_part(heap, self.base.clone(), layout, self.part, self.access)
    }

    #[inline]
    pub fn dtype(&self) -> DType {
        if self.part.is_some() { self.base.dtype.real() } else { self.base.dtype }
    }

    #[inline]
    pub fn layout(&self) -> Ref<'_, Layout> {
        self.layout.borrow()
    }

    pub fn rank(&self) -> usize {
        self.layout().shape.len()
    }

    pub fn bytes(&self) -> usize {
        self.layout().size() * self.dtype().size()
    }

    /// Gives it the layout of `other`, which shows the same elements.
    pub fn reshape_as(&self, other: &Self) {
        let layout = other.layout().clone();
        self.layout.replace(layout);
        self.node.take();
    }

    /// `layout`, which is over its base, in elements of its own dtype.
    #[inline]
    pub fn in_own_elements(&self, mut layout: Layout) -> Layout {
        if let Some(part) = self.part {
            layout.strides.iter_mut().for_each(|stride| *stride *= 2);
            layout.offset = 2 * layout.offset + usize::from(part == Part::Imaginary);
        }
        layout
    }

    /// The range of the buffer's bytes that hold its element at this `place` of the base.
    #[inline]
    pub fn bytes_at(&self, place: usize) -> std::ops::Range<usize> {
        let width = self.dtype().size();
        let start =
            place * self.base.dtype.size() + if self.part == Some(Part::Imaginary) { width } else { 0 };
        start..start + width
    }

    /// That element, if the base has a buffer.
    #[inline(always)]
    pub fn element(&self, place: usize) -> Option<Element> {
        let buffer = self.base.buffer()?;
        Some(match buffer[self.bytes_at(place)] {
            [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]).into(),
            [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
            ref bytes => bytes.iter().rev().fold(0, |element, &byte| element << 8 | Element::from(byte)),
        })
    }

    /// Whether it shows all of its base, in C order.
    pub fn is_whole(&self) -> bool {
        let layout = self.layout();
        self.part.is_none() && layout.size() == self.base.size() && layout.is_dense()
    }

    /// Counts a write that is about to be made, or refuses it.
    #[inline]
    pub fn begin_write(&self) -> Result<()> {
        match self.access {
            Access::Scalar => bail!(UnsupportedDtype, "a scalar cannot be changed in place"),
            Access::ReadOnly => {
                bail!(InvalidArgument, "the array is a read-only view; change a .copy() of it")
            }
            Access::Writable if self.base.possible_aliases.any_is_alive() => bail!(
                InvalidArgument,
                "whether this write reaches a reshape of the array depends on how NumPy would lay it out; \
                 take a .copy() before or after the reshape"
            ),
            Access::Writable => self.base.writes.update(|writes| writes + 1),
        }
        Ok(())
    }
}
