//! Walks the two versions of HDF5's B-trees. A node's level is below its parent's, which bounds the recursion.

use std::cmp::Ordering;

use arrayd_tensor::Result;

use super::fields::{damaged, width_of};
use super::file::{File, Visits};

/// More levels than a tree of 2**64 records needs.
const DEEPEST: usize = 64;

/// Says how a key or a record compares with what is sought. One that always says `Equal` seeks everything.
pub type Seek<'a> = &'a dyn Fn(&[u8]) -> Result<Ordering>;

pub const EVERYTHING: Seek = &|_| Ok(Ordering::Equal);

/// A tree of version 1, whose nodes alternate keys and children, with a key at each end.
pub struct OldTree<'a> {
    pub file: &'a File,
    /// 0 for the nodes of a group, and 1 for chunks.
    pub kind: u8,
    pub key_len: usize,
}

impl OldTree<'_> {
    /// Gives `visit` each child of a leaf whose two keys may enclose what is sought, with the key before it.
    pub fn walk(&self, root: u64, seek: Seek, visit: &mut dyn FnMut(&[u8], u64) -> Result<()>) -> Result<()> {
        self.node(root, DEEPEST, &mut self.file.visits()?, seek, visit)
    }

    fn node(
        &self,
        address: u64,
        parent_level: usize,
        visits: &mut Visits,
        seek: Seek,
        visit: &mut dyn FnMut(&[u8], u64) -> Result<()>,
    ) -> Result<()> {
        let Self { file, kind, key_len } = *self;
        visits.enter(address)?;
        let prefix = file.signed(address, 8 + 2 * file.widths.address, "TREE")?;
        let level = usize::from(prefix[5]);
        if prefix[4] != kind || level >= parent_level || (parent_level < DEEPEST && level + 1 != parent_level)
        {
            return Err(damaged(format_args!("the B-tree node at address {address} is out of place")));
        }
        let count = file.fields_after(&prefix, 6).count(2)?;
        let body =
            file.read(address + prefix.len() as u64, count * (key_len + file.widths.address) + key_len)?;
        let mut fields = file.fields(&body);
        let mut before = fields.take(key_len)?;
        for _ in 0..count {
            let child = fields.target()?;
            let after = fields.take(key_len)?;
            if seek(after)?.is_ge() {
                if seek(before)?.is_gt() {
                    break;
                } else if level == 0 {
                    visit(before, child)?;
                } else {
                    self.node(child, level, visits, seek, visit)?;
                }
            }
            before = after;
        }
        Ok(())
    }
}

/// A tree of version 2, which has records in its inner nodes too.
pub struct Tree<'a> {
    file: &'a File,
    pub record_len: usize,
    root: Option<u64>,
    root_count: usize,
    /// The bytes in the number of a child's records.
    count_width: usize,
    /// For each level from the leaves up, the bytes in which a parent gives the number of records in and below a node.
    total_widths: Vec<usize>,
}

impl<'a> Tree<'a> {
    /// Reads the header of a tree whose records must be of this `kind`.
    pub fn read(file: &'a File, address: u64, kind: u8) -> Result<Self> {
        let header = file.checked(address, 18 + file.widths.address + file.widths.length, "BTHD")?;
        let mut fields = file.fields_after(&header, 6);
        let room = fields.count(4)?.saturating_sub(10);
        let record_len = fields.count(2)?;
        let depth = fields.count(2)?;
        fields.take(2)?;
        if header[5] != kind || record_len == 0 || depth >= DEEPEST {
            return Err(damaged(format_args!("the B-tree at address {address} is of the wrong kind")));
        }
        // The widths follow from how many records would fit.
        let mut total = (room / record_len) as u64;
        let count_width = width_of(total);
        let mut total_widths = vec![0];
        for level in 0..depth {
            let pointer = file.widths.address + count_width + total_widths[level];
            let most = (room.saturating_sub(pointer) / (record_len + pointer)) as u64;
            total = total.saturating_mul(most + 1).saturating_add(most);
            total_widths.push(width_of(total));
        }
        Ok(Self {
            file,
            record_len,
            root: fields.address()?,
            root_count: fields.count(2)?,
            count_width,
            total_widths,
        })
    }

    /// Gives `visit` each record that is sought, in order.
    pub fn walk(&self, seek: Seek, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let Some(root) = self.root else { return Ok(()) };
        self.node(root, self.root_count, self.total_widths.len() - 1, &mut self.file.visits()?, seek, visit)
    }

    fn node(
        &self,
        address: u64,
        count: usize,
        level: usize,
        visits: &mut Visits,
        seek: Seek,
        visit: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        visits.enter(address)?;
        let (pointer_len, signature) = match level {
            0 => (0, "BTLF"),
            _ => (self.file.widths.address + self.count_width + self.total_widths[level - 1], "BTIN"),
        };
        let records_len = count * self.record_len;
        let block = self.file.checked(address, 6 + records_len + (count + 1) * pointer_len, signature)?;
        let (records, pointers) = block[6..].split_at(records_len);
        let mut records = records.chunks_exact(self.record_len);
        for at in 0..=count {
            let record = records.next();
            let order = record.map_or(Ok(Ordering::Greater), seek)?;
            if level > 0 && order.is_ge() {
                let mut pointer = self.file.fields_after(pointers, at * pointer_len);
                self.node(
                    pointer.target()?,
                    pointer.count(self.count_width)?,
                    level - 1,
                    visits,
                    seek,
                    visit,
                )?;
            }
            match (record, order) {
                (Some(record), Ordering::Equal) => visit(record)?,
                (_, Ordering::Greater) => break,
                _ => {}
            }
        }
        Ok(())
    }
}
