//! Reads a group's links, from a symbol table, from its header, or from a heap with a tree of hashed names.

use std::cmp::Ordering;
use std::collections::HashMap;

use arrayd_tensor::{BufferMut, Result, bail};

use super::btree::{OldTree, Tree};
use super::fields::{Fields, before_zero, damaged, text};
use super::file::{File, Tally, if_readable};
use super::fractal_heap::FractalHeap;
use super::lookup3::lookup3;
use super::object::{Object, kind};

/// The longest name or path that is looked for in the heap of a symbol table.
const LONGEST_NAME: usize = 64 << 10;

#[derive(Clone)]
pub enum Target {
    /// The address of an object.
    Hard(u64),
    /// A path in this file.
    Soft(String),
    /// An object in another file, or a kind of link that a program defined.
    External,
}

pub struct Link {
    pub name: String,
    pub target: Target,
    /// Its place in the order of creation, if the group tracks that.
    order: Option<u64>,
}

/// A group's links, in the order of their creation if that is known, and else of their names.
pub struct Links {
    pub list: Vec<Link>,
    by_name: HashMap<String, usize>,
    by_address: HashMap<u64, usize>,
    _tally: Tally,
}

impl Links {
    /// Reads all the links of `group`, or only the one that is `wanted`, which takes logarithmic time.
    pub fn read(file: &File, group: &Object, wanted: Option<&str>) -> Result<Self> {
        let (mut list, mut tally) = (Vec::new(), file.tally()?);
        // A name that is not UTF-8 is shown with replacement characters, and so cannot be sought by its bytes.
        let sought = wanted.filter(|name| !name.contains(char::REPLACEMENT_CHARACTER)).map(str::as_bytes);
        let mut add = |link: Link| {
            let is_reachable = !link.name.is_empty() && link.name != "." && !link.name.contains('/');
            if is_reachable && wanted.is_none_or(|name| name == link.name) {
                let path_len = if let Target::Soft(path) = &link.target { path.len() } else { 0 };
                tally.add::<(Link, String, [usize; 3])>(2 * link.name.len() + path_len)?;
                list.push(link);
            }
            Ok(())
        };
        visit(file, group, sought, &mut add)?;
        list.sort_unstable_by(|a, b| (a.order, &a.name).cmp(&(b.order, &b.name)));
        let (mut by_name, mut by_address) = (HashMap::new(), HashMap::new());
        for (at, link) in list.iter().enumerate().rev() {
            by_name.insert(link.name.clone(), at);
            if let Target::Hard(address) = link.target {
                by_address.insert(address, at);
            }
        }
        Ok(Self { list, by_name, by_address, _tally: tally })
    }

    pub fn target(&self, name: &str) -> Option<Target> {
        self.by_name.get(name).map(|&at| self.list[at].target.clone())
    }

    /// The name of the first hard link to `address`.
    pub fn name_of(&self, address: u64) -> Option<&str> {
        self.by_address.get(&address).map(|&at| &*self.list[at].name)
    }

    /// The names and addresses of its hard links.
    pub fn objects(&self) -> impl Iterator<Item = (&str, u64)> {
        self.list.iter().filter_map(|link| match link.target {
            Target::Hard(address) => Some((&*link.name, address)),
            Target::Soft(_) | Target::External => None,
        })
    }
}

/// The addresses of up to `count` objects in `group`, found without reading all its links.
pub fn sample(file: &File, group: &Object, count: usize) -> Result<Vec<u64>> {
    let mut addresses = Vec::new();
    let ended = visit(file, group, None, &mut |link| {
        if addresses.len() == count {
            bail!(NotFound, "no more links are wanted");
        }
        if let Target::Hard(address) = link.target {
            addresses.push(address);
        }
        Ok(())
    });
    if_readable(ended)?;
    Ok(addresses)
}

/// Gives `add` every link, or at least any whose name is `sought`.
fn visit(
    file: &File,
    group: &Object,
    sought: Option<&[u8]>,
    add: &mut dyn FnMut(Link) -> Result<()>,
) -> Result<()> {
    if let Some(table) = group.body(file, kind::SYMBOL_TABLE)? {
        return symbol_table(file, file.fields(&table), sought, add);
    }
    let Some(info) = group.body(file, kind::LINK_INFO)? else { return Ok(()) };
    group.all(kind::LINK).try_for_each(|message| add(link(file.fields(&message.bytes))?))?;
    dense(file, file.fields(&info), sought, add)
}

/// Whether `group` records the order in which its links were made.
pub fn tracks_order(group: &Object) -> bool {
    group.all(kind::LINK_INFO).any(|info| info.bytes.get(1).is_some_and(|flags| flags & 1 != 0))
}

fn link(mut fields: Fields) -> Result<Link> {
    fields.version("a link", 1, 1)?;
    let flags = fields.byte()?;
    let kind = if flags & 8 != 0 { fields.byte()? } else { 0 };
    let order = (flags & 4 != 0).then(|| fields.number(8)).transpose()?;
    fields.take(usize::from(flags & 16 != 0))?;
    let len = fields.count(1 << (flags & 3))?;
    let name = text(fields.take(len)?);
    let target = match kind {
        0 => Target::Hard(fields.target()?),
        1 => Target::Soft(text(fields.count(2).and_then(|len| fields.take(len))?)),
        _ => Target::External,
    };
    Ok(Link { name, target, order })
}

fn dense(
    file: &File,
    mut info: Fields,
    sought: Option<&[u8]>,
    add: &mut dyn FnMut(Link) -> Result<()>,
) -> Result<()> {
    info.version("a group", 0, 0)?;
    if info.byte()? & 1 != 0 {
        info.take(8)?;
    }
    let Some(heap) = info.address()? else { return Ok(()) };
    let mut heap = FractalHeap::read(file, heap)?;
    let hash = sought.map(|name| u64::from(lookup3(name)));
    let seek = |record: &[u8]| {
        let found = file.fields(record).number(4)?;
        Ok(hash.map_or(Ordering::Equal, |hash| found.cmp(&hash)))
    };
    Tree::read(file, info.target()?, 5)?
        .walk(&seek, &mut |record| add(link(file.fields(&heap.object(&record[4..])?))?))
}

fn symbol_table(
    file: &File,
    mut table: Fields,
    sought: Option<&[u8]>,
    add: &mut dyn FnMut(Link) -> Result<()>,
) -> Result<()> {
    let root = table.target()?;
    let heap = LocalHeap::read(file, table.target()?)?;
    let seek = |key: &[u8]| match sought {
        Some(name) => Ok(before_zero(&heap.string(file.fields(key).length()?)?).cmp(name)),
        None => Ok(Ordering::Equal),
    };
    let entry_len = file.widths.length + file.widths.address + 24;
    let mut visits = file.visits()?;
    OldTree { file, kind: 0, key_len: file.widths.length }.walk(root, &seek, &mut |_, node| {
        visits.enter(node)?;
        let count = file.fields_after(&file.signed(node, 8, "SNOD")?, 6).count(2)?;
        for entry in file.read(node + 8, count * entry_len)?.chunks_exact(entry_len) {
            let mut fields = file.fields(entry);
            let name = text(before_zero(&heap.string(fields.length()?)?));
            let address = fields.address()?;
            let is_soft = fields.number(4)? == 2;
            fields.take(4)?;
            let target = match address {
                _ if is_soft => Target::Soft(text(before_zero(&heap.string(fields.number(4)?)?))),
                Some(address) => Target::Hard(address),
                None => return Err(damaged("a link has no address")),
            };
            add(Link { name, target, order: None })?;
        }
        Ok(())
    })
}

/// The strings of a symbol table.
struct LocalHeap<'a> {
    file: &'a File,
    address: u64,
    len: u64,
}

impl<'a> LocalHeap<'a> {
    fn read(file: &'a File, address: u64) -> Result<Self> {
        let header = file.signed(address, 8 + 2 * file.widths.length + file.widths.address, "HEAP")?;
        let mut fields = file.fields_after(&header, 8);
        let len = fields.length()?;
        fields.length()?;
        Ok(Self { file, address: fields.target()?, len })
    }

    /// Bytes from `offset` on, among which is the zero that ends the string.
    fn string(&self, offset: u64) -> Result<BufferMut> {
        let rest = self.len.saturating_sub(offset) as usize;
        for len in [64, 1024, LONGEST_NAME] {
            let bytes = self.file.read(self.address.saturating_add(offset), rest.min(len))?;
            if bytes.contains(&0) {
                return Ok(bytes);
            }
        }
        Err(damaged("a link's name has no end"))
    }
}
