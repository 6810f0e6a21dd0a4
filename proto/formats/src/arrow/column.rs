//! Reads the type of a column as levels of lists around a dtype, refusing any other type by name.

use arrayd_tensor::{DType, MAX_RANK, Result, Shape, Tuple, bail, byte_size, error};
use arrow_schema::{DataType, Field, Schema};

use super::schema::{DTYPE_KEY, SHAPE_KEY, TENSOR_EXTENSION, value_type};
use super::times::counted_by;
use super::{damaged, unsigned};
use crate::json::Reader;

pub struct ColumnType {
    /// The lists, outermost first, including the pair that holds a complex value.
    pub levels: Vec<Level>,
    /// The dtype of the innermost values, which is real. For a column of times it is that of their counts.
    pub stored: DType,
    /// What those values count, if they are times.
    pub counted: Option<DType>,
    pub dtype: DType,
}

#[derive(Debug, PartialEq)]
pub enum Level {
    /// A fixed-size list, or an `arrow.fixed_shape_tensor` over one. `shape` is as it lies in
    /// memory, and axis `i` of the tensor is axis `permutation[i]` of that.
    Fixed { len: usize, shape: Shape, permutation: Shape },
    /// A list or a large list. Its length is known after the first row.
    Variable { is_large: bool, len: Option<usize> },
}

impl Level {
    fn fixed(len: usize) -> Self {
        Self::Fixed { len, shape: Shape::from_elem(len, 1), permutation: Shape::from_elem(0, 1) }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Fixed { len, .. } => *len,
            Self::Variable { len, .. } => len.unwrap_or(0),
        }
    }
}

impl ColumnType {
    /// The type of `column`, and the field of its innermost values.
    pub fn of(column: &Field) -> Result<(Self, &Field)> {
        let mut field = column;
        let mut levels = Vec::new();
        while let Some((level, items)) = level_of(field)? {
            if levels.len() == MAX_RANK {
                bail!(
                    InvalidArgument,
                    "its lists nest deeper than the {MAX_RANK} axes that a tensor can have"
                );
            }
            levels.push(level);
            field = items;
        }
        let (stored, counted) = match field.data_type() {
            DataType::Dictionary(_, values) => {
                (dtype_of(values).map_err(|error| error.about("its dictionary"))?, counted_by(values))
            }
            other => (dtype_of(other)?, counted_by(other)),
        };
        let dtype = match column.metadata().get(DTYPE_KEY) {
            Some(name) => name.parse::<DType>().map_err(|error| error.about(DTYPE_KEY))?,
            None => counted.unwrap_or(stored),
        };
        let is_pair = levels.last() == Some(&Level::fixed(2));
        let counted = counted.or((dtype.is_time() && stored == DType::Int64).then_some(dtype));
        let agrees = match counted {
            Some(counted) => counted.kind() == dtype.kind() && counted.try_promote(dtype).is_ok(),
            None => dtype.real() == stored && (dtype == stored || is_pair),
        };
        if !agrees {
            let held = counted.unwrap_or(stored);
            bail!(InvalidArgument, "{DTYPE_KEY} says {dtype}, but the column holds {held}");
        }
        Ok((Self { levels, stored, counted, dtype }, field))
    }

    /// The Arrow type of these lists around `values`. Every level is nullable, since nulls are checked later.
    pub fn around(&self, values: DataType) -> DataType {
        self.levels.iter().rfold(values, |items, level| match level {
            Level::Fixed { len, .. } => DataType::new_fixed_size_list(items, *len as i32, true),
            Level::Variable { is_large: false, .. } => DataType::new_list(items, true),
            Level::Variable { is_large: true, .. } => DataType::new_large_list(items, true),
        })
    }

    /// The levels that are axes of the tensor.
    pub fn axes(&self) -> &[Level] {
        &self.levels[..self.levels.len() - usize::from(self.dtype != self.dtype.real())]
    }
}

/// The shape that the writer of a table declared, in the metadata of a field or else of the schema.
pub fn declared_shape(schema: &Schema) -> Result<Option<Shape>> {
    let of_fields = schema.fields().iter().map(|field| field.metadata());
    let text = of_fields.chain([schema.metadata()]).find_map(|metadata| metadata.get(SHAPE_KEY));
    let shape = text.map(|text| Reader::parse(text.as_bytes(), Reader::shape));
    shape.transpose().map_err(|error| error.about(SHAPE_KEY))
}

/// The level of lists that `field` is, and the field of its items, or `None` if it is no list.
fn level_of(field: &Field) -> Result<Option<(Level, &Field)>> {
    let extension = field.extension_type_name();
    // Periods are stored as integers, which count from 1970 in a unit of their own.
    if extension == Some("pandas.period") {
        bail!(UnsupportedDtype, "pandas periods are not read; convert them with to_timestamp first");
    }
    let is_tensor = extension == Some(TENSOR_EXTENSION);
    Ok(Some(match field.data_type() {
        DataType::FixedSizeList(items, len) => {
            let len = unsigned(*len, "the size of a list")?;
            let parameters = field.extension_type_metadata().unwrap_or("{}");
            let level = if is_tensor { tensor_level(len, parameters) } else { Ok(Level::fixed(len)) };
            (level.map_err(|error| error.about(TENSOR_EXTENSION))?, items)
        }
        _ if is_tensor => return Err(damaged(format_args!("{TENSOR_EXTENSION} is not a fixed-size list"))),
        DataType::List(items) => (Level::Variable { is_large: false, len: None }, items),
        DataType::LargeList(items) => (Level::Variable { is_large: true, len: None }, items),
        _ => return Ok(None),
    }))
}

fn tensor_level(len: usize, parameters: &str) -> Result<Level> {
    let (mut shape, mut permutation) = (None, None);
    Reader::parse(parameters.as_bytes(), |reader| {
        reader.object(|reader, key| {
            match key {
                _ if reader.null()? => {}
                "shape" => shape = Some(reader.shape()?),
                // Versions of arrow-rs wrote the plural, and ignoring it would scramble the axes.
                "permutation" | "permutations" => permutation = Some(reader.shape()?),
                _ => reader.skip()?,
            }
            Ok(())
        })
    })?;
    let shape = shape.ok_or_else(|| error!(InvalidArgument, "the metadata has no shape"))?;
    if byte_size(DType::UInt8, &shape)? != len {
        bail!(InvalidArgument, "shape {} does not match a list of {len} values", Tuple(&shape));
    }
    let rank = shape.len();
    let permutation = permutation.unwrap_or_else(|| (0..rank).collect());
    if permutation.len() != rank || !(0..rank).all(|axis| permutation.contains(&axis)) {
        bail!(InvalidArgument, "{} is not a permutation of {rank} axes", Tuple(&permutation));
    }
    Ok(Level::Fixed { len, shape, permutation })
}

/// The real dtype whose values have this Arrow type, or that of a time's counts. Any other type is refused by name.
fn dtype_of(data_type: &DataType) -> Result<DType> {
    if counted_by(data_type).is_some() {
        return Ok(if *data_type == DataType::Date32 { DType::Int32 } else { DType::Int64 });
    }
    if let Some(dtype) = DType::ALL.iter().find(|&&dtype| value_type(dtype) == *data_type) {
        return Ok(dtype.real());
    }
    let text = data_type.to_string();
    let name = if data_type.is_string() { "string" } else { text.split('(').next().unwrap_or_default() };
    let name = name.to_lowercase();
    bail!(
        UnsupportedDtype,
        "the Arrow type {name} is not read; numbers, booleans, dates, durations and lists of them are"
    )
}
