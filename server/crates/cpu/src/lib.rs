//! Runs plans on the worker pool.
