//! Single-threaded loops over slices.
