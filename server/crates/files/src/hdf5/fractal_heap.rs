//! Reads objects from a fractal heap, which holds the links of a large group and the attributes of an object with many.
//!
//! The heap's bytes lie in a table of blocks. Each row has `width` blocks; those of the first two rows have the starting
//! size, and each later row doubles it. A block past the largest direct size is such a table itself.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use arrayd_tensor::{BufferMut, Result, bail};

use super::btree::Tree;
use super::fields::{Fields, damaged, width_of};
use super::file::File;
use super::lookup3::lookup3;

pub struct FractalHeap<'a> {
    file: &'a File,
    has_checksums: bool,
    /// The tree of objects that are too large for a block.
    huge: Option<u64>,
    width: u64,
    starting_size: u64,
    largest_direct: u64,
    /// The bytes in the offset and the length of an object.
    offset_width: usize,
    len_width: usize,
    root: Option<u64>,
    /// The rows of the root, or zero if it is a direct block.
    root_rows: u64,
    /// The blocks that have been read, by address and length, since objects are not visited in the heap's order.
    blocks: HashMap<(u64, usize), BufferMut>,
}

impl<'a> FractalHeap<'a> {
    pub fn read(file: &'a File, address: u64) -> Result<Self> {
        let (addresses, lengths) = (file.widths.address, file.widths.length);
        if file.signed(address, 9, "FRHP")?[7..] != [0, 0] {
            bail!(
                InvalidArgument,
                "its links are in a compressed heap, which is not read; rewrite it with h5repack"
            );
        }
        let header = file.checked(address, 22 + 3 * addresses + 12 * lengths, "FRHP")?;
        let mut fields = file.fields_after(&header, 9);
        let has_checksums = fields.byte()? & 2 != 0;
        let largest_object = fields.number(4)?;
        fields.length()?;
        let huge = fields.address()?;
        fields.take(addresses + 9 * lengths)?;
        let width = fields.number(2)?;
        let starting_size = fields.length()?;
        let largest_direct = fields.length()?;
        let offset_width = fields.count(2)?.div_ceil(8);
        fields.take(2)?;
        if [width, starting_size, largest_direct]
            .iter()
            .any(|size| !size.is_power_of_two() || *size > 1 << 40)
            || starting_size > largest_direct
        {
            return Err(damaged("a heap has blocks of an impossible size"));
        }
        Ok(Self {
            file,
            has_checksums,
            huge,
            width,
            starting_size,
            largest_direct,
            offset_width,
            len_width: (largest_direct.ilog2().div_ceil(8) as usize).min(width_of(largest_object)),
            root: fields.address()?,
            root_rows: fields.number(2)?,
            blocks: HashMap::new(),
        })
    }

    pub fn object(&mut self, id: &[u8]) -> Result<BufferMut> {
        let mut fields = self.file.fields(id);
        let first = fields.byte()?;
        match first >> 4 {
            0 => self.managed(fields.number(self.offset_width)?, fields.count(self.len_width)?),
            1 => self.huge(fields),
            2 => self.file.input.memory.copy(fields.take(usize::from(first & 15) + 1)?),
            _ => Err(missing()),
        }
    }

    fn huge(&self, mut id: Fields) -> Result<BufferMut> {
        let file = self.file;
        let place_len = file.widths.address + file.widths.length;
        let read = |mut place: Fields| file.read(place.target()?, place.length()? as usize);
        if id.rest.len() >= place_len {
            return read(id);
        }
        let key = id.number(id.rest.len().min(8))?;
        let mut found = None;
        let seek = |record: &[u8]| Ok(file.fields_after(record, place_len).length()?.cmp(&key));
        Tree::read(file, self.huge.ok_or_else(missing)?, 1)?.walk(&seek, &mut |record| {
            found = Some(read(file.fields(record))?);
            Ok(())
        })?;
        found.ok_or_else(missing)
    }

    fn managed(&mut self, mut offset: u64, len: usize) -> Result<BufferMut> {
        let file = self.file;
        let prefix = 5 + file.widths.address + self.offset_width;
        let first_row = self.width * self.starting_size;
        let mut address = self.root.ok_or_else(missing)?;
        let (mut rows, mut size) = (self.root_rows, self.starting_size);
        // A nested table has fewer rows than the number of the row that holds it, so this ends.
        while rows > 0 {
            let row = (offset / first_row).checked_ilog2().map_or(0, |power| u64::from(power) + 1);
            if row >= rows {
                return Err(missing());
            }
            size = self.starting_size << row.saturating_sub(1);
            offset -= if row == 0 { 0 } else { size * self.width };
            let entry = (row * self.width + offset / size) as usize;
            offset %= size;
            let table_len = prefix + (rows * self.width) as usize * file.widths.address;
            let table = self.block(address, table_len, || file.checked(address, table_len, "FHIB"))?;
            address = file.fields_after(table, prefix + entry * file.widths.address).target()?;
            rows = match size > self.largest_direct {
                true => u64::from((size / first_row).checked_ilog2().ok_or_else(missing)?) + 1,
                false => 0,
            };
        }
        let checksum_at = self.has_checksums.then_some(prefix);
        let block = self.block(address, size as usize, || direct_block(file, address, size, checksum_at))?;
        file.input.memory.copy(file.fields_after(block, offset as usize).take(len)?)
    }

    fn block(&mut self, address: u64, len: usize, read: impl FnOnce() -> Result<BufferMut>) -> Result<&[u8]> {
        Ok(match self.blocks.entry((address, len)) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(read()?),
        })
    }
}

/// A direct block's checksum is among its first fields, and is computed as if it were zero.
fn direct_block(file: &File, address: u64, size: u64, checksum_at: Option<usize>) -> Result<BufferMut> {
    let mut block = file.signed(address, size as usize, "FHDB")?;
    if let Some(at) = checksum_at {
        let stated = file.fields_after(&block, at).number(4)?;
        block[at..at + 4].fill(0);
        if u64::from(lookup3(&block)) != stated {
            return Err(damaged(format_args!("the checksum of the block at address {address} is wrong")));
        }
    }
    Ok(block)
}

fn missing() -> arrayd_tensor::Error {
    damaged("an object is missing from a heap")
}
