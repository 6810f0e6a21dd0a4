//! Tensors as Arrow, npy, JSON and raw bytes.
