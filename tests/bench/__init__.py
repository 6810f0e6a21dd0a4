"""Times arrayd's core ops beside NumPy, PyTorch and JAX. docs/benchmarks.md gives the method."""
