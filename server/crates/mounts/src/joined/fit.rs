//! Checks that the arrays of many files fit together, puts them in order, and gives them one dtype.

use arrayd_memory::Memory;
use arrayd_source::{Decoding, Dimension, Join};
use arrayd_tensor::{Cancel, DType, Error, NAT, Result, Scalar, Shape, Tuple, bail, error};
use serde_json::{Map, Value};

use super::order::{Fraction, by_value};
use crate::Mounted;
use crate::cf::{Decoder, TimeAxis};
use crate::description::Details;
use crate::storage::stable_hash;

/// The attributes that hold for the stored numbers of one file.
const PACKING: [&str; 5] = ["_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned"];

/// One file's array.
pub struct Labelled {
    pub array: Mounted,
    /// The axis along which it is joined. `None` if it is stacked, or lacks the dimension.
    pub axis: Option<usize>,
    /// The coordinate of that axis, and its first and last values.
    pub along: Option<(Mounted, Vec<Scalar>)>,
    /// The [`identity`] of the coordinate of each other axis.
    pub others: Vec<Option<u64>>,
    /// Its own, if it lacks the dimension, so that all files must have the same values.
    pub own: Option<u64>,
}

/// Arrays that are ready to be joined.
pub struct Fitted {
    pub arrays: Vec<Mounted>,
    /// `None` if they are stacked.
    pub axis: Option<usize>,
    pub details: Option<Details>,
}

/// A number that is the same for arrays with the same values.
pub fn identity(array: &Mounted, memory: &Memory, cancel: &Cancel) -> Result<u64> {
    let origin = array.conventions.units.as_deref().filter(|_| array.conventions.counts_from_date());
    Ok(stable_hash(origin.unwrap_or_default().bytes().map(u64::from).chain([array.digest(memory, cancel)?])))
}

impl Mounted {
    pub(super) fn is_time(&self) -> bool {
        self.conventions.ticks.is_some() || self.conventions.counts_from_date()
    }
}

fn misfit(a: &Mounted, b: &Mounted, how: impl std::fmt::Display) -> Error {
    error!(InvalidArgument, "{:?} and {:?} do not fit together: {how}", a.header.name, b.header.name)
}

/// `parts` are at least one, in the order of their names.
pub fn together(mut parts: Vec<Labelled>, join: &Join, decoding: Decoding) -> Result<Fitted> {
    parts.iter().try_for_each(|part| check(&parts[0], part, decoding))?;
    let is_shared = parts[0].own.is_some();
    if is_shared {
        parts.truncate(1);
    }
    let axis = parts[0].axis;
    let order = order(&parts)?;
    let mut parts: Vec<_> = parts.into_iter().map(|part| Some(part.array)).collect();
    let mut arrays: Vec<_> = order.into_iter().filter_map(|at| parts[at].take()).collect();

    let is_uniform = arrays.iter().all(|array| array.conventions.packing == arrays[0].conventions.packing);
    let mut details = arrays[0].details().cloned();
    if let Some(Details { dims, chunks, attrs, .. }) = &mut details {
        if axis.is_none() && !is_shared {
            let new = if let Join::Concat(Dimension::Named(dim)) = join { Some(dim.clone()) } else { None };
            dims.iter_mut().for_each(|dims| dims.insert(0, new.clone()));
            chunks.iter_mut().for_each(|chunks| chunks.insert(0, 1));
        }
        if !is_uniform && let Ok(mut all) = serde_json::from_str::<Map<String, Value>>(attrs) {
            all.retain(|name, _| !PACKING.contains(&name.as_str()));
            *attrs = Value::Object(all).to_string();
        }
    }
    unify(&mut arrays, decoding)?;
    Ok(Fitted { arrays, axis, details })
}

fn check(first: &Labelled, other: &Labelled, decoding: Decoding) -> Result<()> {
    let (a, b) = (&first.array, &other.array);
    let across = |part: &Labelled| -> Shape {
        let lens = part.array.header.grid.shape.iter().enumerate();
        lens.map(|(axis, &len)| if Some(axis) == part.axis { 0 } else { len }).collect()
    };
    let names =
        |array: &Mounted| array.dims().iter().map(|dim| dim.clone().unwrap_or_default()).collect::<Vec<_>>();
    let other_axes = (0..a.dims().len()).filter(|&axis| Some(axis) != first.axis);
    let mut coordinates = other_axes.zip(first.others.iter().zip(&other.others));
    let (units, other_units) = (&a.conventions.units, &b.conventions.units);
    let how = if a.dims() != b.dims() && !a.dims().is_empty() && !b.dims().is_empty() {
        format!("their dimensions are {:?} and {:?}", names(a), names(b))
    } else if first.axis != other.axis || across(first) != across(other) {
        format!("their shapes are {} and {}", Tuple(&a.header.grid.shape), Tuple(&b.header.grid.shape))
    } else if let Some((axis, _)) = coordinates.find(|(_, (a, b))| a.is_some() && b.is_some() && a != b) {
        format!("their coordinates of {:?} differ", names(a)[axis])
    } else if first.own != other.own {
        "they lack the dimension, and their values differ; stack=True gives them a new axis".into()
    } else if first.along.is_some() != other.along.is_some() {
        "only one has a coordinate along the dimension, so their order is unknown".into()
    } else if a.is_time() != b.is_time() {
        "only one holds times".into()
    } else if decoding == Decoding::Nothing && first.own.is_none() && !is_stored_alike(a, b) {
        "their stored numbers are packed or counted in different ways, so they can only be joined when decoded".into()
    } else if let (Some(units), Some(other_units), false) = (units, other_units, a.is_time() || is_ticks(a))
        && decoding != Decoding::Nothing
        && spelling(units) != spelling(other_units)
    {
        format!("their units are {units:?} and {other_units:?}")
    } else {
        return Ok(());
    };
    Err(misfit(a, b, how))
}

fn is_stored_alike(a: &Mounted, b: &Mounted) -> bool {
    let packing = |array: &Mounted| {
        let packing = array.conventions.packing.as_ref().ok()?.as_ref()?;
        Some((packing.scale, packing.offset, packing.missing.clone()))
    };
    let is_counted_alike =
        a.conventions.ticks == b.conventions.ticks && other_axis(a, b).is_ok_and(|other| other.is_none());
    packing(a) == packing(b) && is_counted_alike
}

/// One spelling of units that archives write in several ways, such as "m/s" and "m s**-1", or "degC" and "Celsius".
/// Case counts in symbols, since "mW" is not "MW".
fn spelling(units: &str) -> String {
    let plain = |part: &str| {
        part.replace([' ', '_', '*', '^'], "")
            .replace("Degree", "degree")
            .replace("degrees", "deg")
            .replace("degree", "deg")
            .replace('°', "deg")
    };
    let divisor = |part: &str| match plain(part) {
        part if part.ends_with(|c: char| c.is_ascii_digit()) => {
            format!("{}-{}", &part[..part.len() - 1], &part[part.len() - 1..])
        }
        part => part + "-1",
    };
    let mut parts = units.split('/');
    let name: String = parts.next().map(plain).into_iter().chain(parts.map(divisor)).collect();
    match name.to_lowercase().as_str() {
        "celsius" | "degcelsius" | "degc" | "c" => "degC".into(),
        "kelvin" | "degkelvin" | "degk" | "k" => "K".into(),
        "percent" => "%".into(),
        _ => name,
    }
}

fn is_ticks(array: &Mounted) -> bool {
    array.header.grid.dtype.is_time()
}

/// The axis on which `array` counts its times, if that is not the one of `first`, which it is then converted to.
fn other_axis(first: &Mounted, array: &Mounted) -> Result<Option<(TimeAxis, TimeAxis)>> {
    let [a, b] = [first, array].map(|array| &array.conventions);
    let calendars = || {
        format!(
            "{:?} and {:?}",
            a.calendar.as_deref().unwrap_or("standard"),
            b.calendar.as_deref().unwrap_or("standard")
        )
    };
    match (b.time_axis(), a.time_axis()) {
        _ if !a.counts_from_date() || (&a.units, &a.calendar) == (&b.units, &b.calendar) => Ok(None),
        (Some(own), Some(target)) if own == target => Ok(None),
        (Some(own), Some(target)) if own.calendar == target.calendar => Ok(Some((own, target))),
        (Some(own), Some(target)) if own.calendar.is_gregorian() && target.calendar.is_gregorian() => {
            Ok(Some((own, target)))
        }
        _ if a.units == b.units => {
            Err(misfit(first, array, format_args!("their calendars are {}", calendars())))
        }
        (Some(_), Some(_)) => Err(misfit(first, array, format_args!("their calendars are {}", calendars()))),
        _ => {
            let [a_units, b_units] =
                [a, b].map(|conventions| conventions.units.as_deref().unwrap_or_default());
            Err(misfit(first, array, format_args!("times in {b_units:?} cannot be converted to {a_units:?}")))
        }
    }
}

/// The parts' positions in the order of their coordinate, if they have one. It falls if it does so within the files.
fn order(parts: &[Labelled]) -> Result<Vec<usize>> {
    let Some((first, _)) = &parts[0].along else {
        let is_doubtful = |pair: &&[Labelled]| {
            by_value(&pair[0].array.header.name, &pair[1].array.header.name, Fraction::Integer).is_gt()
        };
        if let Some([a, b]) = parts.windows(2).find(is_doubtful) {
            let how =
                "their order depends on whether a point starts decimals; give the numbers after it one width";
            return Err(misfit(&a.array, &b.array, how));
        }
        return Ok((0..parts.len()).collect());
    };
    let mut spans = Vec::new();
    for (at, part) in parts.iter().enumerate() {
        let Some((coordinate, ends)) = part.along.as_ref().filter(|(_, ends)| !ends.is_empty()) else {
            continue;
        };
        // A float holds a date to a quarter of a microsecond, and an integer decides a tie.
        let key = |end: Scalar| {
            let instant = match (coordinate.conventions.time_axis(), end) {
                _ if end.parts().0.is_nan() || end == Scalar::Int(NAT.into()) => return None,
                (Some(axis), _) => axis.nanoseconds(end)?,
                (None, Scalar::Int(ticks)) => ticks * Decoder::tick_of(coordinate.header.grid.dtype),
                (None, _) => return Some((end.parts().0, 0)),
            };
            Some((instant as f64, instant))
        };
        if first.is_time() != coordinate.is_time() {
            return Err(misfit(first, coordinate, "only one holds times"));
        } else if !is_ticks(first) && !is_ticks(coordinate) {
            other_axis(first, coordinate)?;
        }
        let (start, end) = match (key(ends[0]), key(ends[1])) {
            (Some(start), Some(end)) => (start, end),
            _ if parts.len() == 1 => return Ok(vec![0]),
            _ => {
                let name = &coordinate.header.name;
                bail!(
                    InvalidArgument,
                    "{name:?} starts or ends with a missing value, so the order of the files is unknown"
                );
            }
        };
        spans.push((start, end, at));
    }
    if spans.iter().any(|(start, end, _)| end < start) {
        let negated = |(float, integer): (f64, i128)| (-float, -integer);
        spans.iter_mut().for_each(|(start, end, _)| (*start, *end) = (negated(*start), negated(*end)));
    }
    spans.sort_by(|a, b| a.0.partial_cmp(&b.0).unwrap_or(std::cmp::Ordering::Equal));
    for pair in spans.windows(2) {
        let [a, b] = [0, 1].map(|at| &parts[pair[at].2].array);
        let dim = crate::name::parent(&first.header.name).1;
        if pair.iter().any(|(start, end, _)| end < start) {
            return Err(misfit(
                a,
                b,
                format_args!("the files' coordinates of {dim:?} do not all run the same way"),
            ));
        } else if pair[1].0 <= pair[0].1 {
            return Err(misfit(a, b, format_args!("their coordinates of {dim:?} overlap")));
        }
    }
    // Empty files are left out, unless all are.
    Ok(if spans.is_empty() { vec![0] } else { spans.into_iter().map(|(.., at)| at).collect() })
}

/// Makes all `arrays` give chunks of one dtype, and leaves them a packing only if all have the same.
fn unify(arrays: &mut [Mounted], decoding: Decoding) -> Result<()> {
    // If the dates of any file stay numbers, those of all do.
    if arrays.iter().any(|array| array.conventions.counts_from_date() && !is_ticks(array)) {
        arrays
            .iter_mut()
            .filter(|array| array.conventions.ticks.is_none())
            .try_for_each(Mounted::keep_times_as_numbers)?;
    }
    let first = &arrays[0];
    if arrays.iter().any(is_ticks) {
        let coarsest =
            arrays.iter().map(|array| array.header.grid.dtype).max_by_key(|&dtype| Decoder::tick_of(dtype));
        for at in 0..arrays.len() {
            let (array, dtype) = (&arrays[at], coarsest.unwrap_or(DType::Int64));
            if array.header.grid.dtype != dtype {
                let decoder = array.decoder.as_ref().and_then(|decoder| decoder.coarsened(dtype));
                let other = arrays.iter().find(|other| other.header.grid.dtype == dtype).unwrap_or(array);
                let how = format!("their dtypes are {dtype} and {}", array.header.dtype());
                let decoder = decoder.ok_or_else(|| misfit(other, array, how))?;
                arrays[at].set_decoder(decoder);
            }
        }
        return Ok(());
    }
    let conversion = |array| if decoding == Decoding::Nothing { Ok(None) } else { other_axis(first, array) };
    let conversions = arrays.iter().map(conversion).collect::<Result<Vec<_>>>()?;
    let is_recounted = conversions.iter().any(Option::is_some);
    let is_alike = |array: &Mounted| {
        (array.header.grid.dtype, &array.header.packing) == (first.header.grid.dtype, &first.header.packing)
    };
    if !is_recounted && arrays.iter().all(is_alike) {
        return Ok(());
    }
    let least = if is_recounted { DType::Float64 } else { first.header.dtype() };
    let dtype = arrays.iter().map(|array| array.header.dtype()).fold(least, DType::promote);
    for (array, conversion) in arrays.iter_mut().zip(conversions) {
        match (array.header.packing.clone(), conversion) {
            (packing, Some((own, target))) => array.set_decoder(Decoder::recount(packing, own, target)),
            (None, None) if array.header.grid.dtype == dtype => {}
            (packing, None) => array.set_decoder(Decoder::numbers(packing, dtype)),
        }
    }
    Ok(())
}
