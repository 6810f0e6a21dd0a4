//! Shows an HDF5 file as netCDF4-python does.
//!
//! A variable is a dataset. A dimension is a dimension scale, which is also the coordinate variable if there is one.

mod dimensions;
mod padding;
mod recognise;

use arrayd_tensor::{DType, Result, bail, byte_size};
use parking_lot::Mutex;

use self::dimensions::{Axis, Survey};
pub(super) use self::recognise::is_netcdf;
use super::Hdf5;
use super::attributes::{Dialect, StoredAttributes};
use super::dataset::Dataset;
use super::file::if_readable;
use super::object::Object;
use super::paths::Place;
use crate::{Array, Attributes, Container, Group, Index, Node};

/// How the name of a scale starts if it is only a dimension.
const NO_VARIABLE: &str = "This is a netCDF dimension but not a netCDF variable.";

/// The prefix of a variable that has a dimension's name and is not its coordinate.
const NOT_COORDINATE: &str = "_nc4_non_coord_";

/// The attributes that netCDF-C keeps for itself.
const HIDDEN: &[&str] = &[
    "CLASS",
    "DIMENSION_LIST",
    "NAME",
    "REFERENCE_LIST",
    "_ARRAY_DIMENSIONS",
    "_Codecs",
    "_Format",
    "_IsNetcdf4",
    "_NCProperties",
    "_Netcdf4Coordinates",
    "_Netcdf4Dimid",
    "_SuperblockVersion",
    "_nc3_strict",
    "_nczarr_array",
    "_nczarr_attr",
    "_nczarr_group",
    "_nczarr_superblock",
];

pub(super) struct NetCdf4 {
    hdf5: Hdf5,
    survey: Mutex<Option<Survey>>,
}

impl NetCdf4 {
    pub(super) fn new(hdf5: Hdf5) -> Self {
        Self { hdf5, survey: Mutex::default() }
    }

    fn attributes(&self, object: &Object) -> Result<StoredAttributes<'_>> {
        StoredAttributes::read(&self.hdf5, object, Dialect::NetCdf)
    }

    fn is_only_dimension(&self, object: &Object) -> Result<bool> {
        Ok(object.is_dataset() && is_only_dimension(&self.attributes(object)?)?)
    }

    fn place(&self, path: &str) -> Result<Place> {
        let (group, name) = path.rsplit_once('/').unwrap_or(("", path));
        let found = self.hdf5.locate(path)?;
        let is_dimension = found.as_ref().map_or(Ok(false), |place| self.is_only_dimension(&place.object))?;
        // A scale of that name may also be the coordinate of a dimension that the variable does not lie along.
        match self
            .hdf5
            .locate(&format!("{group}/{NOT_COORDINATE}{name}"))?
            .or(found.filter(|_| !is_dimension))
        {
            Some(place) => Ok(place),
            None if is_dimension => bail!(NotFound, "'{path}' is a dimension that has no variable"),
            None => bail!(NotFound, "the file has no variable or group '{path}'"),
        }
    }

    /// The names and lengths of a variable's dimensions. Most are told by its attributes, without a survey of the file.
    fn axes(&self, place: &Place, dataset: &Dataset, attrs: &StoredAttributes) -> Result<Vec<Option<Axis>>> {
        let shape = &dataset.space.shape;
        if !dataset.space.can_grow_without_limit() {
            let mut axes = Vec::new();
            for (scale, &len) in
                dimensions::scales(place.object.address, attrs, shape.len())?.into_iter().zip(shape)
            {
                let name = scale.map_or(Ok(None), |scale| self.hdf5.name_near(place, scale))?;
                axes.push(name.map(|name| Axis { name, len }));
            }
            if axes.iter().all(Option::is_some) {
                return Ok(axes);
            }
        }
        let mut survey = self.survey.lock();
        let survey = match &mut *survey {
            Some(survey) => survey,
            none => none.insert(Survey::of(&self.hdf5)?),
        };
        Ok(survey.axes(place.object.address, shape))
    }

    /// A variable's dataset, and its metadata without attributes. It may be longer than the dataset.
    fn variable(&self, place: &Place, attrs: &StoredAttributes) -> Result<(Dataset, Array)> {
        let dataset = self.hdf5.dataset(place)?;
        let axes = self.axes(place, &dataset, attrs)?;
        let dims = axes.iter().map(|axis| axis.as_ref().map(|axis| axis.name.clone())).collect();
        let mut array = dataset.array(Some(dims), Vec::new());
        for (len, axis) in array.shape.iter_mut().zip(&axes) {
            *len = axis.as_ref().map_or(*len, |axis| axis.len);
        }
        // NetCDF has no booleans, so h5py's are an enumeration like any other.
        if array.dtype == DType::Bool {
            array.dtype = DType::Int8;
        }
        byte_size(array.dtype, &array.shape)?;
        Ok((dataset, array))
    }
}

fn is_only_dimension(attrs: &StoredAttributes) -> Result<bool> {
    Ok(attrs.is_scale()? && attrs.text("NAME")?.is_some_and(|name| name.starts_with(NO_VARIABLE)))
}

fn visible(attrs: &StoredAttributes) -> Result<Attributes> {
    let mut values = attrs.values()?;
    values.retain(|(name, _)| !HIDDEN.contains(&name.as_str()));
    Ok(values)
}

impl Container for NetCdf4 {
    fn node(&self, path: &str) -> Result<Node> {
        let place = self.place(path)?;
        let attrs = self.attributes(&place.object)?;
        if place.object.is_group() {
            let links = self.hdf5.links(place.object.address)?;
            let members = self.hdf5.members(&place, |name, object| {
                let is_dimension =
                    object.map_or(Ok(None), |object| if_readable(self.is_only_dimension(object)))?;
                let is_hidden =
                    is_dimension == Some(true) || links.target(&format!("{NOT_COORDINATE}{name}")).is_some();
                let name = name.strip_prefix(NOT_COORDINATE).unwrap_or(name);
                Ok((!is_hidden && !name.is_empty()).then(|| name.to_owned()))
            })?;
            return Ok(Node::Group(Group { members, attrs: visible(&attrs)? }));
        }
        Ok(Node::Array(Array { attrs: visible(&attrs)?, ..self.variable(&place, &attrs)?.1 }))
    }

    fn index(&self, path: &str) -> Result<Index> {
        let place = self.place(path)?;
        let (dataset, array) = self.variable(&place, &self.attributes(&place.object)?)?;
        let mut index = dataset.index(&self.hdf5.file)?;
        if array.shape != dataset.shape() {
            padding::lengthen(&mut index, &dataset, &array)?;
        }
        Ok(index)
    }

    fn follows_cf(&self) -> bool {
        true
    }

    fn format(&self) -> &'static str {
        "NetCDF-4"
    }
}
