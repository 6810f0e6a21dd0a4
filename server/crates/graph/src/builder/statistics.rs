//! Grouped reductions and moving windows.

use std::sync::Arc;

use arrayd_tensor::{DType, Kind, Result, Scalar};

use super::Builder;
use crate::Value;
use crate::labels::Labels;
use crate::primitive::{Origin, Primitive};
use crate::statistics::{Accumulator, Grouping, Moving};

/// The rows of an axis, sorted into groups by their labels.
#[derive(Clone, Debug)]
pub struct Groups {
    /// The 1-d `int64` label of each row. A row is left out unless its label is from 0 up to `count`.
    pub labels: Value,
    /// The number of groups.
    pub count: usize,
    known: Option<Arc<Labels>>,
}

impl Builder<'_> {
    /// The `count` groups of these `labels`. They are computed now if they fit, so that plans can skip rows.
    pub fn groups(&mut self, labels: &Value, count: usize) -> Result<Groups> {
        let is_given = labels.source().is_some_and(|(_, origin)| !matches!(origin, Origin::Stored(_)));
        let given =
            labels.resident().filter(|x| is_given && x.is_compact() && x.buffer().resident().is_some());
        let fits = labels.resident.is_some() || labels.bytes() <= self.host.room() / 4;
        if labels.size() == 0 || !(given.is_some() || (fits && self.reads_data())) {
            return Ok(Groups { labels: labels.clone(), count, known: None });
        }
        self.account(Labels::summary_bytes(labels.size()))?;
        let tensor = given.cloned().map_or_else(|| self.read(labels), Ok)?;
        let known = Some(Arc::new(Labels::new(tensor.buffer().clone())));
        Ok(Groups { labels: self.source(tensor, Origin::Computed), count, known })
    }

    /// The first two words that `accumulator` keeps for each of the `groups` along `axis` of `x`. Each has the shape
    /// of `x`, with the groups in the place of that axis.
    pub fn accumulate(
        &mut self,
        accumulator: Accumulator,
        skips_nan: bool,
        x: &Value,
        groups: &Groups,
        axis: usize,
    ) -> Result<[Value; 2]> {
        let dtype = if x.dtype.kind() == Kind::Float { DType::Float64 } else { x.dtype };
        let mut shape = x.shape.clone();
        shape[axis] = groups.count;
        if x.size() == 0 {
            let zeros = self.full(Scalar::Int(0), dtype, &shape)?;
            return Ok([zeros.clone(), zeros]);
        }
        let (rows, labels) = (0..x.shape[axis], groups.known.clone());
        let grouping = Grouping { accumulator, skips_nan, axis, rows, resumes: false, labels };
        let with_words = shape.iter().copied().chain([accumulator.words()]).collect();
        let words = self.node(Primitive::Group(grouping), [x, &groups.labels], dtype, with_words)?;
        let mut word = |at: usize| {
            let word = self.slice(&words, x.rank(), at..at + 1)?;
            self.reshape(&word, &shape)
        };
        Ok([word(0)?, word(1)?])
    }

    /// A statistic of each window of `x`, which is `float32` or `float64`.
    pub fn moving(&mut self, moving: Moving, x: &Value) -> Result<Value> {
        self.node(Primitive::Moving(moving), [x], x.dtype, x.shape.clone())
    }
}
