//! Reads the type of a column as levels of lists around a dtype, refusing any other type by name.

use arrayd_tensor::{DType, Kind, MAX_RANK, Result, Shape, Tuple, bail, byte_size, error};
use arrow_ipc::{Field, FloatingPoint, Int, Precision, Schema, Type};

use super::{
    DTYPE_KEY, EXTENSION_KEY, EXTENSION_METADATA_KEY, SHAPE_KEY, TENSOR_EXTENSION, damaged, metadata,
    unsigned,
};
use crate::json::Reader;

pub struct ColumnType {
    /// The lists, outermost first, including the pair that holds a complex value.
    pub levels: Vec<Level>,
    /// The dtype of the innermost values, which is real.
    pub stored: DType,
    pub dtype: DType,
}

#[derive(Debug, PartialEq)]
pub enum Level {
    /// A fixed-size list, or an `arrow.fixed_shape_tensor` over one. `shape` is as it lies in
    /// memory, and axis `i` of the tensor is axis `permutation[i]` of that.
    Fixed { len: usize, shape: Shape, permutation: Shape },
    /// A list whose offsets are `width` bytes each. Its length is known after the first row.
    Variable { width: usize, len: Option<usize> },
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
    pub fn of(column: Field) -> Result<Self> {
        let (mut field, mut levels) = (column, Vec::new());
        while let Some(level) = level_of(field)? {
            if levels.len() == MAX_RANK {
                bail!(
                    InvalidArgument,
                    "its lists nest deeper than the {MAX_RANK} axes that a tensor can have"
                );
            }
            levels.push(level);
            field = (field.children().filter(|children| children.len() == 1))
                .ok_or_else(|| damaged("a list does not have exactly one child"))?
                .get(0);
        }
        let stored = match field.type_type() {
            Type::Bool => DType::Bool,
            _ if field.type_as_fixed_size_binary().is_some_and(|binary| binary.byteWidth() == 2) => {
                DType::BFloat16
            }
            other => number_type(other, field.type_as_int(), field.type_as_floating_point())?,
        };
        let dtype = match metadata(column.custom_metadata(), DTYPE_KEY) {
            Some(name) => name.parse::<DType>().map_err(|error| error.about(DTYPE_KEY))?,
            None => stored,
        };
        let is_pair = levels.last() == Some(&Level::fixed(2));
        if dtype.real() != stored || (dtype != stored && !is_pair) {
            bail!(InvalidArgument, "{DTYPE_KEY} says {dtype}, but the column holds {stored}");
        }
        Ok(Self { levels, stored, dtype })
    }

    /// The levels that are axes of the tensor.
    pub fn axes(&self) -> &[Level] {
        &self.levels[..self.levels.len() - usize::from(self.dtype != self.stored)]
    }
}

/// The shape that the writer of a table declared, in the metadata of a field or else of the schema.
pub fn declared_shape(schema: Schema) -> Result<Option<Shape>> {
    let of_fields = schema.fields().unwrap_or_default().iter().map(|field| field.custom_metadata());
    let text = of_fields.chain([schema.custom_metadata()]).find_map(|pairs| metadata(pairs, SHAPE_KEY));
    let shape = text.map(|text| Reader::parse(text.as_bytes(), Reader::shape));
    shape.transpose().map_err(|error| error.about(SHAPE_KEY))
}

fn level_of(field: Field) -> Result<Option<Level>> {
    if field.dictionary().is_some() {
        bail!(UnsupportedDtype, "dictionary-encoded (categorical) values are not read; decode them first");
    }
    let extension = metadata(field.custom_metadata(), EXTENSION_KEY);
    // Periods are stored as integers, which count from 1970 in a unit of their own.
    if extension == Some("pandas.period") {
        bail!(UnsupportedDtype, "pandas periods are not read; convert them to numbers first");
    }
    let is_tensor = extension == Some(TENSOR_EXTENSION);
    if let Some(list) = field.type_as_fixed_size_list() {
        let len = unsigned(list.listSize(), "the size of a list")?;
        if !is_tensor {
            return Ok(Some(Level::fixed(len)));
        }
        let parameters = metadata(field.custom_metadata(), EXTENSION_METADATA_KEY).unwrap_or("{}");
        return tensor_level(len, parameters).map(Some).map_err(|error| error.about(TENSOR_EXTENSION));
    }
    Ok(match field.type_type() {
        _ if is_tensor => return Err(damaged(format_args!("{TENSOR_EXTENSION} is not a fixed-size list"))),
        Type::List => Some(Level::Variable { width: 4, len: None }),
        Type::LargeList => Some(Level::Variable { width: 8, len: None }),
        _ => None,
    })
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

/// The dtype of an Arrow type that is `int` or `float`; any other `kind` is refused.
pub fn number_type(kind: Type, int: Option<Int>, float: Option<FloatingPoint>) -> Result<DType> {
    let dtype = if let Some(int) = int {
        let kind = if int.is_signed() { Kind::Signed } else { Kind::Unsigned };
        let bits = usize::try_from(int.bitWidth()).ok().filter(|bits| bits % 8 == 0);
        bits.and_then(|bits| DType::of(kind, bits / 8))
    } else if let Some(float) = float {
        match float.precision() {
            Precision::HALF => Some(DType::Float16),
            Precision::SINGLE => Some(DType::Float32),
            Precision::DOUBLE => Some(DType::Float64),
            _ => None,
        }
    } else {
        let name = match kind {
            Type::Utf8 | Type::LargeUtf8 | Type::Utf8View => "string",
            Type::Binary | Type::LargeBinary | Type::BinaryView | Type::FixedSizeBinary => "binary",
            Type::ListView | Type::LargeListView => "list_view",
            Type::RunEndEncoded => "run_end_encoded",
            other => other.variant_name().unwrap_or("unknown").trim_end_matches('_'),
        };
        let name = name.to_lowercase();
        bail!(UnsupportedDtype, "the Arrow type {name} is not read; numbers, booleans and lists of them are");
    };
    dtype.ok_or_else(|| damaged("a number has a width that Arrow does not define"))
}
