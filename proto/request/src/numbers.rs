//! Long lists of plain numbers, in little more room than their tensors take.

use arrayd_tensor::{Allocator, Buffer, BufferMut, DType, Layout, Result, Scalar, Tensor, bail};

use crate::{Arg, MAX_VALUES};

/// A regular list with more numbers than this is packed, since an item of an [`Arg::List`] takes
/// some twenty times the room of its text.
pub const LONG_LIST: usize = 4096;

/// What one number of a mixed list was: one of these three, or else an integer. The note for an
/// integer is what it lost when it was rounded to a float, which is at most 1,024 either way.
type Note = i16;
const BOOL: Note = Note::MAX;
const FLOAT: Note = Note::MAX - 1;
const COMPLEX: Note = Note::MAX - 2;

/// A regular, nested list of numbers, which is not empty. It is still a list and not a tensor:
/// each number comes back exactly as it was given, so `[true, 1, 1.0]` has three different items.
#[derive(Clone, Debug)]
pub struct NumberList {
    /// The numbers, densely, in the dtype that NumPy infers for the outermost list.
    tensor: Tensor,
    /// A [`Note`] for each element of the tensor's buffer, unless all the numbers have its dtype.
    notes: Option<Buffer>,
}

impl NumberList {
    /// The length of the lists at each depth.
    pub fn shape(&self) -> &[usize] {
        self.tensor.shape()
    }

    /// The number of numbers at any depth.
    pub fn size(&self) -> usize {
        self.tensor.size()
    }

    /// The dtype of `np.array(list)`.
    pub fn dtype(&self) -> DType {
        if self.notes.is_none() || self.tensor.is_compact() {
            return self.tensor.dtype();
        }
        self.numbers().map(Scalar::dtype).fold(DType::Bool, DType::promote)
    }

    /// `np.array(list, dtype)`, if that needs no conversion.
    pub fn as_tensor(&self, dtype: DType) -> Option<&Tensor> {
        Some(&self.tensor).filter(|tensor| tensor.dtype() == dtype)
    }

    /// All the numbers, in the order in which they were written.
    pub fn numbers(&self) -> impl Iterator<Item = Scalar> {
        (0..self.size()).map(|position| self.number(position))
    }

    /// The item at `index`, which is in range.
    pub fn item(&self, index: usize) -> Item {
        let layout = self.tensor.layout();
        let [_, inner @ ..] = &layout.shape[..] else { unreachable!("a list has an axis") };
        if inner.is_empty() {
            return Item::Number(self.number(index));
        }
        let offset = layout.offset + index * inner.iter().product::<usize>();
        let layout = Layout { offset, ..Layout::dense(inner) };
        let row = Tensor::strided(self.tensor.dtype(), layout, self.tensor.buffer().clone());
        Item::List(Self { tensor: row.expect("a row lies within its list"), notes: self.notes.clone() })
    }

    /// The items as separate arguments, if a request may have so many and `memory` has room for them.
    pub fn spread(&self, memory: &Allocator) -> Result<Vec<Arg>> {
        let len = self.shape()[0];
        if len > MAX_VALUES {
            bail!(TooLarge, "a list of {len} arguments is past the limit of {MAX_VALUES}");
        }
        let boxed = if self.shape().len() > 1 { size_of::<Self>() } else { 0 };
        let _charge = memory.charge(len * (size_of::<Arg>() + boxed))?;
        let arg = |index| match self.item(index) {
            Item::Number(number) => Arg::Number(number),
            Item::List(row) => Arg::Numbers(row.into()),
        };
        Ok((0..len).map(arg).collect())
    }

    fn number(&self, position: usize) -> Scalar {
        let (dtype, place) = (self.tensor.dtype(), self.tensor.layout().offset + position);
        let stored = Scalar::read(dtype, &self.tensor.buffer()[place * dtype.size()..]);
        let Some(notes) = &self.notes else { return stored };
        match Note::from_le_bytes(notes.as_chunks().0[place]) {
            BOOL => Scalar::Bool(stored.parts().0 != 0.0),
            FLOAT => Scalar::Float(stored.parts().0),
            COMPLEX => stored,
            lost => Scalar::Int(whole(stored) + i128::from(lost)),
        }
    }
}

/// An item of a [`NumberList`].
#[derive(Debug)]
pub enum Item {
    /// At the innermost level.
    Number(Scalar),
    /// At any other.
    List(NumberList),
}

/// The integer that a stored number is.
fn whole(stored: Scalar) -> i128 {
    if let Scalar::Int(value) = stored { value } else { stored.parts().0 as i128 }
}

/// The first of the two passes that pack a list, which finds its dtype.
#[derive(Debug, Default)]
pub struct Survey {
    dtype: Option<DType>,
    is_mixed: bool,
}

impl Survey {
    /// Takes in one number. Returns false for an integer beyond 64 bits, which cannot be packed.
    pub fn add(&mut self, number: Scalar) -> bool {
        let own = number.dtype();
        let so_far = *self.dtype.get_or_insert(own);
        if so_far != own {
            (self.dtype, self.is_mixed) = (Some(so_far.promote(own)), true);
        }
        !matches!(number, Scalar::Int(value) if value < i64::MIN.into() || value > u64::MAX.into())
    }

    /// The bytes that each number will take.
    pub fn width(&self) -> usize {
        self.dtype.map_or(0, DType::size) + if self.is_mixed { size_of::<Note>() } else { 0 }
    }

    /// Begins the second pass over the same `count` numbers.
    pub fn packer(self, count: usize, memory: &Allocator) -> Result<Packer> {
        let dtype = self.dtype.unwrap_or(DType::Float64);
        let elements = memory.alloc(count * dtype.size())?;
        let notes = self.is_mixed.then(|| memory.alloc(count * size_of::<Note>())).transpose()?;
        Ok(Packer { dtype, elements, notes, written: 0 })
    }
}

/// The second pass, which writes the numbers.
#[derive(Debug)]
pub struct Packer {
    dtype: DType,
    elements: BufferMut,
    notes: Option<BufferMut>,
    written: usize,
}

impl Packer {
    /// Writes the next number.
    pub fn push(&mut self, number: Scalar) -> Result<()> {
        let element = &mut self.elements[self.written * self.dtype.size()..];
        number.write(self.dtype, element)?;
        if let Some(notes) = &mut self.notes {
            let note = match number {
                Scalar::Bool(_) => BOOL,
                Scalar::Float(_) => FLOAT,
                Scalar::Complex(..) => COMPLEX,
                Scalar::Int(value) => (value - whole(Scalar::read(self.dtype, element))) as Note,
            };
            notes.as_chunks_mut().0[self.written] = note.to_le_bytes();
        }
        self.written += 1;
        Ok(())
    }

    /// The list, once every number is written.
    pub fn finish(self, shape: &[usize]) -> Result<NumberList> {
        let tensor = Tensor::dense(self.dtype, shape, self.elements.freeze())?;
        Ok(NumberList { tensor, notes: self.notes.map(BufferMut::freeze) })
    }
}
