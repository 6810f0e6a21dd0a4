//! The ops, one file to a family. Each op is one entry and its lowering.

mod arithmetic;
mod axes;
mod closeness;
mod correlation;
mod counting;
mod creation;
mod dates;
mod differences;
mod dtypes;
mod einsum;
mod elementary;
mod extremes;
mod factorisations;
mod fourier;
mod gradients;
mod grids;
mod groups;
mod indexing;
mod joining;
mod logic;
mod lookup;
mod manipulation;
mod moments;
mod moving;
mod norms;
mod operators;
mod padding;
mod pictures;
mod products;
mod python;
mod quantiles;
mod repetition;
mod rounding;
mod searching;
mod sets;
mod solvers;
mod sorting;
mod storage;
mod totals;
mod triangles;
mod windows;

pub use self::operators::operate;
use crate::op::{FindOp, Op};

/// Each family's heading and its ops, in the order of the reference. The headings are public: the catalogue gives
/// them, and the Python client goes by some.
///
/// `find_op` is for `block_reduce`, whose argument is the name of another op.
pub(crate) fn all(find_op: FindOp) -> Vec<(&'static str, Vec<Op>)> {
    vec![
        ("Creation", creation::ops()),
        ("Grids", grids::ops()),
        ("Dtypes", dtypes::ops()),
        ("Windows", windows::ops()),
        ("Indexing", indexing::ops()),
        ("Searching", searching::ops()),
        ("Sorting", sorting::ops()),
        ("Sorted tables", lookup::ops()),
        ("Sets", sets::ops()),
        ("Quantiles", quantiles::ops()),
        ("Histograms", counting::ops()),
        ("Shapes", manipulation::ops()),
        ("Axes", axes::ops()),
        ("Joining and splitting", joining::ops()),
        ("Repetition", repetition::ops()),
        ("Padding", padding::ops()),
        ("Triangles", triangles::ops()),
        ("Differences", differences::ops()),
        ("Arithmetic", arithmetic::ops()),
        ("Elementary functions", elementary::ops()),
        ("Rounding and signs", rounding::ops()),
        ("Comparisons and logic", logic::ops()),
        ("NaN, infinity and closeness", closeness::ops()),
        ("Sums and products", totals::ops(find_op)),
        ("Extremes", extremes::ops()),
        ("Means and variances", moments::ops()),
        ("Grouped reductions", groups::ops()),
        ("Moving windows", moving::ops()),
        ("Dates and durations", dates::ops()),
        ("Products", products::ops()),
        ("Einstein summation", einsum::ops()),
        ("Correlation", correlation::ops()),
        ("Norms", norms::ops()),
        ("Factorisations", factorisations::ops()),
        ("Linear systems", solvers::ops()),
        ("Fourier transforms", fourier::ops()),
        ("Pictures", pictures::ops()),
        ("Gradients", gradients::ops()),
        ("Stored arrays", storage::ops()),
        ("Python values", python::ops()),
        ("Python operators", operators::ops()),
    ]
}
