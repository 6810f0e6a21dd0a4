//! Makes the codecs of numcodecs from their names and settings, which both versions of Zarr share.

use std::fmt::Display;
use std::sync::Arc;

use arrayd_files::Fletcher32;
use arrayd_files::codecs::{
    BitArray, BloscSettings, Checksum, Codec, Compression, Element, Lzma, LzmaFilter, Numeric, Operation,
    RawLzma, Shuffle,
};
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
    pub fn step(&self) -> Result<Step> {
        let Self { name, settings, .. } = *self;
        Ok(Step::Bytes(match name.strip_prefix("numcodecs.").unwrap_or(name) {
            "blosc" if settings.get("cname").is_some_and(|name| name == "snappy") => {
                return Err(unsupported("\"snappy\" of blosc"));
            }
            "blosc" => Arc::new(Compression::Blosc(self.blosc())),
            "bz2" => Arc::new(Compression::Bzip2(self.number("level", 1))),
            "gzip" => Arc::new(Compression::Gzip(self.number("level", 1))),
            "lz4" => Arc::new(Compression::Lz4),
            "lzma" => match self.settings()? {
                LzmaSettings { format: None | Some(1), .. } => {
                    Arc::new(Compression::Xz(self.number("preset", 6)))
                }
                LzmaSettings { format: Some(3), filters } => {
                    Arc::new(RawLzma::new(filters.unwrap_or_default())?)
                }
                _ => Arc::new(Lzma),
            },
            "zlib" => Arc::new(Compression::Zlib(self.number("level", 1))),
            "zstd" => Arc::new(Compression::Zstd {
                level: self.number("level", 0),
                checksum: settings.get("checksum") == Some(&Value::Bool(true)),
            }),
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

    /// A setting that only writing needs. Compressed frames describe themselves, so an odd value is no error.
    fn number(&self, setting: &str, default: i32) -> i32 {
        let number = self.settings.get(setting).and_then(Value::as_i64);
        number.and_then(|number| number.try_into().ok()).unwrap_or(default)
    }

    fn blosc(&self) -> BloscSettings {
        let size = |setting, default| self.number(setting, default).max(0) as usize;
        let element = size("typesize", self.dtype.size() as i32);
        let shuffle = match (self.settings.get("shuffle").and_then(Value::as_str), self.number("shuffle", 1))
        {
            (Some("noshuffle"), _) => 0,
            (Some("bitshuffle"), _) => 2,
            // With -1, numcodecs shuffles the bits of single bytes, and the bytes of anything longer.
            (_, -1) => 1 + i32::from(element == 1),
            (_, shuffle) => shuffle,
        };
        let compressor = self.settings.get("cname").and_then(Value::as_str).unwrap_or("lz4").into();
        BloscSettings {
            compressor,
            level: self.number("clevel", 5),
            shuffle,
            element,
            block: size("blocksize", 0),
        }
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
