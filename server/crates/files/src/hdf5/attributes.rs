//! Reads an object's attributes, from its header or from a heap with a tree of hashed names.

use arrayd_tensor::{BufferMut, Result, Scalar};

use super::Hdf5;
use super::btree::{EVERYTHING, Tree};
use super::dataspace::Dataspace;
use super::datatype::{Class, Datatype, Number};
use super::fields::{Fields, before_zero, text};
use super::file::{File, Tally, if_readable};
use super::fractal_heap::FractalHeap;
use super::object::{Object, SHARED, from_shared_heap, kind, resolve};
use crate::{Attribute, Attributes};

/// Attributes with more elements than this, or more bytes of text, are left out.
const LONGEST: usize = 1 << 20;

/// Whose view of attributes to give.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// h5py's. A damaged attribute is left out, since the numbers do not depend on it.
    Hdf5,
    /// netCDF4-python's. A damaged attribute is an error, since it might say how to decode the numbers.
    NetCdf,
}

/// An attribute's message, of which only the name has been parsed.
struct Stored {
    name: String,
    order: Option<u64>,
    message: BufferMut,
}

/// What follows the name in an attribute's message.
struct Contents<'a> {
    datatype: Datatype,
    space: Dataspace,
    elements: &'a [u8],
}

/// The attributes of one object, in the order of their creation if that is known, and else of their names.
pub struct StoredAttributes<'a> {
    hdf5: &'a Hdf5,
    dialect: Dialect,
    list: Vec<Stored>,
    tally: Tally,
}

impl<'a> StoredAttributes<'a> {
    pub fn read(hdf5: &'a Hdf5, object: &Object, dialect: Dialect) -> Result<Self> {
        let mut attributes = Self { hdf5, dialect, list: Vec::new(), tally: hdf5.file.tally()? };
        let gathered = attributes.gather(object).map(Some);
        dialect.tolerate(gathered)?;
        attributes.list.sort_unstable_by(|a, b| (a.order, &a.name).cmp(&(b.order, &b.name)));
        Ok(attributes)
    }

    fn gather(&mut self, object: &Object) -> Result<()> {
        let file = &self.hdf5.file;
        for message in object.all(kind::ATTRIBUTE) {
            self.add(message.body(file)?, message.order)?;
        }
        let Some(info) = object.body(file, kind::ATTRIBUTE_INFO)? else { return Ok(()) };
        let mut info = file.fields_after(&info, 1);
        let has_order = info.byte()? & 1 != 0;
        info.take(if has_order { 2 } else { 0 })?;
        let Some(heap) = info.address()? else { return Ok(()) };
        let mut heap = FractalHeap::read(file, heap)?;
        Tree::read(file, info.target()?, 8)?.walk(EVERYTHING, &mut |record| {
            let mut fields = file.fields(record);
            let id = fields.take(8)?;
            let is_shared = fields.byte()? & SHARED != 0;
            let message =
                if is_shared { from_shared_heap(file, kind::ATTRIBUTE, id) } else { heap.object(id) };
            self.add(message?, Some(fields.number(4)?).filter(|_| has_order))
        })
    }

    fn add(&mut self, message: BufferMut, order: Option<u64>) -> Result<()> {
        let name = text(before_zero(Frame::parse(self.hdf5.file.fields(&message))?.name));
        self.tally.add::<(Stored, Attribute)>(2 * name.len())?;
        self.list.push(Stored { name, order, message });
        Ok(())
    }

    fn find(&self, name: &str) -> Option<&Stored> {
        self.list.iter().find(|stored| stored.name == name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    /// All that can be represented.
    pub fn values(&self) -> Result<Attributes> {
        let (mut values, mut tally) = (Vec::new(), self.hdf5.file.tally()?);
        for stored in &self.list {
            if let Some(value) = self.dialect.tolerate(self.value(stored, &mut tally))? {
                values.push((stored.name.clone(), value));
            }
        }
        Ok(values)
    }

    pub fn get(&self, name: &str) -> Result<Option<Attribute>> {
        let Some(stored) = self.find(name) else { return Ok(None) };
        self.dialect.tolerate(self.value(stored, &mut self.hdf5.file.tally()?))
    }

    pub fn text(&self, name: &str) -> Result<Option<String>> {
        Ok(if let Some(Attribute::Text(text)) = self.get(name)? { Some(text) } else { None })
    }

    /// Whether the object is a dimension scale, which holds the coordinates along an axis of other datasets.
    pub fn is_scale(&self) -> Result<bool> {
        Ok(self.text("CLASS")?.is_some_and(|class| class == "DIMENSION_SCALE"))
    }

    /// For each of `rank` axes, the address of the first dimension scale that is attached to it.
    pub fn scales(&self, rank: usize) -> Result<Vec<Option<u64>>> {
        let file = &self.hdf5.file;
        let read = |stored| {
            let Contents { datatype, space, elements } = Contents::parse(file, stored)?;
            if !matches!(datatype.class, Class::References) || space.count() != rank {
                return Ok(None);
            }
            let mut heap = self.hdf5.global_heap.lock();
            let first =
                |element| Ok(file.fields(heap.value(file, element, file.widths.address)?).target().ok());
            elements.chunks_exact(datatype.size).map(first).collect::<Result<_>>().map(Some)
        };
        let scales = self.dialect.tolerate(self.find("DIMENSION_LIST").map_or(Ok(None), read))?;
        Ok(scales.unwrap_or_else(|| vec![None; rank]))
    }

    fn value(&self, stored: &Stored, tally: &mut Tally) -> Result<Option<Attribute>> {
        let file = &self.hdf5.file;
        let Contents { datatype, space, elements } = Contents::parse(file, stored)?;
        if let Class::Number(number) = &datatype.class {
            return numbers(number, elements, tally);
        }
        if !matches!(datatype.class, Class::FixedString { .. } | Class::String) || space.count() > LONGEST {
            return Ok(None);
        }
        let (mut texts, mut total) = (Vec::new(), 0);
        let mut heap = self.hdf5.global_heap.lock();
        for element in elements.chunks_exact(datatype.size) {
            let bytes = match datatype.class {
                Class::FixedString { has_spaces: true } => element.trim_ascii_end(),
                Class::FixedString { .. } => element,
                _ => heap.value(file, element, 1)?,
            };
            total += bytes.len();
            if total > LONGEST {
                return Ok(None);
            }
            tally.add::<String>(6 * bytes.len())?;
            // netCDF4-python drops zeros, where h5py stops at the first.
            texts.push(match self.dialect {
                Dialect::NetCdf => text(bytes).replace('\0', ""),
                Dialect::Hdf5 => text(before_zero(bytes)),
            });
        }
        let is_one = space.shape.is_empty() || (self.dialect == Dialect::NetCdf && texts.len() <= 1);
        Ok(Some(if is_one {
            Attribute::Text(texts.pop().unwrap_or_default())
        } else {
            Attribute::Texts(texts)
        }))
    }
}

impl Dialect {
    fn tolerate<T>(self, result: Result<Option<T>>) -> Result<Option<T>> {
        match self {
            Self::Hdf5 => Ok(if_readable(result)?.flatten()),
            Self::NetCdf => result,
        }
    }
}

fn numbers(number: &Number, elements: &[u8], tally: &mut Tally) -> Result<Option<Attribute>> {
    let (dtype, size) = (number.dtype, number.stored_size());
    if dtype.is_time() || elements.len() / size > LONGEST {
        return Ok(None);
    }
    tally.add::<()>(elements.len() / size * size_of::<Scalar>())?;
    let read = |stored| Scalar::read(dtype, &number.element(stored));
    Ok(Some(Attribute::Numbers(dtype, elements.chunks_exact(size).map(read).collect())))
}

/// The parts of an attribute's message.
struct Frame<'a> {
    /// Bit 0 says that the datatype is shared, and bit 1 that the dataspace is.
    flags: u8,
    name: &'a [u8],
    datatype: &'a [u8],
    space: &'a [u8],
    elements: &'a [u8],
}

impl<'a> Frame<'a> {
    fn parse(mut fields: Fields<'a>) -> Result<Self> {
        let version = fields.version("an attribute", 1, 3)?;
        let flags = fields.byte()?;
        let lens = [fields.count(2)?, fields.count(2)?, fields.count(2)?];
        fields.take(usize::from(version == 3))?;
        let (unit, flags) = if version == 1 { (8, 0) } else { (1, flags) };
        let [name, datatype, space] = lens.map(|len| fields.padded(len, unit));
        Ok(Self { flags, name: name?, datatype: datatype?, space: space?, elements: fields.rest })
    }
}

impl<'a> Contents<'a> {
    fn parse(file: &File, stored: &'a Stored) -> Result<Self> {
        let frame = Frame::parse(file.fields(&stored.message))?;
        let datatype = resolve(file, kind::DATATYPE, frame.datatype, frame.flags & 1 != 0)?;
        let datatype = Datatype::parse(file.fields(&datatype))?;
        let space = resolve(file, kind::DATASPACE, frame.space, frame.flags & 2 != 0)?;
        let space = Dataspace::parse(file.fields(&space))?;
        let elements = file.fields(frame.elements).take(space.count().saturating_mul(datatype.size))?;
        Ok(Self { datatype, space, elements })
    }
}
