//! Parses HDF5 files.

use arrayd_tensor::{Result, bail};

use crate::{Container, Input};

pub fn open(_input: Input) -> Result<Box<dyn Container>> {
    bail!(InvalidArgument, "it is a HDF5 file, which is not read")
}
