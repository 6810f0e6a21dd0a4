//! Inputs that arrive apart from their request: decoded as they come, and gathered by name.

use std::collections::HashSet;

use arrayd_formats::Decoder;
use arrayd_memory::{Charge, Memory};
use arrayd_request::Arg;
use arrayd_tensor::{Result, Tensor, bail};

use crate::tasks::bulk;

/// What an input costs beyond its name and its value: its place in two tables, and a layout.
const INPUT_BYTES: usize = 1024;

/// How many bytes of work a byte counts for if it may be compressed. So only 2 KiB of such input are decoded on an
/// async worker, which is too little for any compression ratio to make into long work.
const INFLATION: usize = 32;

/// A tensor on its way in.
pub struct Upload {
    decoder: Decoder,
    received: usize,
}

impl Upload {
    /// An upload that feeds `decoder`.
    pub fn new(decoder: Decoder) -> Self {
        Self { decoder, received: 0 }
    }

    /// Takes the next bytes.
    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        self.received += bytes.len();
        // Most pieces are only copied, which is some thirty times quicker than parsing them.
        let work = if self.decoder.may_inflate() { bytes.len() * INFLATION } else { bytes.len() / 32 };
        bulk(work, || self.decoder.push(bytes))
    }

    /// The tensor. Call this only once the upload has ended cleanly.
    pub fn finish(self) -> Result<Tensor> {
        let work = if self.decoder.may_inflate() { self.received * INFLATION } else { self.received / 4 };
        bulk(work, || self.decoder.finish())
    }
}

/// Values with distinct names. A stream can bring any number of them, so they are charged for.
pub struct Inputs {
    values: Vec<(String, Arg)>,
    names: HashSet<String>,
    charge: Charge,
}

impl Inputs {
    /// No values yet.
    pub fn new(memory: &Memory) -> Result<Self> {
        Ok(Self { values: Vec::new(), names: HashSet::new(), charge: memory.charge(0)? })
    }

    /// Adds a value, unless its name is taken.
    pub fn add(&mut self, name: String, value: Arg) -> Result<()> {
        self.charge.resize(self.charge.bytes() + INPUT_BYTES + 2 * name.len() + value.footprint())?;
        if !self.names.insert(name.clone()) {
            bail!(InvalidArgument, "{name:?} is given twice");
        }
        self.values.push((name, value));
        Ok(())
    }

    /// Adds each of `values`.
    pub fn extend(&mut self, values: Vec<(String, Arg)>) -> Result<()> {
        values.into_iter().try_for_each(|(name, value)| self.add(name, value))
    }

    /// The values, in the order that they were added.
    pub fn finish(self) -> Vec<(String, Arg)> {
        self.values
    }
}
