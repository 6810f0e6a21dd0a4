//! Parses NetCDF-3 files.

use arrayd_tensor::{Result, bail};

use crate::{Container, Input};

pub fn open(_input: Input) -> Result<Box<dyn Container>> {
    bail!(InvalidArgument, "it is a NetCDF-3 file, which is not read")
}
