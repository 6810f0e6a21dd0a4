//! Walks the fixed and extensible arrays that index the chunks of a dataset with at most one unlimited axis.

use arrayd_tensor::Result;

use crate::hdf5::fields::damaged;
use crate::hdf5::file::File;

/// Takes the number of an entry, and its bytes.
type Visit<'a> = &'a mut dyn FnMut(u64, &[u8]) -> Result<()>;

/// The sizes that the blocks of one array share.
struct Blocks<'a> {
    file: &'a File,
    entry_len: usize,
    /// A block with more entries than this keeps them in pages, which follow it and are written only when needed.
    page: usize,
}

impl<'a> Blocks<'a> {
    fn new(file: &'a File, entry_len: u8, page_bits: u8) -> Result<Self> {
        if entry_len == 0 || page_bits > 32 {
            return Err(impossible());
        }
        Ok(Self { file, entry_len: entry_len.into(), page: 1 << page_bits })
    }

    /// The pages in a block of `count` entries, or zero if it has none.
    fn pages(&self, count: usize) -> usize {
        if count > self.page { count.div_ceil(self.page) } else { 0 }
    }

    fn entries(&self, first: u64, bytes: &[u8], visit: Visit) -> Result<()> {
        bytes.chunks_exact(self.entry_len).zip(first..).try_for_each(|(entry, number)| visit(number, entry))
    }

    /// Visits the `count` entries, numbered from `first`, in the pages at `address` that have been written.
    fn paged(
        &self,
        address: u64,
        first: u64,
        count: usize,
        is_written: impl Fn(usize) -> bool,
        visit: Visit,
    ) -> Result<()> {
        for page in (0..self.pages(count)).filter(|&page| is_written(page)) {
            let before = page * self.page;
            let start = address.saturating_add((before * self.entry_len + 4 * page) as u64);
            let bytes = self.file.checked(start, (count - before).min(self.page) * self.entry_len, "")?;
            self.entries(first + before as u64, &bytes, visit)?;
        }
        Ok(())
    }
}

fn bit(bitmap: &[u8], at: usize) -> bool {
    bitmap.get(at / 8).is_some_and(|byte| byte << (at % 8) & 0x80 != 0)
}

fn impossible() -> arrayd_tensor::Error {
    damaged("an index of chunks has an impossible size")
}

/// No file could hold an index with more entries, and sizes that follow from this many do not overflow.
const MOST_ENTRIES: usize = 1 << 48;

pub fn fixed(file: &File, address: u64, visit: Visit) -> Result<()> {
    let header = file.checked(address, 8 + file.widths.length + file.widths.address, "FAHD")?;
    let blocks = Blocks::new(file, header[6], header[7])?;
    let mut fields = file.fields_after(&header, 8);
    let count = fields.length()? as usize;
    let Some(address) = fields.address()? else { return Ok(()) };
    if count > MOST_ENTRIES {
        return Err(impossible());
    }
    let prefix = 6 + file.widths.address;
    match blocks.pages(count) {
        0 => blocks.entries(
            0,
            &file.checked(address, prefix + count * blocks.entry_len, "FADB")?[prefix..],
            visit,
        ),
        pages => {
            let block = file.checked(address, prefix + pages.div_ceil(8), "FADB")?;
            blocks.paged(
                address + block.len() as u64 + 4,
                0,
                count,
                |page| bit(&block[prefix..], page),
                visit,
            )
        }
    }
}

/// The first entries are in the index block. The rest are in data blocks, which come in tiers: tier `t` has
/// `2**(t/2)` blocks of `2**((t+1)/2)` times the smallest size. The index block points to the data blocks of the first
/// tiers, and to a secondary block for each later tier.
pub fn extensible(file: &File, address: u64, visit: Visit) -> Result<()> {
    let width = file.widths.address;
    let header = file.checked(address, 12 + 6 * file.widths.length + width, "EAHD")?;
    let blocks = Blocks::new(file, header[6], header[11])?;
    let [number_bits, inline, smallest, fewest_pointers] = [7, 8, 9, 10].map(|at| usize::from(header[at]));
    let Some(address) = file.fields_after(&header, 12 + 6 * file.widths.length).address()? else {
        return Ok(());
    };
    if !smallest.is_power_of_two()
        || !fewest_pointers.is_power_of_two()
        || number_bits > MOST_ENTRIES.ilog2() as usize
    {
        return Err(impossible());
    }
    let tiers = (1 + number_bits).saturating_sub(smallest.ilog2() as usize);
    let direct_tiers = 2 * fewest_pointers.ilog2() as usize;
    let pointers = 2 * (fewest_pointers - 1) + tiers.saturating_sub(direct_tiers);
    let index = file.checked(address, 6 + width + inline * blocks.entry_len + pointers * width, "EAIB")?;
    let mut index = file.fields_after(&index, 6 + width);
    blocks.entries(0, index.take(inline * blocks.entry_len)?, visit)?;

    let prefix = 6 + width + number_bits.div_ceil(8);
    let mut visits = file.visits()?;
    let mut first = inline as u64;
    for tier in 0..tiers {
        let (count, len) = (1 << (tier / 2), smallest << tier.div_ceil(2));
        let pages = blocks.pages(len);
        let secondary;
        let (bitmap, addresses) = if tier < direct_tiers {
            (None, index.take(count * width)?)
        } else if let Some(address) = index.address()? {
            let bitmap_len = count * pages.div_ceil(8);
            secondary = file.checked(address, prefix + bitmap_len + count * width, "EASB")?;
            let (bitmap, addresses) = secondary[prefix..].split_at(bitmap_len);
            (Some(bitmap), addresses)
        } else {
            (None, &[][..])
        };
        for (at, address) in addresses.chunks_exact(width).enumerate() {
            let Some(address) = file.fields(address).address()? else { continue };
            visits.enter(address)?;
            let first = first + (at * len) as u64;
            if pages == 0 {
                let block = file.checked(address, prefix + len * blocks.entry_len, "EADB")?;
                blocks.entries(first, &block[prefix..], visit)?;
            } else {
                let is_written = |page| bitmap.is_none_or(|bitmap| bit(bitmap, at * pages + page));
                blocks.paged(address.saturating_add(prefix as u64 + 4), first, len, is_written, visit)?;
            }
        }
        first += (count * len) as u64;
    }
    Ok(())
}
