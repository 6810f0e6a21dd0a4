//! What grouped reductions and moving windows compute.

use std::ops::Range;
use std::sync::Arc;

use crate::labels::Labels;
use crate::node::Node;
use crate::region::Span;

/// What is kept for each group: a few words, of which the second is zero until the group has an element.
///
/// The words of floats are `float64`. Those of `int64` and `complex128` have that dtype.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accumulator {
    /// The sum and the count, of floats or `int64`.
    Sum,
    /// The product and the count, of floats, `int64` or `complex128`.
    Product,
    /// The sum of squared distances from the mean, the count, and two words that make up the mean, of floats.
    Moments,
    /// The first of the least floats or `int64`, or else the first NaN, and its position counted from 1.
    Least,
    /// The same for the greatest.
    Greatest,
    /// The same for the first element.
    First,
    /// The same for the last element.
    Last,
}

impl Accumulator {
    /// The number of words.
    pub fn words(self) -> usize {
        if self == Self::Moments { 4 } else { 2 }
    }
}

/// A reduction of the rows along `axis` by their labels. The rows of a group are taken in turn.
#[derive(Clone, Debug)]
pub struct Grouping {
    /// What is kept.
    pub accumulator: Accumulator,
    /// Whether NaN is left out.
    pub skips_nan: bool,
    /// The axis.
    pub axis: usize,
    /// The rows that are taken in: all of them, except in a part of an out-of-core step.
    pub rows: Range<usize>,
    /// Whether the output holds the words of the rows before those already. Such a node is only ever the last stage of
    /// a plan.
    pub resumes: bool,
    /// The labels, if they are in memory.
    pub(crate) labels: Option<Arc<Labels>>,
}

impl Grouping {
    /// Ascending ranges of the rows of `x` that hold all the members of `groups`, and perhaps other rows.
    pub fn runs(&self, x: &Node, groups: Span) -> Vec<Range<usize>> {
        match &self.labels {
            Some(labels) => labels.runs(x, self.axis, self.rows.clone(), groups.start..groups.last() + 1),
            None => vec![self.rows.clone()],
        }
    }
}

/// A statistic of the numbers in each window along `axis`, leaving out NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Moving {
    /// The statistic.
    pub statistic: Statistic,
    /// The axis.
    pub axis: usize,
    /// The length of the window that ends at each position. Those at the start of a line are cut short.
    pub window: usize,
    /// A window with fewer numbers than this gives NaN. It is at least 1.
    pub min_count: usize,
}

/// What a [`Moving`] window gives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Statistic {
    /// The sum.
    Sum,
    /// The mean.
    Mean,
    /// The variance, or NaN if there are no more numbers than the correction.
    Variance {
        /// What is taken from the count.
        correction: f64,
    },
    /// The least.
    Min,
    /// The greatest.
    Max,
}
