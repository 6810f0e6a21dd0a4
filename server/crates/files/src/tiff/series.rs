//! Finds which pages make up a file's first series, and the shape that they have together.

use std::collections::HashSet;

use arrayd_tensor::{MAX_RANK, Result};

use super::directory::File;
use super::page::{Page, Pages};
use super::{damaged, imagej, ome, product, shaped, unsupported, vendors};

/// The tag of NIH Image, all of whose pages are one series.
const NIH_HEADER: u16 = 43314;

/// The name and the length of each axis.
pub type Axes = Vec<(char, u64)>;

/// Where the images of a series are.
pub enum Images {
    /// They follow one another from this offset as plain elements, and may have no directories of their own.
    Run(u64),
    /// In pages: the position of each in the series, in rising order, and its number. Any other position is zeros.
    Pages(Vec<(u64, usize)>),
}

/// What a file's description makes of its pages.
pub struct Stack {
    pub axes: Axes,
    /// The number of the page that says how all are stored.
    pub key: usize,
    pub images: Images,
}

/// An array of pages.
pub struct Series {
    pub shape: Vec<u64>,
    /// tifffile's letter for each axis.
    pub axes: Vec<char>,
    pub key: Page,
    pub images: Images,
    pub pages: Pages,
}

impl Series {
    pub fn first(file: &File) -> Result<Self> {
        let mut pages = Pages::read(file)?;
        let Stack { axes, key, images } = match described(file, &pages)? {
            Some(stack) => stack,
            None => alike(file, &mut pages)?,
        };
        if axes.len() > MAX_RANK {
            return Err(unsupported(format_args!("{} axes", axes.len())));
        }
        let (axes, shape) = axes.into_iter().unzip();
        Ok(Self { shape, axes, key: pages[key].clone(), images, pages })
    }
}

/// The series that the first page describes, or `None` if only the likeness of pages can tell.
fn described(file: &File, pages: &[Page]) -> Result<Option<Stack>> {
    let first = file.directory(file.first)?;
    vendors::refuse_misleading(file, &first)?;
    if file.description(&first, shaped::is_description)?.is_some() {
        return shaped::stack(file, pages);
    }
    vendors::refuse_before_ome(file, &first)?;
    let imagej = file.description(&first, imagej::is_description)?;
    if let Some(xml) = file.text_of(&first, super::tag::DESCRIPTION)?.filter(|text| text.ends_with("OME>")) {
        let stack = ome::stack(file, pages, &xml)?;
        if stack.is_some() || imagej.is_none() {
            return Ok(stack);
        }
    }
    if let Some(description) = imagej {
        return imagej::stack(file, pages, &description);
    }
    vendors::refuse_others(file, &first)?;
    // tifffile looks at only these pages to decide that all are alike.
    let is_like_first = |at: usize| pages.get(at).is_some_and(|page| page.is_like(&pages[0]));
    let is_uniform = pages[0].children.is_none() && [1, 7, pages.len() - 1].into_iter().all(is_like_first);
    let is_lone = pages.len() == 1 && pages[0].children.is_none();
    Ok((is_lone || is_uniform || first.has(NIH_HEADER)).then(|| {
        let count = (pages.len() > 1).then_some(('I', pages.len() as u64));
        let axes = squeezed(count.into_iter().chain(pages[0].axes()).collect());
        Stack { axes, key: 0, images: Images::of(0..pages.len()) }
    }))
}

/// The first page, with every page and sub-IFD that is like it. Overviews and masks are not.
fn alike(file: &File, pages: &mut Pages) -> Result<Stack> {
    let (key, mut members, mut seen) = (pages[0].clone(), Vec::new(), HashSet::new());
    for number in 0..pages.len() {
        if pages[number].is_like(&key) && seen.insert(pages[number].offset) {
            members.push(number);
        }
        let Some(children) = pages[number].children.filter(|&entry| file.holds(entry)) else { continue };
        for offset in file.integers(children)?.iter().filter(|&offset| offset >= 8) {
            let Some(directory) = file.directory_if_any(offset)? else { continue };
            let child = Page::read(file, &directory)?;
            if child.is_like(&key) && seen.insert(offset) {
                members.push(pages.len());
                pages.push(child)?;
            }
        }
    }
    let axes = squeezed([('I', members.len() as u64)].into_iter().chain(key.axes()).collect());
    Ok(Stack { axes, key: 0, images: Images::of(members) })
}

impl Images {
    /// The pages with these numbers, one after another.
    pub fn of(numbers: impl IntoIterator<Item = usize>) -> Self {
        Self::Pages((0..).zip(numbers).collect())
    }
}

impl Stack {
    /// The first `count` pages under `axes`. One plain page stands for as many images as `axes` need, which then follow
    /// it. If the pages do not fill `axes` exactly, they are stacked as tifffile stacks them.
    pub fn of_first(file: &File, pages: &[Page], count: usize, mut axes: Axes) -> Result<Self> {
        if count == 1
            && let Some(start) = pages[0].plain_run(file)?
        {
            return Ok(Self { axes, key: 0, images: Images::Run(start) });
        }
        let (found, wanted) = (pages[0].size().saturating_mul(count as u64), size(&axes));
        if found != wanted && wanted == 0 {
            return Err(damaged("its description gives an empty shape to pages that are not empty"));
        } else if found != wanted && found.is_multiple_of(wanted) {
            axes.insert(0, ('I', found / wanted));
        } else if found != wanted {
            axes = [('I', count as u64)].into_iter().chain(pages[0].axes()).collect();
        }
        Ok(Self { axes, key: 0, images: Images::of(0..count) })
    }
}

/// The number of elements under `axes`.
pub fn size(axes: &[(char, u64)]) -> u64 {
    product(&axes.iter().map(|&(_, len)| len).collect::<Vec<_>>())
}

/// `axes` without those of length 1, but for the rows and the columns.
pub fn squeezed(mut axes: Axes) -> Axes {
    axes.retain(|&(name, len)| len != 1 || matches!(name, 'X' | 'Y'));
    axes
}
