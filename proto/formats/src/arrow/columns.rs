//! Sorts the fields of a schema into the columns of a tensor and the fields that are skipped, and finds
//! the one type that holds every column.

use std::cmp::Reverse;
use std::collections::HashMap;

use arrayd_tensor::{Allocator, Charge, DType, Kind, Result, bail};
use arrow_schema::{DataType, Schema};

use super::column::ColumnType;
use super::pandas::index_fields;
use super::schema::value_type;

/// The fields of a table.
pub struct Columns {
    /// The type that the values of every column are converted to.
    pub common: ColumnType,
    /// The fields that hold data. There is at least one.
    pub data: Vec<Column>,
    /// Every field of the schema. Those that are no index are `data`, in the same order.
    pub fields: Vec<Extent>,
    /// The dtype of the values in each dictionary that a column of `data` uses, by its id.
    pub dictionaries: HashMap<i64, DType>,
    /// Whether the columns have several dtypes.
    pub is_mixed: bool,
    _charge: Charge,
}

/// A field that holds data.
pub struct Column {
    pub name: String,
    /// The dtype of its innermost values, which is real.
    pub stored: DType,
    /// What those values count, if they are times.
    pub counted: Option<DType>,
    /// Set if the column holds keys into a dictionary of its values.
    pub dictionary: Option<Keys>,
}

pub struct Keys {
    pub id: i64,
    key_type: DataType,
}

impl Column {
    /// Whether it holds times that are not yet elements of `dtype`.
    pub fn needs_converting(&self, dtype: DType) -> bool {
        self.counted.is_some_and(|counted| counted != dtype || self.stored != DType::Int64)
    }

    /// The Arrow type inside the column's lists.
    pub fn value_type(&self) -> DataType {
        let values = value_type(self.stored);
        match &self.dictionary {
            Some(keys) => DataType::Dictionary(keys.key_type.clone().into(), values.into()),
            None => values,
        }
    }
}

/// How many entries a field and its children have in the lists of a record batch.
#[derive(Clone, Copy)]
pub struct Extent {
    /// Whether the field is a level of a pandas index, and so is skipped.
    pub is_index: bool,
    pub nodes: usize,
    pub buffers: usize,
    /// The arrays of string or binary views. Each batch says how many more buffers they have.
    pub views: usize,
}

impl Columns {
    pub fn of(schema: &Schema, memory: &Allocator) -> Result<Self> {
        let fields = schema.fields();
        let name_bytes: usize = fields.iter().map(|field| field.name().len()).sum();
        let charge =
            memory.charge(name_bytes + fields.len() * size_of::<(Column, Extent, (i64, DType))>())?;
        let mut data: Vec<Column> = Vec::with_capacity(fields.len());
        let mut extents = Vec::with_capacity(fields.len());
        let mut dictionaries = HashMap::new();
        let mut first = None;
        let mut dtypes = Vec::new();
        for (field, is_index) in fields.iter().zip(index_fields(schema, memory)?) {
            extents.push(Extent { is_index, ..Extent::of(field.data_type()) });
            if is_index {
                continue;
            }
            let name = field.name();
            let (found, values) =
                ColumnType::of(field).map_err(|error| error.about(format!("column {name:?}")))?;
            #[expect(deprecated, reason = "arrow-rs has no other way to give the id that a stream declares")]
            let dictionary = match (values.data_type(), values.dict_id()) {
                (DataType::Dictionary(keys, _), Some(id)) => Some(Keys { id, key_type: (**keys).clone() }),
                _ => None,
            };
            dictionaries.extend(dictionary.as_ref().map(|keys| (keys.id, found.stored)));
            if !dtypes.contains(&found.dtype) {
                dtypes.push(found.dtype);
            }
            data.push(Column {
                name: name.clone(),
                stored: found.stored,
                counted: found.counted,
                dictionary,
            });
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
        let dtype = dtypes.iter().copied().try_fold(dtypes[0], DType::try_promote)?;
        let common = ColumnType { levels: first.levels, stored: dtype.real(), counted: None, dtype };
        Ok(Self { common, data, fields: extents, dictionaries, is_mixed: dtypes.len() > 1, _charge: charge })
    }

    /// Whether any field is skipped.
    pub fn has_index(&self) -> bool {
        self.fields.len() > self.data.len()
    }
}

/// Refuses two named columns that cannot be parts of one tensor.
fn check_compatible((a, first): (&str, &ColumnType), (b, second): (&str, &ColumnType)) -> Result<()> {
    for (kind, rule) in [
        (Kind::Datetime, "dates share a tensor only with dates"),
        (Kind::Timedelta, "durations share a tensor only with durations"),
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
    /// An array of numbers or booleans, which has a validity bitmap and its values.
    pub const VALUES: Self = Self { is_index: false, nodes: 1, buffers: 2, views: 0 };

    fn of(data_type: &DataType) -> Self {
        use DataType::*;
        let children = match data_type {
            List(items) | LargeList(items) | ListView(items) | LargeListView(items) => vec![items],
            FixedSizeList(items, _) | Map(items, _) => vec![items],
            RunEndEncoded(ends, values) => vec![ends, values],
            Struct(fields) => fields.iter().collect(),
            Union(fields, _) => fields.iter().map(|(_, field)| field).collect(),
            // A dictionary's values travel in messages of their own.
            _ => Vec::new(),
        };
        let layout = arrow_data::layout(data_type);
        let buffers = usize::from(layout.can_contain_null_mask) + layout.buffers.len();
        let mut extent = Self { buffers, views: layout.variadic.into(), ..Self::VALUES };
        for child in children.into_iter().map(|child| Self::of(child.data_type())) {
            extent.nodes += child.nodes;
            extent.buffers += child.buffers;
            extent.views += child.views;
        }
        extent
    }
}
