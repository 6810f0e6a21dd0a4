//! Makes the codecs of numcodecs from their names and settings, which both versions of Zarr share.

use std::fmt::Display;
use std::sync::Arc;

use arrayd_files::codecs::{
    BitArray, Blosc, Checksum, Codec, Element, Gzip, Lz4, Lzma, LzmaFilter, Numeric, Operation, RawLzma,
    Shuffle, Xz, Zlib, Zstd,
};
use arrayd_files::{Bzip2, Fletcher32};
use arrayd_tensor::{DType, Error, Result, error};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::json;

/// What a codec works on.
pub enum Step {
    /// Bytes, whatever they stand for.
    Bytes(Arc<dyn Codec>),
    /// The elements of an array.
    Filter(Filter),
    /// The bits of floats, which it has rounded. That leaves nothing to decode.
    BitRound,
}

pub struct Filter {
    /// `None` if decoding changes nothing.
    pub codec: Option<Arc<dyn Codec>>,
    pub decoded: Element,
    pub stored: Element,
    /// Whether the stored array has the axes of the decoded one, and is not flattened.
    pub keeps_shape: bool,
}

#[derive(Deserialize)]
struct Types {
    #[serde(alias = "decode_dtype")]
    dtype: Option<String>,
    #[serde(alias = "encode_dtype")]
    astype: Option<String>,
}

#[derive(Deserialize)]
struct Scaling {
    scale: f64,
    offset: f64,
}

#[derive(Deserialize)]
struct ChecksumSettings {
    location: Option<Location>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Location {
    Start,
    End,
}

#[derive(Deserialize)]
struct ShuffleSettings {
    elementsize: Option<i64>,
}

#[derive(Deserialize)]
struct LzmaSettings {
    format: Option<u8>,
    filters: Option<Vec<LzmaFilter>>,
}

pub fn unsupported(codec: impl Display) -> Error {
    error!(InvalidArgument, "the codec {codec} is not supported")
}

/// A codec as the metadata names it.
pub struct Named<'a> {
    pub name: &'a str,
    pub settings: &'a Map<String, Value>,
    /// What the codec takes for the array's dtype where its settings do not say.
    pub dtype: DType,
}

impl Named<'_> {
    /// Most compressed frames describe themselves, so their settings are not read.
    pub fn step(&self) -> Result<Step> {
        let Self { name, settings, .. } = *self;
        Ok(Step::Bytes(match name.strip_prefix("numcodecs.").unwrap_or(name) {
            "blosc" if settings.get("cname").is_some_and(|name| name == "snappy") => {
                return Err(unsupported("\"snappy\" of blosc"));
            }
            "blosc" => Arc::new(Blosc),
            "bz2" => Arc::new(Bzip2),
            "gzip" => Arc::new(Gzip),
            "lz4" => Arc::new(Lz4),
            "lzma" => match self.settings()? {
                LzmaSettings { format: None | Some(1), .. } => Arc::new(Xz),
                LzmaSettings { format: Some(3), filters } => {
                    Arc::new(RawLzma::new(filters.unwrap_or_default())?)
                }
                _ => Arc::new(Lzma),
            },
            "zlib" => Arc::new(Zlib),
            "zstd" => Arc::new(Zstd),
            "adler32" => Arc::new(Checksum::adler32(self.is_first(Location::Start)?)),
            "crc32" => Arc::new(Checksum::crc32(self.is_first(Location::Start)?)),
            "crc32c" => Arc::new(Checksum::crc32c(self.is_first(Location::End)?)),
            "fletcher32" => Arc::new(Fletcher32),
            "shuffle" => {
                let size = self.settings::<ShuffleSettings>()?.elementsize;
                // Only in v3 does zarr-python take the default from the array.
                let default = if name == "shuffle" { 4 } else { self.dtype.size() };
                Arc::new(Shuffle { size: size.map_or(default, |size| size.max(1) as usize) })
            }
            "bitround" => return Ok(Step::BitRound),
            "astype" | "quantize" => return self.numeric(Operation::Cast),
            "delta" => return self.numeric(Operation::Total),
            "fixedscaleoffset" => {
                let Scaling { scale, offset } = self.settings()?;
                return self.numeric(Operation::Unscale { scale, offset });
            }
            "packbits" => {
                let [decoded, stored] =
                    [DType::Bool, DType::UInt8].map(|dtype| Element { dtype, big_endian: false });
                return Ok(Step::Filter(Filter {
                    codec: Some(Arc::new(BitArray)),
                    decoded,
                    stored,
                    keeps_shape: false,
                }));
            }
            _ => return Err(unsupported(format_args!("{name:?}"))),
        }))
    }

    fn settings<T: DeserializeOwned>(&self) -> Result<T> {
        json::typed(self.settings, format_args!("configuration of {:?}", self.name))
    }

    fn is_first(&self, default: Location) -> Result<bool> {
        Ok(self.settings::<ChecksumSettings>()?.location.unwrap_or(default) == Location::Start)
    }

    fn numeric(&self, operation: Operation) -> Result<Step> {
        let Types { dtype, astype } = self.settings()?;
        let own = Element { dtype: self.dtype, big_endian: false };
        let decoded = self.element(dtype.as_deref(), own)?;
        let stored = self.element(astype.as_deref(), decoded)?;
        let codec = Numeric::new(operation, stored, decoded)
            .map_err(|error| error.about(format_args!("the codec {:?}", self.name)))?;
        let is_cast = operation == Operation::Cast;
        let codec = (!is_cast || stored != decoded).then(|| Arc::new(codec) as Arc<dyn Codec>);
        Ok(Step::Filter(Filter { codec, decoded, stored, keeps_shape: is_cast }))
    }

    /// The element that NumPy calls `code`, such as `>i2` or `float32`.
    fn element(&self, code: Option<&str>, default: Element) -> Result<Element> {
        let code_or_name = code.unwrap_or(default.dtype.name());
        let dtype = code_or_name.trim_start_matches(['<', '>', '=', '|']).parse::<DType>().ok();
        let dtype = dtype
            .filter(|dtype| !dtype.is_time() && *dtype != DType::BFloat16)
            .ok_or_else(|| unsupported(format_args!("{:?} with the dtype {code_or_name:?}", self.name)))?;
        Ok(code
            .map_or(default, |code| Element { dtype, big_endian: code.starts_with('>') && dtype.size() > 1 }))
    }
}
