//! Finds the fields that hold a pandas index, which labels a table's rows and is no part of its tensor.

use std::collections::HashMap;

use arrayd_tensor::{Allocator, Result};
use arrow_schema::Schema;

use crate::json::{Reader, Token};

/// The key of the schema's metadata under which pyarrow describes a DataFrame.
const PANDAS_KEY: &str = "pandas";

/// Says for each field of `schema` whether it is a level of a pandas index.
///
/// The metadata outlives the fields that `Table.select` drops, so it may name some that are absent.
/// A level may also have the name of a column, in which case the later field is the level.
pub fn index_fields(schema: &Schema, memory: &Allocator) -> Result<Vec<bool>> {
    let fields = schema.fields();
    let mut is_index = vec![false; fields.len()];
    let Some(text) = schema.metadata().get(PANDAS_KEY) else { return Ok(is_index) };

    let _charge = memory.charge(fields.len() * 4 * size_of::<(&str, Vec<usize>)>())?;
    let mut positions: HashMap<&str, Vec<usize>> = HashMap::with_capacity(fields.len());
    for (at, field) in fields.iter().enumerate() {
        positions.entry(field.name()).or_default().push(at);
    }
    let mut read_level = |reader: &mut Reader| {
        // A `RangeIndex` is an object here, and has no field.
        if reader.peek()? != Token::String {
            return reader.skip();
        }
        if let Some(at) = positions.get_mut(reader.string()?).and_then(Vec::pop) {
            is_index[at] = true;
        }
        Ok(())
    };
    Reader::parse(text.as_bytes(), |reader| {
        reader.object(|reader, key| match key {
            "index_columns" => reader.list(&mut read_level),
            _ => reader.skip(),
        })
    })
    .map_err(|error| error.about("the table's pandas metadata"))?;
    Ok(is_index)
}
