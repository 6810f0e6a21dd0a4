//! Reads the header of a NetCDF-3 file, whose numbers are big-endian and whose fields are padded to four bytes.

use arrayd_formats::to_little_endian;
use arrayd_tensor::{BufferMut, Charge, DType, Error, MAX_RANK, Result, Scalar, bail, error};

use crate::{Attribute, Attributes, Input};

const DIMENSIONS: u64 = 10;
const VARIABLES: u64 = 11;
const ATTRIBUTES: u64 = 12;

/// The longest name that netCDF-C allows is 256 bytes, but other writers do not check.
const LONGEST_NAME: u64 = 4096;

/// Attributes with more bytes or numbers than this are left out.
const LONGEST_ATTRIBUTE: u64 = 1 << 20;

/// What a file says of itself. Attributes are only located, since a request seldom needs those of every variable.
pub struct Header {
    /// 1 for the classic format, 2 for 64-bit offsets and 5 for 64-bit data.
    pub version: u8,
    /// The number of records, unless the file was written as a stream and does not say.
    pub records: Option<u64>,
    pub dimensions: Vec<Dimension>,
    /// The offset of the list of global attributes.
    pub attributes: u64,
    pub variables: Vec<Variable>,
    _charge: Charge,
}

pub struct Dimension {
    pub name: String,
    /// Zero marks the record dimension.
    pub len: u64,
}

pub struct Variable {
    pub name: String,
    /// Indices into [`Header::dimensions`].
    pub dimensions: Vec<usize>,
    /// The offset of its list of attributes.
    pub attributes: u64,
    /// `None` stands for `char`.
    pub dtype: Option<DType>,
    /// The offset of its first element.
    pub begin: u64,
}

impl Header {
    pub fn read(input: &Input) -> Result<Self> {
        let version = input.read(3, 1)?[0];
        let mut fields = Fields::new(input, version, 4)?;
        let streaming = if version == 5 { u64::MAX } else { u32::MAX.into() };
        let records = Some(fields.count()?).filter(|&count| count != streaming);
        let dimensions =
            fields.list(DIMENSIONS, |fields| Ok(Dimension { name: fields.name()?, len: fields.count()? }))?;
        let attributes = fields.skip_attributes()?;
        let variables = fields.list(VARIABLES, |fields| fields.variable(&dimensions))?;
        if let Some(variable) = variables.iter().find(|variable| variable.begin < fields.at) {
            return Err(damaged(&format!("puts the variable '{}' inside itself", variable.name)));
        }
        Ok(Self { version, records, dimensions, attributes, variables, _charge: fields.charge })
    }

    /// The attributes in the list at `offset`.
    pub fn attributes_at(&self, offset: u64, input: &Input) -> Result<Attributes> {
        let list = Fields::new(input, self.version, offset)?.list(ATTRIBUTES, Fields::attribute)?;
        Ok(list.into_iter().flatten().collect())
    }
}

fn damaged(fault: &str) -> Error {
    error!(InvalidArgument, "the NetCDF-3 file is damaged: its header {fault}")
}

/// A place in the header, and the charge for what has been built from it.
struct Fields<'a> {
    input: &'a Input,
    version: u8,
    at: u64,
    charge: Charge,
}

impl<'a> Fields<'a> {
    fn new(input: &'a Input, version: u8, at: u64) -> Result<Self> {
        Ok(Self { input, version, at, charge: input.memory.charge(0)? })
    }

    fn hold(&mut self, bytes: u64) -> Result<()> {
        self.charge.resize(self.charge.bytes().saturating_add(bytes as usize))
    }

    fn skip(&mut self, len: u64) {
        self.at = self.at.saturating_add(len).saturating_add(3) & !3;
    }

    fn bytes(&mut self, len: u64) -> Result<BufferMut> {
        let bytes = self.input.read(self.at, len)?;
        self.skip(len);
        Ok(bytes)
    }

    fn number(&mut self, len: u64) -> Result<u64> {
        Ok(self.bytes(len)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn count(&mut self) -> Result<u64> {
        self.number(if self.version == 5 { 8 } else { 4 })
    }

    fn name(&mut self) -> Result<String> {
        let len = self.count()?;
        if len > LONGEST_NAME {
            return Err(damaged(&format!("has a name of {len} bytes")));
        }
        // The text may grow as it is made valid, and a variable's name is also a key.
        self.hold(6 * len)?;
        Ok(String::from_utf8_lossy(&self.bytes(len)?).trim_end_matches('\0').to_owned())
    }

    fn dtype(&mut self) -> Result<Option<DType>> {
        use DType::*;
        Ok(Some(match self.number(4)? {
            1 => Int8,
            2 => return Ok(None),
            3 => Int16,
            4 => Int32,
            5 => Float32,
            6 => Float64,
            7 => UInt8,
            8 => UInt16,
            9 => UInt32,
            10 => Int64,
            11 => UInt64,
            code => return Err(damaged(&format!("has the unknown type {code}"))),
        }))
    }

    fn list<T>(&mut self, tag: u64, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let found = self.number(4)?;
        let count = self.count()?;
        if count > 0 && (found != tag || count > self.input.file.size() / 8) {
            return Err(damaged("has a list of the wrong kind or length"));
        }
        self.hold(count.saturating_mul(2 * size_of::<T>() as u64))?;
        (0..count).map(|_| item(self)).collect()
    }

    /// Returns the offset of the list that it has skipped.
    fn skip_attributes(&mut self) -> Result<u64> {
        let start = self.at;
        self.list(ATTRIBUTES, |fields| {
            let name_len = fields.count()?;
            fields.skip(name_len);
            let size = fields.dtype()?.map_or(1, DType::size);
            let count = fields.count()?;
            fields.skip(count.saturating_mul(size as u64));
            Ok(())
        })?;
        Ok(start)
    }

    fn attribute(&mut self) -> Result<Option<(String, Attribute)>> {
        let name = self.name()?;
        let dtype = self.dtype()?;
        let count = self.count()?;
        let len = count.saturating_mul(dtype.map_or(1, DType::size) as u64);
        if count > LONGEST_ATTRIBUTE {
            self.skip(len);
            return Ok(None);
        }
        let mut bytes = self.bytes(len)?;
        let Some(dtype) = dtype else {
            self.hold(6 * len)?;
            return Ok(Some((name, Attribute::Text(String::from_utf8_lossy(&bytes).replace('\0', "")))));
        };
        self.hold(count * size_of::<Scalar>() as u64)?;
        to_little_endian(dtype, &mut bytes);
        let numbers = bytes.chunks_exact(dtype.size()).map(|number| Scalar::read(dtype, number));
        Ok(Some((name, Attribute::Numbers(dtype, numbers.collect()))))
    }

    fn variable(&mut self, known: &[Dimension]) -> Result<Variable> {
        let name = self.name()?;
        let rank = self.count()?;
        if rank > MAX_RANK as u64 {
            bail!(
                InvalidArgument,
                "its variable '{name}' has {rank} dimensions, and the limit is {MAX_RANK}"
            );
        }
        self.hold(16 * rank)?;
        let mut dimensions = Vec::new();
        for axis in 0..rank {
            let id = self.count()? as usize;
            if known.get(id).is_none_or(|dimension| axis > 0 && dimension.len == 0) {
                return Err(damaged(&format!("gives the variable '{name}' a dimension that it cannot have")));
            }
            dimensions.push(id);
        }
        let attributes = self.skip_attributes()?;
        let dtype = self.dtype()?;
        // The stated size is redundant, and its field is too narrow for a variable of 4 GiB.
        self.count()?;
        let begin = self.number(if self.version == 1 { 4 } else { 8 })?;
        Ok(Variable { name, dimensions, attributes, dtype, begin })
    }
}
