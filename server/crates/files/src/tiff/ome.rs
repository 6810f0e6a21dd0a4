//! The images of OME-TIFF, whose description is XML that gives each plane's page.

use std::collections::BTreeMap;
use std::str::FromStr;

use arrayd_tensor::{Result, bail};

use super::damaged;
use super::directory::File;
use super::page::Page;
use super::series::{Axes, Images, Stack, size, squeezed};
use super::xml::{self, Element};

/// A sound file names each page about once. This many times keeps the work linear in one that is not.
const MOST_MENTIONS: usize = 16;

fn is_wanted(name: &str) -> bool {
    const NAMES: &str =
        "Image Pixels Channel TiffData UUID AnnotationRef StructuredAnnotations XMLAnnotation Value Label";
    name.starts_with("Modulo") || NAMES.split(' ').any(|wanted| wanted == name)
}

fn number<T: FromStr>(element: &Element, attribute: &str) -> Result<Option<T>> {
    let parse = |text: &str| {
        text.trim()
            .parse()
            .map_err(|_| damaged(format_args!("{attribute} in its OME-XML is not a valid number")))
    };
    element.get(attribute).map(parse).transpose()
}

/// The first image that has pages of its own shape, if there is one.
pub fn stack(file: &File, pages: &[Page], description: &str) -> Result<Option<Stack>> {
    let Some((root, _charge)) = xml::parse(description, is_wanted, &file.input)? else { return Ok(None) };
    let mut document =
        Document { file, pages, own: own_uuid(&root), mentions: MOST_MENTIONS * (pages.len() + 1024) };
    for image in root.all("Image") {
        for pixels in image.all("Pixels") {
            if let Some(mut stack) = document.stack(pixels)? {
                split_by_modulo(&mut stack.axes, &root, image)?;
                return Ok(Some(Stack { axes: squeezed(stack.axes), ..stack }));
            }
        }
    }
    Ok(None)
}

/// The UUID by which the document refers to its own file. Without one at the root, a set of one file still shows it.
fn own_uuid(root: &Element) -> Option<&str> {
    let blocks =
        root.all("Image").flat_map(|image| image.all("Pixels")).flat_map(|pixels| pixels.all("TiffData"));
    let mut uuids = blocks.flat_map(|block| block.all("UUID")).map(|uuid| uuid.text.as_str());
    root.get("UUID").or_else(|| uuids.next().filter(|&first| uuids.all(|uuid| uuid == first)))
}

struct Document<'a> {
    file: &'a File,
    pages: &'a [Page],
    own: Option<&'a str>,
    /// How many more times a page may be named.
    mentions: usize,
}

impl Document<'_> {
    fn stack(&mut self, pixels: &Element) -> Result<Option<Stack>> {
        let samples =
            pixels.all("Channel").next().map_or(Ok(None), |first| number(first, "SamplesPerPixel"))?;
        let samples = samples.unwrap_or(1u64).max(1);
        let order = pixels.get("DimensionOrder").filter(|order| order.len() == 5 && order.starts_with("XY"));
        let mut axes = Axes::new();
        for name in order.ok_or_else(|| damaged("its OME-XML has no valid DimensionOrder"))?.chars().rev() {
            let len: u64 = number(pixels, &format!("Size{name}"))?
                .ok_or_else(|| damaged(format_args!("its OME-XML has no Size{name}")))?;
            axes.push((name, if name == 'C' { len / samples } else { len }));
        }

        let _charge =
            self.file.input.memory.charge(64 * self.mentions.min(self.most_planes(pixels, &axes)))?;
        let mut planes = self.planes(pixels, &axes[..axes.len() - 2])?;
        let Some(&key) = planes.values().next() else { return Ok(None) };
        let page = &self.pages[key];
        if samples > 1 {
            axes.insert(axes.len() - if page.is_planar { 2 } else { 0 }, ('S', samples));
        }
        let shape: Vec<_> = squeezed(axes.clone()).into_iter().map(|(_, len)| len).collect();
        if !shape.ends_with(&page.shape()) || size(&axes) == 0 {
            return Ok(None);
        }
        planes.split_off(&(size(&axes) / page.size()));
        Ok(Some(Stack { axes, key, images: Images::Pages(planes.into_iter().collect()) }))
    }

    fn most_planes(&self, pixels: &Element, axes: &[(char, u64)]) -> usize {
        let named = pixels.all("TiffData").count().saturating_mul(self.pages.len());
        named.min((size(&axes[..axes.len() - 2]) as usize).saturating_add(self.pages.len()))
    }

    /// The page of each position in the grid of planes `outer` that has one.
    fn planes(&mut self, pixels: &Element, outer: &[(char, u64)]) -> Result<BTreeMap<u64, usize>> {
        let mut planes = BTreeMap::new();
        for block in pixels.all("TiffData") {
            let mut position = Some(0u64);
            for &(name, len) in outer {
                let at: i64 = number(block, &format!("First{name}"))?.unwrap_or(0);
                let at = u64::try_from(at).ok().filter(|&at| at < len);
                position = position.and_then(|position| position.checked_mul(len)?.checked_add(at?));
            }
            // ImageJ leaves the blocks of the planes that it has cropped away.
            let Some(position) = position else { continue };
            if let Some(uuid) = block.all("UUID").next().filter(|uuid| Some(uuid.text.as_str()) != self.own) {
                let name: String = uuid.get("FileName").unwrap_or(&uuid.text).chars().take(100).collect();
                bail!(
                    InvalidArgument,
                    "it is an OME-TIFF file whose image has planes in other files, such as {name:?}, which is not read"
                );
            }
            let first: Option<usize> = number(block, "IFD")?;
            let count = number(block, "PlaneCount")?.or(number(block, "NumPlanes")?).or(first.map(|_| 1));
            let count = count.filter(|&count| count > 0).unwrap_or(self.pages.len());
            let numbers = (first.unwrap_or(0)..self.pages.len()).take(count);
            self.mentions = (self.mentions.checked_sub(numbers.len()))
                .ok_or_else(|| damaged("its OME-XML names the same pages again and again"))?;
            planes.extend((position..u64::MAX).zip(numbers));
        }
        Ok(planes)
    }
}

/// Applies the image's modulo annotation, by which OME folds further axes, such as a lifetime, into Z, C or T.
fn split_by_modulo(axes: &mut Axes, root: &Element, image: &Element) -> Result<()> {
    let Some(id) = image.all("AnnotationRef").next().and_then(|reference| reference.get("ID")) else {
        return Ok(());
    };
    let annotations = root.all("StructuredAnnotations").flat_map(|list| &list.children);
    let is_modulo = |annotation: &&Element| {
        annotation.get("ID") == Some(id)
            && annotation.get("Namespace").is_some_and(|space| space.ends_with("modulo"))
    };
    let values = annotations.filter(is_modulo).last().into_iter().flat_map(|annotation| &annotation.children);
    for along in values.flat_map(|value| &value.children).flat_map(|modulo| &modulo.children).take(3) {
        let Some(name) = along.name.strip_prefix("ModuloAlong") else { continue };
        let count = match (number::<f64>(along, "Start")?, number::<f64>(along, "End")?) {
            (Some(start), Some(end)) => {
                let step = number(along, "Step")?.unwrap_or(1.0);
                ((end + step - start) / step).ceil() as u64
            }
            _ => along.all("Label").count() as u64,
        };
        let inner = match along.get("Type") {
            Some("angle") => 'A',
            Some("phase") => 'P',
            Some("tile") => 'R',
            Some("lifetime") => 'H',
            Some("lambda") => 'E',
            _ => 'Q',
        };
        let at = axes
            .iter()
            .position(|&(axis, len)| name.starts_with(axis) && count > 0 && len.is_multiple_of(count));
        let at = at.ok_or_else(|| {
            damaged(format_args!("{} in its OME-XML does not divide that axis", along.name))
        })?;
        axes[at].1 /= count;
        axes.insert(at + 1, (inner, count));
    }
    Ok(())
}
