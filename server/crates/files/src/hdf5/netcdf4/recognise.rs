//! Tells NetCDF-4 from other HDF5 files.

use std::collections::VecDeque;

use arrayd_tensor::Result;

use super::is_only_dimension;
use super::padding::default_fill;
use crate::hdf5::Hdf5;
use crate::hdf5::attributes::{Dialect, StoredAttributes};
use crate::hdf5::dataset::Dataset;
use crate::hdf5::file::if_readable;
use crate::hdf5::links::{sample, tracks_order};
use crate::hdf5::object::Object;

/// How many objects are examined in a file without a mark on its root: more if it tracks the order of creation, as
/// netCDF-C has always asked, and few if it is like most plain files.
const EXAMINED: usize = 8;
const EXAMINED_IF_ORDERED: usize = 256;

/// Writers have marked the root since netCDF-C 4.4.1. An older file is known by the marks on its datasets.
pub fn is_netcdf(hdf5: &Hdf5) -> Result<bool> {
    let root = Object::read(&hdf5.file, hdf5.file.root)?;
    let attrs = StoredAttributes::read(hdf5, &root, Dialect::Hdf5)?;
    if attrs.has("_NCProperties") || attrs.has("_nc3_strict") {
        return Ok(true);
    }
    let is_ordered = tracks_order(&root);
    let mut left = if is_ordered { EXAMINED_IF_ORDERED } else { EXAMINED };
    let mut waiting = VecDeque::from([root.address]);
    while let Some(address) = waiting.pop_front() {
        let Some(object) = if_readable(Object::read(&hdf5.file, address))? else { continue };
        if object.is_dataset() && is_variable(hdf5, &object, is_ordered)? {
            return Ok(true);
        }
        if object.is_group() {
            let addresses = sample(&hdf5.file, &object, left)?;
            left -= addresses.len();
            waiting.extend(addresses);
        }
    }
    Ok(false)
}

fn is_variable(hdf5: &Hdf5, object: &Object, is_ordered: bool) -> Result<bool> {
    let attrs = StoredAttributes::read(hdf5, object, Dialect::Hdf5)?;
    if attrs.has("_Netcdf4Dimid") || attrs.has("_Netcdf4Coordinates") || is_only_dimension(&attrs)? {
        return Ok(true);
    }
    if !is_ordered {
        return Ok(false);
    }
    // The first releases left no mark but the way in which they set fill values.
    let Some(Dataset { fill, number, .. }) = if_readable(Dataset::read(&hdf5.file, object))? else {
        return Ok(false);
    };
    let has_dimensions = attrs.is_scale()? || attrs.has("DIMENSION_LIST");
    let is_default = fill.value.is_some() && fill.value == default_fill(number.dtype);
    Ok(has_dimensions && (is_default || fill.is_unused || (fill.value.is_some() && attrs.has("_FillValue"))))
}
