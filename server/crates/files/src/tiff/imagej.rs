//! The hyperstacks of ImageJ, whose descriptions have lines such as `slices=5`.

use arrayd_tensor::Result;

use super::directory::File;
use super::page::Page;
use super::series::{Axes, Stack, squeezed};
use super::{damaged, product, unsupported};

pub fn is_description(text: &str) -> bool {
    text.starts_with("ImageJ=") || text.starts_with("SCIFIO=")
}

/// The hyperstack, or `None` if the description does not suit the file.
pub fn stack(file: &File, pages: &[Page], description: &str) -> Result<Option<Stack>> {
    let value = |key: &str| {
        let mut lines = description.split(['\n', '\r']).rev().filter_map(|line| line.split_once('='));
        lines.find_map(|(name, value)| (name.trim() == key).then(|| value.trim()))
    };
    let count = |key| match value(key).map(str::parse::<i64>) {
        None => Ok(1),
        Some(Ok(count)) => Ok(count.max(0) as u64),
        Some(Err(_)) => Err(damaged(format_args!("ImageJ's {key} is not a whole number"))),
    };
    let (frames, slices, mut channels) = (count("frames")?, count("slices")?, count("channels")?);
    let declared = count("images")?;
    if [frames, slices, channels, declared].contains(&0) {
        return Ok(None);
    }

    // Some writers count the samples of a pixel as channels.
    let key = &pages[0];
    let [planes, .., samples] = key.storage.shape;
    let mut images = product(&[frames, slices]);
    if planes != channels && declared == images && samples == channels {
        channels = 1;
    } else if planes != channels {
        images = images.saturating_mul(channels);
    }
    if images == 1 {
        images = pages.len() as u64;
    }

    // ImageJ writes all the images after the first directory, and no other directory at all beyond 4 GiB.
    let is_run = match key
        .plain_run(file)?
        .map(|start| start.saturating_add(key.bytes().saturating_mul(images)))
    {
        None => false,
        Some(end) if end > file.size() && pages.len() == 1 && declared > 1 => {
            return Err(damaged(format_args!("it is cut short, and lacks some of its {declared} images")));
        }
        Some(end) if end > file.size() => return Ok(None),
        Some(end) => images == 1 || pages.get(1).is_none_or(|second| end <= second.offset),
    };

    let order = value("order").unwrap_or_default().to_ascii_uppercase();
    let order =
        ["CTZ", "ZCT", "ZTC", "TCZ", "TZC"].into_iter().find(|&known| known == order).unwrap_or("CZT");
    let length = |name| match name {
        'T' => frames,
        'Z' => slices,
        _ => channels,
    };
    let mut axes: Axes = vec![('I', (images / product(&[frames, slices, channels])).max(1))];
    axes.extend(order.chars().rev().map(|name| (name, length(name))));
    let mut page_axes = key.axes();
    if planes > 1 {
        if axes.pop_if(|last| last.0 == 'C').is_none() {
            return Err(unsupported(format_args!("planar samples in ImageJ's order {order}")));
        }
        page_axes[0].0 = 'C';
    }
    axes.extend(page_axes);
    Stack::of_first(file, pages, if is_run { 1 } else { pages.len() }, squeezed(axes)).map(Some)
}
