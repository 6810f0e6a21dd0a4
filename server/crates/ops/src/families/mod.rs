//! The ops, one file to a family. Each op is one entry and its lowering.

mod arithmetic;
mod creation;
mod differences;
mod elementwise;
mod gradients;
mod indexing;
mod logic;
mod manipulation;
mod operators;
mod order;
mod python;
mod reductions;
mod searching;
mod storage;
mod triangles;
mod windows;

pub(crate) use operators::operator_name;

use crate::Op;

type Family = (&'static str, fn() -> Vec<Op>);

/// Each family's heading and its ops, in the order of the reference.
pub(crate) const FAMILIES: &[Family] = &[
    ("Creation", creation::ops),
    ("Windows", windows::ops),
    ("Indexing", indexing::ops),
    ("Searching", searching::ops),
    ("Sorting", order::sorting::ops),
    ("Sorted tables", order::lookup::ops),
    ("Sets", order::sets::ops),
    ("Quantiles", order::quantiles::ops),
    ("Histograms", order::counting::ops),
    ("Shapes", manipulation::ops),
    ("Triangles", triangles::ops),
    ("Differences", differences::ops),
    ("Arithmetic", arithmetic::ops),
    ("Comparisons and logic", logic::ops),
    ("Reductions", reductions::ops),
    ("Gradients", gradients::ops),
    ("Stored arrays", storage::ops),
    ("Python values", python::ops),
    ("Python operators", operators::ops),
];
