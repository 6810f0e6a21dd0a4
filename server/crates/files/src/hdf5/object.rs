//! Reads an object header: the messages that describe a group, a dataset or a named datatype.

use arrayd_tensor::{BufferMut, Result, bail};

use super::fields::{Fields, damaged};
use super::file::{File, Tally};
use super::fractal_heap::FractalHeap;

/// The types of message.
pub mod kind {
    pub const NIL: u16 = 0;
    pub const DATASPACE: u16 = 1;
    pub const LINK_INFO: u16 = 2;
    pub const DATATYPE: u16 = 3;
    pub const OLD_FILL_VALUE: u16 = 4;
    pub const FILL_VALUE: u16 = 5;
    pub const LINK: u16 = 6;
    pub const EXTERNAL_FILES: u16 = 7;
    pub const LAYOUT: u16 = 8;
    pub const FILTERS: u16 = 11;
    pub const ATTRIBUTE: u16 = 12;
    pub const SHARED_TABLE: u16 = 15;
    pub const CONTINUATION: u16 = 16;
    pub const SYMBOL_TABLE: u16 = 17;
    pub const ATTRIBUTE_INFO: u16 = 21;
    pub const LAST_KNOWN: u16 = 24;
}

/// The flag of a message that only says where the real one is.
pub const SHARED: u8 = 2;

/// The flag of a message without which the object must not be read.
const ESSENTIAL: u8 = 0x80;

pub struct Message {
    pub kind: u16,
    pub flags: u8,
    /// An attribute's place in the order of creation, if the object tracks that.
    pub order: Option<u64>,
    pub bytes: Vec<u8>,
}

impl Message {
    /// Its bytes, or those of the shared message that it stands for.
    pub fn body(&self, file: &File) -> Result<BufferMut> {
        resolve(file, self.kind, &self.bytes, self.flags & SHARED != 0)
    }
}

pub struct Object {
    pub address: u64,
    messages: Vec<Message>,
    tally: Tally,
}

/// How the messages of a header are framed.
#[derive(Clone, Copy)]
struct Framing {
    is_old: bool,
    has_order: bool,
}

impl Object {
    pub fn read(file: &File, address: u64) -> Result<Self> {
        let mut object = Self { address, messages: Vec::new(), tally: file.tally()? };
        let prefix = file.read_up_to(address, 34)?;
        let framing = if let Some(rest) = prefix.strip_prefix(b"OHDR") {
            let mut fields = file.fields(rest);
            fields.version("an object header", 2, 2)?;
            let flags = fields.byte()?;
            fields.take(if flags & 0x20 != 0 { 16 } else { 0 } + if flags & 0x10 != 0 { 4 } else { 0 })?;
            let len = fields.count(1 << (flags & 3))?;
            let start = prefix.len() - fields.rest.len();
            let framing = Framing { is_old: false, has_order: flags & 4 != 0 };
            let block = file.checked(address, len.saturating_add(start), "OHDR")?;
            object.add(file.fields_after(&block, start), framing)?;
            framing
        } else if prefix[0] == 1 {
            let len = file.fields_after(&prefix, 8).count(4)?;
            let framing = Framing { is_old: true, has_order: false };
            object.add(file.fields(&file.read(address + 16, len)?), framing)?;
            framing
        } else {
            return Err(damaged(format_args!("there is no object header at address {address}")));
        };
        object.follow_continuations(file, framing)?;
        Ok(object)
    }

    fn follow_continuations(&mut self, file: &File, framing: Framing) -> Result<()> {
        let mut visits = file.visits()?;
        let mut next = 0;
        while let Some(message) = self.messages.get(next) {
            next += 1;
            if message.kind == kind::CONTINUATION {
                let mut fields = file.fields(&message.bytes);
                let address = fields.target()?;
                let len = fields.length()? as usize;
                visits.enter(address)?;
                if framing.is_old {
                    self.add(file.fields(&file.read(address, len)?), framing)?;
                } else {
                    let block = file.checked(address, len.saturating_sub(4), "OCHK")?;
                    self.add(file.fields_after(&block, 4), framing)?;
                }
            }
        }
        Ok(())
    }

    /// Adds the messages of one block, which may end with a gap too short for another.
    fn add(&mut self, mut fields: Fields, Framing { is_old, has_order }: Framing) -> Result<()> {
        let frame = if is_old { 8 } else { 4 + 2 * usize::from(has_order) };
        while fields.rest.len() >= frame {
            let kind = fields.number(if is_old { 2 } else { 1 })? as u16;
            let len = fields.count(2)?;
            let flags = fields.byte()?;
            fields.take(if is_old { 3 } else { 0 })?;
            let order = has_order.then(|| fields.number(2)).transpose()?;
            let bytes = fields.take(len)?;
            if kind > kind::LAST_KNOWN && flags & ESSENTIAL != 0 {
                bail!(InvalidArgument, "it depends on an HDF5 message of the unknown type {kind}");
            }
            if kind != kind::NIL {
                self.tally.add::<Message>(len)?;
                self.messages.push(Message { kind, flags, order, bytes: bytes.to_vec() });
            }
        }
        Ok(())
    }

    pub fn all(&self, kind: u16) -> impl Iterator<Item = &Message> {
        self.messages.iter().filter(move |message| message.kind == kind)
    }

    pub fn has(&self, kind: u16) -> bool {
        self.all(kind).next().is_some()
    }

    /// The body of its first message of a kind.
    pub fn body(&self, file: &File, kind: u16) -> Result<Option<BufferMut>> {
        self.all(kind).next().map(|message| message.body(file)).transpose()
    }

    /// The same, for a message that it must have.
    pub fn required(&self, file: &File, kind: u16) -> Result<BufferMut> {
        self.body(file, kind)?.ok_or_else(|| damaged(format_args!("an object has no message of type {kind}")))
    }

    pub fn is_group(&self) -> bool {
        self.has(kind::SYMBOL_TABLE) || self.has(kind::LINK_INFO)
    }

    pub fn is_named_datatype(&self) -> bool {
        self.has(kind::DATATYPE) && !self.has(kind::DATASPACE) && !self.has(kind::LAYOUT)
    }

    pub fn is_dataset(&self) -> bool {
        !self.is_group() && !self.is_named_datatype()
    }
}

/// `bytes`, or the message of this kind that they refer to if it `is_shared`. That message is never itself a reference.
pub fn resolve(file: &File, kind: u16, bytes: &[u8], is_shared: bool) -> Result<BufferMut> {
    if !is_shared {
        return file.input.memory.copy(bytes);
    }
    let mut fields = file.fields(bytes);
    let version = fields.version("a shared message", 1, 3)?;
    let is_in_heap = fields.byte()? == 1 && version == 3;
    if is_in_heap {
        return from_shared_heap(file, kind, fields.take(8)?);
    }
    fields.take(if version == 1 { 6 + file.widths.length } else { 0 })?;
    let owner = Object::read(file, fields.target()?)?;
    let message = owner.all(kind).find(|message| message.flags & SHARED == 0);
    file.input.memory.copy(&message.ok_or_else(|| damaged("a shared message is missing"))?.bytes)
}

/// The message with this heap ID in the file's table of shared messages.
pub fn from_shared_heap(file: &File, kind: u16, id: &[u8]) -> Result<BufferMut> {
    let missing = || damaged("its table of shared messages is missing");
    let extension = Object::read(file, file.extension.ok_or_else(missing)?)?;
    let mut fields =
        file.fields_after(&extension.all(kind::SHARED_TABLE).next().ok_or_else(missing)?.bytes, 1);
    let address = fields.target()?;
    let entry_len = 14 + 2 * file.widths.address;
    let table = file.checked(address, 4 + fields.count(1)? * entry_len, "SMTB")?;
    let kind = if kind == kind::OLD_FILL_VALUE { kind::FILL_VALUE } else { kind };
    for entry in table[4..].chunks_exact(entry_len) {
        if file.fields_after(entry, 2).number(2)?.unbounded_shr(kind.into()) & 1 != 0 {
            let heap = file.fields_after(entry, 14 + file.widths.address).target()?;
            return FractalHeap::read(file, heap)?.object(id);
        }
    }
    Err(missing())
}
