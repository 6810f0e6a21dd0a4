//! Tells a file's format from its first bytes.

use arrayd_tensor::Result;

use crate::{Container, Input, hdf5, netcdf3, safetensors, tiff};

/// How many of a file's first bytes [`Format::of`] wants.
pub const SIGNATURE_BYTES: usize = 4096;

const HDF5: &[u8] = b"\x89HDF\r\n\x1a\n";

/// Formats that users may take for ones that are read: how each starts, and what it is.
const OTHERS: &[(&[u8], &str)] = &[
    (b"\x0e\x03\x13\x01", "an HDF4 file; convert it with h4toh5"),
    (b"GRIB", "a GRIB file; convert it to NetCDF"),
    (b"SIMPLE  =", "a FITS file"),
    (b"PAR1", "a Parquet file"),
    (b"\x1f\x8b", "a gzip file; decompress it first"),
    (b"BZh", "a bzip2 file; decompress it first"),
    (b"\x28\xb5\x2f\xfd", "a zstd file; decompress it first"),
    (b"\xfd7zXZ\0", "an xz file; decompress it first"),
    (b"\x89PNG", "a PNG picture"),
    (b"\xff\xd8\xff", "a JPEG picture"),
    (b"version https://git-lfs", "a Git LFS pointer; fetch the file that it stands for"),
];

/// A format of files in mounts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// NumPy's npy.
    Npy,
    /// A zip archive: NumPy's npz, or a Zarr store.
    Zip,
    /// NetCDF's classic, 64-bit offset and 64-bit data formats.
    NetCdf3,
    /// HDF5, of which NetCDF-4 is a kind.
    Hdf5,
    /// TIFF and BigTIFF.
    Tiff,
    /// Hugging Face's safetensors.
    Safetensors,
}

impl Format {
    /// The format of the file that starts with `head`, if that shows it.
    pub fn of(head: &[u8]) -> Option<Self> {
        Some(match head {
            [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => Self::Npy,
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Self::Zip,
            [b'C', b'D', b'F', 1 | 2 | 5, ..] => Self::NetCdf3,
            [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..] => Self::Tiff,
            [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Self::Safetensors,
            _ if [0, 512, 1024, 2048]
                .iter()
                .any(|&at| head.get(at..).is_some_and(|rest| rest.starts_with(HDF5))) =>
            {
                Self::Hdf5
            }
            _ => return None,
        })
    }

    /// As [`of`](Self::of), and also finds HDF5's signature behind a long user block.
    pub fn of_file(head: &[u8], input: &Input) -> Result<Option<Self>> {
        if let Some(format) = Self::of(head) {
            return Ok(Some(format));
        }
        let places = (12..64).map(|power| 1 << power).take_while(|at| at + 8 <= input.file.size());
        for at in places {
            if *input.read(at, 8)? == *HDF5 {
                return Ok(Some(Self::Hdf5));
            }
        }
        Ok(None)
    }

    /// What a file is that starts with `head` and has none of these formats, if that is known.
    pub fn other(head: &[u8]) -> Option<&'static str> {
        OTHERS.iter().find(|(start, _)| head.starts_with(start)).map(|(_, what)| *what)
    }

    /// Its name, for messages.
    pub fn name(self) -> &'static str {
        match self {
            Self::Npy => "npy",
            Self::Zip => "zip",
            Self::NetCdf3 => "NetCDF-3",
            Self::Hdf5 => "HDF5 or NetCDF-4",
            Self::Tiff => "TIFF",
            Self::Safetensors => "safetensors",
        }
    }

    /// Parses the start of a file of this format.
    pub fn open(self, input: Input) -> Result<Box<dyn Container>> {
        match self {
            Self::Npy => crate::npy::open(input),
            Self::Zip => crate::npz::open(input),
            Self::NetCdf3 => netcdf3::open(input),
            Self::Hdf5 => hdf5::open(input),
            Self::Tiff => tiff::open(input),
            Self::Safetensors => safetensors::open(input),
        }
    }
}
