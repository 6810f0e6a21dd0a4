//! Parses TIFF files.

use arrayd_tensor::{Result, bail};

use crate::{Container, Input};

pub fn open(_input: Input) -> Result<Box<dyn Container>> {
    bail!(InvalidArgument, "it is a TIFF file, which is not read")
}
