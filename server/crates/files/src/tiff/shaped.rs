//! The series of files that tifffile writes, whose descriptions give a shape, as in `{"shape": [2, 3, 64, 64]}`.

use arrayd_tensor::Result;
use serde::Deserialize;

use super::directory::{Directory, File};
use super::page::Page;
use super::series::{Axes, Stack, size};
use super::{damaged, product};

#[derive(Deserialize)]
struct Description {
    shape: Vec<u64>,
    #[serde(default)]
    axes: String,
    /// Whether only the first image has a directory.
    #[serde(default)]
    truncated: bool,
}

pub fn is_description(text: &str) -> bool {
    !text.contains("\"mibi.")
        && (text.starts_with('{') && text.contains("\"shape\":") || text.starts_with("shape="))
}

/// The description of the series that starts with `page`, and its number of images, if the two agree.
fn describe(file: &File, directory: &Directory, page: &Page) -> Result<Option<(Description, u64)>> {
    let Some(text) = file.description(directory, is_description)? else { return Ok(None) };
    let _charge = file.input.memory.charge(8 * text.len())?;
    let description = match text.strip_prefix("shape=") {
        Some(tuple) => {
            let lengths =
                tuple.trim_matches(['(', ')', '[', ']']).split(',').map(|len| len.trim().parse().ok());
            let shape: Option<_> = lengths.collect();
            shape.map(|shape| Description { shape, axes: String::new(), truncated: false })
        }
        None => serde_json::from_str(&text).ok(),
    };
    let description = description.ok_or_else(|| damaged("the shape in its description cannot be read"))?;
    Ok(match product(&description.shape) {
        0 => Some((description, 1)),
        size if size.is_multiple_of(page.size()) => Some((description, size / page.size())),
        _ => None,
    })
}

/// The first series. Descriptions count only if they account for every page of the file.
pub fn stack(file: &File, pages: &[Page]) -> Result<Option<Stack>> {
    let (mut first, mut rest) = (None, pages);
    while let [key, later @ ..] = rest {
        let Some((description, images)) = describe(file, &file.directory(key.offset)?, key)? else {
            return Ok(None);
        };
        let has_pages = images <= rest.len() as u64;
        let spanned =
            if has_pages && description.truncated { 1 } else { images.min(rest.len() as u64) as usize };
        // The images are one run if the second directory comes after all of them.
        let end = key.offset.saturating_add(key.bytes().saturating_mul(images));
        let is_run = later.first().is_some_and(|second| end < second.offset)
            && key.children.is_none()
            && key.plain_run(file)?.is_some();
        let count = if has_pages && !is_run { spanned } else { 1 };
        if !are_children_described(file, &rest[..count])? {
            return Ok(None);
        }
        first.get_or_insert((description, count));
        rest = &rest[spanned..];
    }
    let Some((description, count)) = first else { return Ok(None) };
    let axes = axes(&description, &pages[0], count, pages[0].run(file)?.is_some());
    Stack::of_first(file, pages, count, axes).map(Some)
}

/// Whether the sub-IFDs of `pages`, such as the levels of a pyramid, form described series too.
fn are_children_described(file: &File, pages: &[Page]) -> Result<bool> {
    let Some(children) = pages[0].children else { return Ok(true) };
    if pages.iter().any(|page| page.children.is_none_or(|own| own.count < children.count)) {
        return Ok(false);
    }
    for offset in file.integers(children)?.iter().filter(|&offset| offset >= 8) {
        let Some(directory) = file.directory_if_any(offset)? else { return Ok(false) };
        if describe(file, &directory, &Page::read(file, &directory)?)?.is_none() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The axes of a series of which `count` pages are read. A description that does not suit them gives way to theirs.
fn axes(
    Description { shape, axes: names, .. }: &Description,
    key: &Page,
    count: usize,
    is_run: bool,
) -> Axes {
    let stacked: Axes = (count > 1).then_some(('Q', count as u64)).into_iter().chain(key.axes()).collect();
    if !ends_with_page(shape, &key.shape()) {
        return stacked;
    } else if !shape.is_empty() && names.chars().count() == shape.len() {
        return names.chars().zip(shape.iter().copied()).collect();
    } else if !is_run && size(&stacked) != product(shape) {
        return stacked;
    }
    let mut known = key.axes();
    let named = shape.iter().rev().map(|&len| {
        while len != 1 && known.pop_if(|last| last.1 == 1).is_some() {}
        known.pop_if(|last| last.1 == len).unwrap_or(('Q', len))
    });
    let mut axes: Axes = named.collect();
    axes.reverse();
    axes
}

/// Whether the last axes of `shape` are those of `page`, perhaps with some of length 1 among them.
fn ends_with_page(shape: &[u64], page: &[u64]) -> bool {
    if shape.contains(&0) || page.contains(&0) {
        return shape.contains(&0) && page.contains(&0);
    }
    let mut lengths = shape.iter().rev();
    page.iter()
        .rev()
        .all(|&wanted| lengths.find(|&&len| len == wanted || len != 1).is_none_or(|&len| len == wanted))
}
