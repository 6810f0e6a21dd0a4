//! Parses HDF5 files as h5py shows them, and NetCDF-4 files, which are HDF5 files with conventions.
//!
//! The structures are those of the HDF5 File Format Specification. Each is read only when a path needs it, and
//! whatever grows with the file is charged to the request.

mod attributes;
mod bits;
mod btree;
mod chunks;
mod conversion;
mod dataset;
mod dataspace;
mod datatype;
mod fields;
mod file;
pub mod filters;
mod fractal_heap;
mod global_heap;
mod layout;
mod links;
mod lookup3;
mod netcdf4;
mod object;
mod paths;

use std::collections::HashMap;
use std::sync::Arc;

use arrayd_tensor::{Result, bail, error};
use parking_lot::Mutex;

use self::attributes::{Dialect, StoredAttributes};
use self::dataset::Dataset;
use self::file::{File, if_readable};
use self::global_heap::GlobalHeap;
use self::links::Links;
use self::netcdf4::NetCdf4;
use self::object::Object;
use self::paths::Place;
use crate::{Attribute, Container, Group, Index, Input, Node};

pub fn open(input: Input) -> Result<Box<dyn Container>> {
    let hdf5 = Hdf5 { file: File::open(input)?, listed: Mutex::default(), global_heap: Mutex::default() };
    Ok(if netcdf4::is_netcdf(&hdf5)? { Box::new(NetCdf4::new(hdf5)) } else { Box::new(hdf5) })
}

struct Hdf5 {
    file: File,
    /// The links of the groups that have been listed, by address.
    listed: Mutex<HashMap<u64, Arc<Links>>>,
    global_heap: Mutex<GlobalHeap>,
}

impl Hdf5 {
    fn place(&self, path: &str) -> Result<Place> {
        self.locate(path)?.ok_or_else(|| error!(NotFound, "the file has no dataset or group '{path}'"))
    }

    fn dataset(&self, place: &Place) -> Result<Dataset> {
        if place.object.is_group() {
            bail!(InvalidArgument, "it is a group, not an array");
        }
        Dataset::read(&self.file, &place.object)
    }

    /// An axis is named by its label, or else after its dimension scale. A scale is its own.
    fn dims(&self, place: &Place, attrs: &StoredAttributes, rank: usize) -> Result<Vec<Option<String>>> {
        let mut scales = attrs.scales(rank)?;
        if rank == 1 && attrs.is_scale()? {
            scales[0] = Some(place.object.address);
        }
        let labels = match attrs.get("DIMENSION_LABELS")? {
            Some(Attribute::Texts(labels)) if labels.len() == rank => labels,
            _ => vec![String::new(); rank],
        };
        let name = |(label, scale): (String, Option<u64>)| match scale {
            _ if !label.is_empty() => Ok(Some(label)),
            Some(scale) => Ok(if_readable(self.scale_name(place, scale))?.flatten()),
            None => Ok(None),
        };
        labels.into_iter().zip(scales).map(name).collect()
    }

    /// The name of a scale's link, by which it is found as a coordinate. One in a distant group has only its own name.
    fn scale_name(&self, place: &Place, scale: u64) -> Result<Option<String>> {
        if let Some(name) = self.name_near(place, scale)? {
            return Ok(Some(name));
        }
        let attrs = StoredAttributes::read(self, &Object::read(&self.file, scale)?, Dialect::Hdf5)?;
        Ok(attrs.text("NAME")?.filter(|name| !name.is_empty()))
    }
}

impl Container for Hdf5 {
    fn node(&self, path: &str) -> Result<Node> {
        let place = self.place(path)?;
        let attrs = StoredAttributes::read(self, &place.object, Dialect::Hdf5)?;
        if place.object.is_group() {
            let members = self.members(&place, |name, _| Ok(Some(name.to_owned())))?;
            return Ok(Node::Group(Group { members, attrs: attrs.values()? }));
        }
        let dataset = self.dataset(&place)?;
        let dims = self.dims(&place, &attrs, dataset.space.shape.len())?;
        let dims = dims.iter().any(Option::is_some).then_some(dims);
        Ok(Node::Array(dataset.array(dims, attrs.values()?)))
    }

    fn index(&self, path: &str) -> Result<Index> {
        self.dataset(&self.place(path)?)?.index(&self.file)
    }

    fn follows_cf(&self) -> bool {
        false
    }

    fn format(&self) -> &'static str {
        "HDF5"
    }
}
