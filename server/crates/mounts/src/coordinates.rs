//! Finds the arrays that label an array's axes, as xarray does.

use arrayd_tensor::{Code, Result, bail};

use crate::finder::{Finder, Found, Place};
use crate::{Mounted, name};

/// The most names of an attribute `coordinates` that are looked up.
const MOST_NAMED: usize = 64;

/// An array that labels another.
pub struct Coordinate {
    /// Its name in its group.
    pub name: String,
    pub array: Box<Mounted>,
    pub place: Place,
}

/// The coordinates of `array`, which is at `place`: those of its dimensions, and those that its attributes name.
pub fn of(array: &Mounted, place: &Place, finder: &Finder) -> Result<Vec<Coordinate>> {
    let mut found: Vec<Coordinate> = Vec::new();
    for axis in 0..array.dims().len() {
        found.extend(of_axis(array, axis, place, finder)?);
    }
    for name in array.conventions.coordinates.iter().take(MOST_NAMED) {
        found.extend(nearest(name, array, place, finder, |other| labels(other, array))?);
    }
    let mut seen = std::collections::HashSet::new();
    found.retain(|coordinate| seen.insert(coordinate.name.clone()));
    Ok(found)
}

/// The array of one axis that has the name of the dimension of `axis`.
pub fn of_axis(array: &Mounted, axis: usize, place: &Place, finder: &Finder) -> Result<Option<Coordinate>> {
    let Some(Some(dim)) = array.dims().get(axis) else { return Ok(None) };
    nearest(dim, array, place, finder, |other| is_dimension(other, dim) && labels(other, array))
}

/// Whether `array` is the coordinate of the dimension `dim`.
pub fn is_dimension(array: &Mounted, dim: &str) -> bool {
    matches!(array.dims(), [Some(only)] if only == dim)
}

/// Whether each axis of `coordinate` is one of `array`.
fn labels(coordinate: &Mounted, array: &Mounted) -> bool {
    let is_shared = |(dim, len): (&Option<String>, &usize)| {
        dim.is_some() && array.dims().iter().zip(&array.header.grid.shape).any(|axis| axis == (dim, len))
    };
    let shape = &coordinate.header.grid.shape;
    coordinate.dims().len() == shape.len() && coordinate.dims().iter().zip(shape).all(is_shared)
}

/// The array called `wanted` beside `array`, or else in the nearest group above it in its file, that `suits`.
pub fn nearest(
    wanted: &str,
    array: &Mounted,
    place: &Place,
    finder: &Finder,
    suits: impl Fn(&Mounted) -> bool,
) -> Result<Option<Coordinate>> {
    if !name::is_valid(wanted) || wanted.contains('/') {
        return Ok(None);
    }
    let levels = if let Place::Member(..) = place { usize::MAX } else { 1 };
    for up in 1..=levels {
        let (Some(place), Some(group)) = (place.relative(up, wanted), name::above(&array.header.name, up))
        else {
            break;
        };
        let name = name::join(group, wanted);
        if !(finder.may_read)(&name) {
            bail!(
                PermissionDenied,
                "it may have a coordinate {name:?}, which is outside the token's prefixes"
            );
        }
        match finder.open(&name, &place) {
            Ok(Found::Array(mut array, place)) if suits(&array) => {
                array.share_blocks(&place);
                return Ok(Some(Coordinate { name: wanted.into(), array, place }));
            }
            Err(error) if !is_lasting(error.code()) => return Err(error),
            _ => {}
        }
    }
    Ok(None)
}

/// Whether an error with this code says that something is absent or cannot be read, and not that this try has failed.
pub fn is_lasting(code: Code) -> bool {
    matches!(code, Code::NotFound | Code::InvalidArgument | Code::UnsupportedDtype | Code::PermissionDenied)
}

/// The units and the calendar of the time axis whose `bounds` are `array`, which need not repeat them.
pub fn time_units_of_bounds(
    array: &Mounted,
    place: &Place,
    finder: &Finder,
) -> Result<Option<(String, Option<String>)>> {
    let conventions = &array.conventions;
    let may_inherit =
        conventions.units.is_none() || (conventions.counts_from_date() && conventions.calendar.is_none());
    let axis = match (array.dims(), &array.header.grid.shape[..]) {
        ([Some(dim), _], [_, 2]) if may_inherit => dim.as_str(),
        ([Some(_)], [2]) if may_inherit => "time",
        _ => return Ok(None),
    };
    let own = Some(name::parent(&array.header.name).1);
    let is_bounded =
        |time: &Mounted| time.conventions.counts_from_date() && time.conventions.bounds.as_deref() == own;
    let time = nearest(axis, array, place, finder, is_bounded)?.map(|time| time.array.conventions);
    Ok(time.and_then(|time| Some((time.units?, time.calendar))))
}
