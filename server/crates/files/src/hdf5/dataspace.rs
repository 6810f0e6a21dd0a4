//! The shape of a dataset or an attribute.

use arrayd_tensor::{MAX_RANK, Result, Shape};

use super::fields::{Fields, damaged};

#[derive(Clone)]
pub struct Dataspace {
    pub shape: Shape,
    /// The length to which each axis may grow, or `None` if it is unlimited.
    pub limits: Vec<Option<u64>>,
    /// Whether it has no element and no shape, as `h5py.Empty`.
    pub is_null: bool,
}

impl Dataspace {
    pub fn parse(mut fields: Fields) -> Result<Self> {
        let version = fields.version("a dataspace", 1, 2)?;
        let rank = fields.count(1)?;
        let has_limits = fields.byte()? & 1 != 0;
        let is_null = fields.byte()? == 2 && version == 2;
        fields.take(if version == 1 { 4 } else { 0 })?;
        if rank > MAX_RANK {
            return Err(damaged(format_args!("a dataspace has {rank} axes")));
        }
        let width = fields.widths.length;
        let shape = (0..rank).map(|_| fields.count(width)).collect::<Result<Shape>>()?;
        let mut limits = Vec::new();
        for &len in &shape {
            let limit = if has_limits { fields.optional(width)? } else { Some(len as u64) };
            if limit.is_some_and(|limit| limit < len as u64) {
                return Err(damaged("an axis is longer than its stated maximum"));
            }
            limits.push(limit);
        }
        Ok(Self { shape, limits, is_null })
    }

    /// The number of elements, or `usize::MAX` if there are more.
    pub fn count(&self) -> usize {
        self.shape.iter().fold(usize::from(!self.is_null), |count, &len| count.saturating_mul(len))
    }

    pub fn can_grow_without_limit(&self) -> bool {
        self.limits.contains(&None)
    }
}
