//! Parses NetCDF-3 files: the classic, 64-bit offset and 64-bit data formats.
//!
//! A variable is one block of big-endian numbers in C order, unless its first dimension is the record dimension. Such
//! variables are interleaved at the end of the file, where record `i` holds row `i` of each of them.

mod header;

use std::collections::HashMap;

use arrayd_tensor::{DType, Result, Shape, bail, byte_size};

use self::header::{Header, Variable};
use crate::{Array, Container, Group, Index, Input, Node, Placement};

pub fn open(input: Input) -> Result<Box<dyn Container>> {
    let header = Header::read(&input)?;
    let by_name =
        header.variables.iter().enumerate().map(|(at, variable)| (variable.name.clone(), at)).collect();
    let records = Records::of(&header, input.file.size());
    Ok(Box::new(NetCdf3 { input, header, by_name, records }))
}

struct NetCdf3 {
    input: Input,
    header: Header,
    by_name: HashMap<String, usize>,
    records: Records,
}

struct Records {
    count: u64,
    /// The bytes from one record to the next.
    stride: u64,
}

impl Records {
    fn of(header: &Header, file_size: u64) -> Self {
        let (mut stride, mut padding, mut members, mut begin) = (0_u64, 0, 0, u64::MAX);
        for variable in &header.variables {
            let mut lens = variable.dimensions.iter().map(|&id| header.dimensions[id].len);
            if lens.next() == Some(0) {
                let row = lens.fold(variable.dtype.map_or(1, DType::size) as u64, u64::saturating_mul);
                stride = stride.saturating_add(padding).saturating_add(row);
                padding = row.wrapping_neg() % 4;
                members += 1;
                begin = begin.min(variable.begin);
            }
        }
        // Rows are padded to four bytes, except where a record holds only one.
        let padding = if members == 1 { 0 } else { padding };
        let stride = stride.saturating_add(padding);
        let present = || (file_size.saturating_sub(begin) + padding).checked_div(stride).unwrap_or(0);
        Self { count: header.records.unwrap_or_else(present), stride }
    }
}

impl NetCdf3 {
    fn variable(&self, name: &str) -> Result<(&Variable, DType, Shape)> {
        let Some(&at) = self.by_name.get(name) else { bail!(NotFound, "the file has no variable '{name}'") };
        let variable = &self.header.variables[at];
        let Some(dtype) = variable.dtype else {
            bail!(InvalidArgument, "it holds text (NetCDF's char), and a tensor holds only numbers")
        };
        let lens = variable.dimensions.iter().map(|&id| self.header.dimensions[id].len);
        let shape: Shape = lens.map(|len| if len == 0 { self.records.count } else { len } as usize).collect();
        byte_size(dtype, &shape)?;
        Ok((variable, dtype, shape))
    }
}

impl Container for NetCdf3 {
    fn node(&self, path: &str) -> Result<Node> {
        let Self { header, input, .. } = self;
        if path.is_empty() {
            let names = header.variables.iter().map(|variable| variable.name.clone());
            let members = names.filter(|name| !name.is_empty()).collect();
            return Ok(Node::Group(Group {
                members,
                attrs: header.attributes_at(header.attributes, input)?,
            }));
        }
        let (variable, dtype, shape) = self.variable(path)?;
        let dims = variable.dimensions.iter().map(|&id| Some(header.dimensions[id].name.clone())).collect();
        let attrs = header.attributes_at(variable.attributes, input)?;
        Ok(Node::Array(Array { dtype, shape, chunks: None, dims: Some(dims), attrs }))
    }

    fn index(&self, path: &str) -> Result<Index> {
        let (variable, dtype, shape) = self.variable(path)?;
        let mut placement = Placement::Unwritten;
        if !shape.contains(&0) {
            let stride = |axis: usize| (shape[axis + 1..].iter().product::<usize>() * dtype.size()) as u64;
            let mut strides: Vec<u64> = (0..shape.len()).map(stride).collect();
            if variable.dimensions.first().is_some_and(|&id| self.header.dimensions[id].len == 0) {
                strides[0] = self.records.stride;
            }
            placement = Placement::Strided { offset: variable.begin, strides };
        }
        Ok(Index { placement, big_endian: true, fill: [0; 16] })
    }

    fn follows_cf(&self) -> bool {
        true
    }

    fn format(&self) -> &'static str {
        "NetCDF-3"
    }
}
