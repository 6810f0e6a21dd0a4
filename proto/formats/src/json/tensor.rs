//! Reads tensors from JSON: objects with `dtype`, `shape` and `data`, and bare lists.

use arrayd_tensor::{Allocator, DType, Result, Shape, Tensor, bail};

use super::data::Data;
use super::{Reader, Token};
use crate::untyped;

/// The fields of a tensor object, which may come in any order.
#[derive(Default)]
pub struct TensorObject<'a> {
    dtype: Option<DType>,
    shape: Option<Shape>,
    data: Option<Data<'a>>,
}

impl<'a> TensorObject<'a> {
    /// Its keys. `name` is ignored; it is there so that an output can be sent back as it came.
    pub const KEYS: [&'static str; 4] = ["dtype", "shape", "data", "name"];

    /// No fields yet, apart from a `dtype` that is known from elsewhere.
    pub fn of(dtype: Option<DType>) -> Self {
        Self { dtype, ..Self::default() }
    }

    /// Reads the value of `key`.
    pub fn field(&mut self, reader: &mut Reader<'a>, key: &str) -> Result<()> {
        match key {
            "dtype" | "shape" | "name" if reader.null()? => {}
            "dtype" => self.dtype = Some(reader.string().map_err(|error| error.about(key))?.parse()?),
            "shape" => self.shape = Some(reader.shape().map_err(|error| error.about(key))?),
            "data" => self.data = Some(Data::survey(reader)?),
            "name" => drop(reader.string().map_err(|error| error.about(key))?),
            _ => bail!(
                InvalidArgument,
                "unknown field {key:?}; a tensor has \"dtype\", \"shape\" and \"data\""
            ),
        }
        Ok(())
    }

    /// Makes the tensor, once `reader` is past the object.
    pub fn finish(self, reader: &mut Reader<'a>, memory: &Allocator) -> Result<Tensor> {
        let Some(data) = self.data else { bail!(InvalidArgument, "a tensor needs the field \"data\"") };
        data.into_tensor(reader, self.dtype, self.shape, memory)
    }
}

impl Reader<'_> {
    /// Reads a tensor object, nested lists or a single number as a tensor.
    pub fn tensor(&mut self, memory: &Allocator) -> Result<Tensor> {
        self.tensor_for(None, memory)
    }

    /// The same for an array of `target`, whose dtype the numbers take unless they come with their own.
    pub(crate) fn tensor_for(&mut self, target: Option<DType>, memory: &Allocator) -> Result<Tensor> {
        let mut object = TensorObject::default();
        match self.peek()? {
            Token::Object => self.object(|reader, key| object.field(reader, key))?,
            _ => object.field(self, "data")?,
        }
        let Some(target) = target.filter(|_| object.dtype.is_none()) else {
            return object.finish(self, memory);
        };
        object.dtype = object.data.as_ref().and_then(|data| data.dtype_for(target));
        untyped::convert(object.finish(self, memory)?, target, memory)
    }
}
