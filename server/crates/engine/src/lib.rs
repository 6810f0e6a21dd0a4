//! Runs requests and streams their results.
