//! Reads values of variable length, such as strings, from the collections of the global heap.

use std::collections::HashMap;
use std::ops::Range;

use arrayd_tensor::{BufferMut, Result};

use super::fields::damaged;
use super::file::{File, Tally};

/// The most collections that are kept.
const KEPT: usize = 16;

/// The collections that were read lately. Neighbouring objects keep their values in the same few.
#[derive(Default)]
pub struct GlobalHeap {
    collections: HashMap<u64, Collection>,
}

struct Collection {
    bytes: BufferMut,
    objects: HashMap<u64, Range<usize>>,
    _tally: Tally,
}

impl GlobalHeap {
    /// The items of `size` bytes to which an element of variable length refers.
    pub fn value(&mut self, file: &File, element: &[u8], size: usize) -> Result<&[u8]> {
        let mut fields = file.fields(element);
        let len = fields.count(4)? * size;
        let Some(address) = fields.address()?.filter(|&address| address != 0 && len > 0) else {
            return Ok(&[]);
        };
        if !self.collections.contains_key(&address) {
            if self.collections.len() == KEPT {
                self.collections.clear();
            }
            self.collections.insert(address, Collection::read(file, address)?);
        }
        let Collection { bytes, objects, .. } = &self.collections[&address];
        let value = objects.get(&fields.number(4)?).and_then(|range| bytes[range.clone()].get(..len));
        value.ok_or_else(|| damaged("a value is missing from its global heap"))
    }
}

impl Collection {
    fn read(file: &File, address: u64) -> Result<Self> {
        // The collection and each of its objects start with eight bytes and a length.
        let prefix = (8 + file.widths.length).next_multiple_of(8);
        let len = file.fields_after(&file.signed(address, prefix, "GCOL")?, 8).length()?;
        let bytes = file.read(address, len as usize)?;
        let (mut objects, mut tally) = (HashMap::new(), file.tally()?);
        let mut fields = file.fields_after(&bytes, prefix);
        while let Ok(head) = fields.take(prefix)
            && let index @ 1.. = file.fields(head).number(2)?
        {
            let start = bytes.len() - fields.rest.len();
            let len = fields.padded(file.fields_after(head, 8).length()? as usize, 8)?.len();
            tally.add::<(u64, Range<usize>)>(0)?;
            objects.insert(index, start..start + len);
        }
        Ok(Self { bytes, objects, _tally: tally })
    }
}
