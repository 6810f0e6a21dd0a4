//! Sorts the fields of a schema into the columns of a tensor and the fields that are skipped, and finds
//! the one type that holds every column.

use std::cmp::Reverse;

use arrayd_tensor::{Allocator, Charge, DType, Kind, Result, bail};
use arrow_ipc::{Field, Schema, Type, UnionMode};

use super::column::ColumnType;
use super::pandas::index_fields;

/// The fields of a table.
pub struct Columns {
    /// The type that the values of every column are converted to.
    pub common: ColumnType,
    /// The fields that hold data. There is at least one.
    pub data: Vec<Column>,
    /// One entry for each field of the schema: `None` for the next of `data`, and otherwise what to skip.
    pub skipped: Vec<Option<Extent>>,
    /// Whether the columns have several dtypes.
    pub is_mixed: bool,
    _charge: Charge,
}

/// A field that holds data.
pub struct Column {
    pub name: String,
    /// The dtype of its innermost values, which is real.
    pub stored: DType,
}

/// How many entries a field and its children have in the lists of a record batch.
#[derive(Clone, Copy)]
pub struct Extent {
    pub nodes: usize,
    pub buffers: usize,
    /// The arrays of string or binary views. Each batch says how many more buffers they have.
    pub views: usize,
}

impl Columns {
    pub fn of(schema: Schema, memory: &Allocator) -> Result<Self> {
        let fields = schema.fields().unwrap_or_default();
        let name_bytes: usize = fields.iter().map(|field| field.name().unwrap_or_default().len()).sum();
        let charge = memory.charge(name_bytes + fields.len() * size_of::<(Column, Option<Extent>)>())?;
        let mut data: Vec<Column> = Vec::with_capacity(fields.len());
        let mut skipped = Vec::with_capacity(fields.len());
        let mut first = None;
        let mut dtypes = Vec::new();
        for (field, is_index) in fields.iter().zip(index_fields(schema, memory)?) {
            skipped.push(is_index.then(|| Extent::of(field)));
            if is_index {
                continue;
            }
            let name = field.name().unwrap_or_default();
            let found = ColumnType::of(field).map_err(|error| error.about(format!("column {name:?}")))?;
            if !dtypes.contains(&found.dtype) {
                dtypes.push(found.dtype);
            }
            data.push(Column { name: name.to_owned(), stored: found.stored });
            match &first {
                None => first = Some(found),
                Some(first) => check_compatible((&data[0].name, first), (name, &found))?,
            }
        }
        let Some(first) = first else {
            let besides = if fields.is_empty() { "" } else { " besides its pandas index" };
            bail!(InvalidArgument, "the Arrow schema has no columns{besides}")
        };
        // Promoting from the highest kind down gives NumPy's `result_type`: int8, uint8 and float16 make
        // float16, whereas the first two alone make int16, which float16 cannot hold.
        dtypes.sort_by_key(|dtype| Reverse(dtype.kind()));
        let dtype = dtypes.iter().copied().fold(dtypes[0], DType::promote);
        let common = ColumnType { levels: first.levels, stored: dtype.real(), dtype };
        Ok(Self { common, data, skipped, is_mixed: dtypes.len() > 1, _charge: charge })
    }

    /// Whether any field is skipped.
    pub fn has_index(&self) -> bool {
        self.skipped.len() > self.data.len()
    }
}

/// Refuses two named columns that cannot be parts of one tensor.
fn check_compatible((a, first): (&str, &ColumnType), (b, second): (&str, &ColumnType)) -> Result<()> {
    for (kind, rule) in [
        (Kind::Bool, "booleans beside numbers would make an object array"),
        (Kind::Complex, "complex and real columns cannot be mixed"),
    ] {
        if (first.dtype.kind() == kind) != (second.dtype.kind() == kind) {
            let (first, second) = (first.dtype, second.dtype);
            bail!(
                InvalidArgument,
                "column {a:?} is {first} and column {b:?} is {second}: {rule}, so cast one of them first"
            );
        }
    }
    if first.levels != second.levels {
        bail!(
            InvalidArgument,
            "columns must have one shape, but column {a:?} and column {b:?} nest differently"
        );
    }
    Ok(())
}

impl Extent {
    /// Follows the table of buffers in Arrow's specification of the columnar format.
    fn of(field: Field) -> Self {
        // A dictionary's values travel in messages of their own, and a batch has only the indices.
        if field.dictionary().is_some() {
            return Self { nodes: 1, buffers: 2, views: 0 };
        }
        let buffers = match field.type_type() {
            Type::Null | Type::RunEndEncoded => 0,
            Type::Struct_ | Type::FixedSizeList => 1,
            Type::Union if field.type_as_union().is_some_and(|it| it.mode() == UnionMode::Sparse) => 1,
            Type::Utf8 | Type::LargeUtf8 | Type::Binary | Type::LargeBinary => 3,
            Type::ListView | Type::LargeListView => 3,
            _ => 2,
        };
        let views = usize::from(matches!(field.type_type(), Type::Utf8View | Type::BinaryView));
        let mut extent = Self { nodes: 1, buffers, views };
        for child in field.children().unwrap_or_default().iter().map(Self::of) {
            extent.nodes += child.nodes;
            extent.buffers += child.buffers;
            extent.views += child.views;
        }
        extent
    }
}
