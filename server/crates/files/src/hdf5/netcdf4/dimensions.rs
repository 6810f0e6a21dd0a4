//! Finds the dimensions of every variable in a file, as netCDF-C does when it opens one.
//!
//! Three things need the whole file: an unlimited dimension is as long as the longest variable along it, a variable may
//! give its dimensions by number, and one without any gets phony dimensions, which are numbered across the file.

use std::collections::HashMap;

use arrayd_tensor::{Result, Scalar, bail};

use super::is_only_dimension;
use crate::Attribute;
use crate::hdf5::Hdf5;
use crate::hdf5::attributes::{Dialect, StoredAttributes};
use crate::hdf5::dataspace::Dataspace;
use crate::hdf5::file::{Tally, Visits};
use crate::hdf5::object::{Object, kind};

/// The deepest nesting of groups.
const DEEPEST: usize = 100;

/// One axis of a variable.
pub struct Axis {
    pub name: String,
    pub len: usize,
}

struct Dimension {
    name: String,
    len: usize,
    is_unlimited: bool,
}

struct Variable {
    address: u64,
    space: Dataspace,
    /// The address of each axis's dimension scale.
    scales: Vec<Option<u64>>,
    /// The number of each axis's dimension, if the variable gives those.
    ids: Vec<i128>,
}

/// The indices of a group's dimensions, by their length and whether they are unlimited.
type ByLength = HashMap<(usize, bool), Vec<usize>>;

/// A group's variables and dimensions.
#[derive(Default)]
struct Scope {
    variables: Vec<Variable>,
    by_len: ByLength,
}

pub struct Survey {
    dimensions: Vec<Dimension>,
    /// The index in `dimensions` for each scale's address, and for each dimension's number.
    by_scale: HashMap<u64, usize>,
    by_id: HashMap<i128, usize>,
    next_id: i128,
    /// The index in `dimensions` for each axis of the variable at an address.
    variables: HashMap<u64, Vec<usize>>,
    tally: Tally,
}

/// The address of the scale of each of a dataset's `rank` axes. A scale is that of its own first axis.
pub fn scales(address: u64, attrs: &StoredAttributes, rank: usize) -> Result<Vec<Option<u64>>> {
    let mut scales = attrs.scales(rank)?;
    if rank > 0 && attrs.is_scale()? {
        scales[0] = Some(address);
    }
    Ok(scales)
}

impl Survey {
    pub fn of(hdf5: &Hdf5) -> Result<Self> {
        let mut survey = Self {
            dimensions: Vec::new(),
            by_scale: HashMap::new(),
            by_id: HashMap::new(),
            next_id: 0,
            variables: HashMap::new(),
            tally: hdf5.file.tally()?,
        };
        let (mut scopes, mut visits) = (Vec::new(), hdf5.file.visits()?);
        visits.enter(hdf5.file.root)?;
        survey.group(hdf5, hdf5.file.root, 0, &mut visits, &mut scopes)?;
        for Scope { variables, mut by_len } in scopes {
            for variable in variables {
                survey.assign(&variable, &mut by_len)?;
            }
        }
        Ok(survey)
    }

    /// The axes of the variable at `address`, whose dataset has this shape.
    pub fn axes(&self, address: u64, shape: &[usize]) -> Vec<Option<Axis>> {
        let axis = |(at, &len): (usize, &usize)| {
            let dimension = &self.dimensions[*self.variables.get(&address)?.get(at)?];
            let len = if dimension.is_unlimited { dimension.len } else { len };
            Some(Axis { name: dimension.name.clone(), len })
        };
        shape.iter().enumerate().map(axis).collect()
    }

    /// Adds the group's dimensions before those of the groups in it, and its scope after theirs.
    fn group(
        &mut self,
        hdf5: &Hdf5,
        address: u64,
        depth: usize,
        visits: &mut Visits,
        scopes: &mut Vec<Scope>,
    ) -> Result<()> {
        if depth > DEEPEST {
            bail!(InvalidArgument, "its groups are nested more than {DEEPEST} deep");
        }
        let (mut scope, mut groups) = (Scope::default(), Vec::new());
        for (name, address) in hdf5.links(address)?.objects() {
            if visits.is_first(address)? {
                let object = Object::read(&hdf5.file, address)?;
                if object.is_group() {
                    self.tally.add::<(u64, Scope)>(0)?;
                    groups.push(address);
                } else if object.is_dataset() {
                    self.dataset(hdf5, name, &object, &mut scope)?;
                }
            }
        }
        for group in groups {
            self.group(hdf5, group, depth + 1, visits, scopes)?;
        }
        scopes.push(scope);
        Ok(())
    }

    fn dataset(&mut self, hdf5: &Hdf5, name: &str, object: &Object, scope: &mut Scope) -> Result<()> {
        let (file, address) = (&hdf5.file, object.address);
        let space = Dataspace::parse(file.fields(&object.required(file, kind::DATASPACE)?))?;
        let rank = space.shape.len();
        if rank == 0 {
            return Ok(());
        }
        let attrs = StoredAttributes::read(hdf5, object, Dialect::NetCdf)?;
        let has_variable = !is_only_dimension(&attrs)?;
        if attrs.is_scale()? {
            let id = integers(&attrs, "_Netcdf4Dimid")?.first().copied().unwrap_or(self.next_id);
            let is_unlimited = space.limits[0].is_none();
            // Only variables give an unlimited dimension its length.
            let len = if is_unlimited && !has_variable { 0 } else { space.shape[0] };
            let at =
                self.add(id, Dimension { name: name.to_owned(), len, is_unlimited }, &mut scope.by_len)?;
            self.by_scale.insert(address, at);
        }
        if has_variable {
            self.tally.add::<(Variable, u64, Vec<usize>)>(rank * 128)?;
            let mut ids = integers(&attrs, "_Netcdf4Coordinates")?;
            if ids.len() != rank {
                ids = Vec::new();
            }
            scope.variables.push(Variable { address, scales: scales(address, &attrs, rank)?, ids, space });
        }
        Ok(())
    }

    fn add(&mut self, id: i128, dimension: Dimension, by_len: &mut ByLength) -> Result<usize> {
        self.tally.add::<(Dimension, [usize; 16])>(dimension.name.len())?;
        let at = self.dimensions.len();
        by_len.entry((dimension.len, dimension.is_unlimited)).or_default().push(at);
        self.by_id.insert(id, at);
        self.next_id = self.next_id.max(id + 1);
        self.dimensions.push(dimension);
        Ok(at)
    }

    fn assign(&mut self, variable: &Variable, by_len: &mut ByLength) -> Result<()> {
        let mut axes = Vec::new();
        for (axis, &len) in variable.space.shape.iter().enumerate() {
            let is_unlimited = variable.space.limits[axis].is_none();
            let by_scale = variable.scales[axis].and_then(|scale| self.by_scale.get(&scale));
            let named = by_scale.or_else(|| self.by_id.get(variable.ids.get(axis)?));
            // An axis without a dimension takes the first of its length that the variable does not use yet.
            let alike = || by_len.get(&(len, is_unlimited))?.iter().find(|at| !axes.contains(*at));
            let at = match named.or_else(alike) {
                Some(&at) => at,
                None => {
                    let name = format!("phony_dim_{}", self.next_id);
                    self.add(self.next_id, Dimension { name, len, is_unlimited }, by_len)?
                }
            };
            let dimension = &mut self.dimensions[at];
            dimension.len = dimension.len.max(len);
            axes.push(at);
        }
        self.variables.insert(variable.address, axes);
        Ok(())
    }
}

fn integers(attrs: &StoredAttributes, name: &str) -> Result<Vec<i128>> {
    let Some(Attribute::Numbers(_, numbers)) = attrs.get(name)? else { return Ok(Vec::new()) };
    Ok(numbers
        .into_iter()
        .filter_map(|number| if let Scalar::Int(id) = number { Some(id) } else { None })
        .collect())
}
