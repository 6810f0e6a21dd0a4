//! The ops, one file to a family. Each op is one entry and its lowering.

mod arithmetic;
mod contraction;
mod correlation;
mod creation;
mod differences;
mod einsum;
mod elementwise;
mod factorisations;
mod fourier;
mod gradients;
mod indexing;
mod logic;
mod manipulation;
mod norms;
mod operators;
mod products;
mod python;
mod reductions;
mod searching;
mod solvers;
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
    ("Shapes", manipulation::ops),
    ("Triangles", triangles::ops),
    ("Differences", differences::ops),
    ("Arithmetic", arithmetic::ops),
    ("Comparisons and logic", logic::ops),
    ("Reductions", reductions::ops),
    ("Products", products::ops),
    ("Einstein summation", einsum::ops),
    ("Correlation", correlation::ops),
    ("Norms", norms::ops),
    ("Factorisations", factorisations::ops),
    ("Linear systems", solvers::ops),
    ("Fourier transforms", fourier::ops),
    ("Gradients", gradients::ops),
    ("Stored arrays", storage::ops),
    ("Python values", python::ops),
    ("Python operators", operators::ops),
];
