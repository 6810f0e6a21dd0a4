//! Parses TIFF and BigTIFF files. The array of a file is its first series, as tifffile forms it.

mod compression;
mod directory;
mod fax;
mod imagej;
mod jpeg;
mod layout;
mod libjpeg;
mod ome;
mod page;
mod samples;
mod segment;
mod series;
mod shaped;
mod tag;
mod vendors;
mod xml;

use arrayd_tensor::{DType, Error, Result, Scalar, bail, error};

use self::directory::{Directory, File};
use self::layout::Layout;
use self::series::Series;
use crate::{Array, Attribute, Attributes, Container, Index, Input, Node};

/// A tag with more bytes than this is left out of the attributes.
const LONGEST_ATTRIBUTE: u64 = 128 << 10;

pub fn open(input: Input) -> Result<Box<dyn Container>> {
    let file = File::open(input)?;
    Ok(Box::new(Tiff { series: Series::first(&file)?, file }))
}

struct Tiff {
    file: File,
    series: Series,
}

impl Tiff {
    fn layout(&self, path: &str) -> Result<Layout<'_>> {
        if !path.is_empty() {
            bail!(NotFound, "a TIFF file is one array, and holds no others");
        }
        Layout::new(&self.file, &self.series)
    }

    fn attributes(&self, directory: &Directory) -> Result<Attributes> {
        let mut attributes = Vec::new();
        for &(code, name) in tag::ATTRIBUTES {
            let Some(entry) = directory.find(code) else { continue };
            if !self.file.holds(entry) || entry.bytes() > LONGEST_ATTRIBUTE {
                continue;
            }
            let value = match self.file.text(entry)? {
                Some(text) => Attribute::Text(text.to_string()),
                None if entry.is_integer() => {
                    let values = self.file.integers(entry)?;
                    Attribute::Numbers(
                        DType::Int64,
                        values.iter().map(|n| Scalar::Int((n as i64).into())).collect(),
                    )
                }
                None => Attribute::Numbers(
                    DType::Float64,
                    self.file.floats(entry)?.into_iter().map(Scalar::Float).collect(),
                ),
            };
            attributes.push((name.to_owned(), value));
        }
        Ok(attributes)
    }
}

impl Container for Tiff {
    fn node(&self, path: &str) -> Result<Node> {
        let layout = self.layout(path)?;
        let series = &self.series;
        // tifffile calls every axis that it knows nothing of Q.
        let name = |&axis: &char| {
            let is_unique = series.axes.iter().filter(|&&other| other == axis).count() == 1;
            (is_unique && axis != 'Q').then(|| axis.to_string())
        };
        let dims: Vec<_> = series.axes.iter().map(name).collect();
        Ok(Node::Array(Array {
            dtype: layout.dtype(),
            shape: layout.shape.clone(),
            chunks: layout.chunks()?,
            dims: dims.iter().any(Option::is_some).then_some(dims),
            attrs: self.attributes(&self.file.directory(series.key.offset)?)?,
        }))
    }

    fn index(&self, path: &str) -> Result<Index> {
        self.layout(path)?.index()
    }

    fn follows_cf(&self) -> bool {
        false
    }

    fn format(&self) -> &'static str {
        "TIFF"
    }
}

/// The error for a file that contradicts itself.
fn damaged(fault: impl std::fmt::Display) -> Error {
    error!(InvalidArgument, "the TIFF file is damaged: {fault}")
}

/// The error for a sound file with a `feature` that is not implemented.
fn unsupported(feature: impl std::fmt::Display) -> Error {
    error!(InvalidArgument, "it is a TIFF file with {feature}, which is not read")
}

/// The product of `lengths`, which stops at the largest `u64`.
fn product(lengths: &[u64]) -> u64 {
    lengths.iter().fold(1, |product, &len| product.saturating_mul(len))
}
