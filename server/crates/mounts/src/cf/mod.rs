//! The CF conventions, as xarray applies them: packed numbers, times, and the names of coordinates.

mod calendar;
mod decoder;
mod encoder;
mod packing;
mod times;

use arrayd_source::Packing;
use arrayd_tensor::{DType, Result};
use serde_json::{Map, Value};

pub use self::decoder::{Decoder, unpack_time};
pub use self::encoder::Encoder;
pub use self::packing::{Spelling, mask_for_xarray, take_mask};
pub use self::times::TimeAxis;

/// What an array's attributes say of its values and its coordinates.
#[derive(Clone, Debug)]
pub struct Conventions {
    /// Whether its format follows them at all.
    pub are_followed: bool,
    /// How its stored numbers become values, unless they are the values, or why that is not understood.
    pub packing: Result<Option<Packing>>,
    /// The dtype of its dates or durations, if its format has those, and the stored `int64` are their ticks.
    pub ticks: Option<DType>,
    pub units: Option<String>,
    pub calendar: Option<String>,
    /// The dtype that xarray noted when it wrote durations as numbers.
    pub noted_dtype: Option<DType>,
    /// The name of the array that holds the edges of its cells.
    pub bounds: Option<String>,
    /// The names in its attribute `coordinates`.
    pub coordinates: Vec<String>,
}

impl Conventions {
    /// Those of an array whose stored numbers are its values, whatever its attributes say.
    pub const NONE: Self = Self {
        are_followed: false,
        packing: Ok(None),
        ticks: None,
        units: None,
        calendar: None,
        noted_dtype: None,
        bounds: None,
        coordinates: Vec::new(),
    };

    pub fn of(dtype: DType, attrs: &Map<String, Value>, spelling: Spelling) -> Self {
        let text = |name: &str| attrs.get(name).and_then(Value::as_str);
        Self {
            are_followed: true,
            packing: packing::of(dtype, attrs, spelling),
            ticks: None,
            units: text("units").map(String::from),
            calendar: text("calendar").map(String::from),
            noted_dtype: text("dtype").and_then(|name| name.parse().ok()),
            bounds: text("bounds").map(String::from),
            coordinates: coordinate_names(attrs),
        }
    }

    /// Those of Zarr's own dates and durations, whose `dtype` is `None` if it has no equal here.
    pub fn of_ticks(dtype: Option<DType>, attrs: &Map<String, Value>) -> Self {
        Self {
            are_followed: true,
            packing: packing::of_times(attrs),
            ticks: dtype,
            coordinates: coordinate_names(attrs),
            ..Self::NONE
        }
    }

    /// What its numbers count, if they are dates.
    pub fn time_axis(&self) -> Option<TimeAxis> {
        TimeAxis::parse(self.units.as_deref()?, self.calendar.as_deref())
    }

    /// Whether its numbers count from a date, even in a way that is not understood.
    pub fn counts_from_date(&self) -> bool {
        self.units.as_ref().is_some_and(|units| units.contains(" since "))
    }

    /// The bytes of its text.
    pub fn text_len(&self) -> usize {
        let names =
            [&self.units, &self.calendar, &self.bounds].into_iter().flatten().chain(&self.coordinates);
        names.map(|name| name.len() + size_of::<String>()).sum()
    }
}

/// The names in the attribute `coordinates` of an array or a group.
pub fn coordinate_names(attrs: &Map<String, Value>) -> Vec<String> {
    let names = attrs.get("coordinates").and_then(Value::as_str).unwrap_or_default();
    names.split_whitespace().map(String::from).collect()
}
