//! Named arrays.
