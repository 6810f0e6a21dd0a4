"""Calls into other libraries, made with remote arrays and with NumPy's.

Each text file here has one call to a line, which is an expression or leaves its answer in `r`.
`python -m libraries NAME` runs a file against the server at `ARRAYD_URL`, and prints each line's outcome as
JSON. It is a program of its own because SciPy reads `SCIPY_ARRAY_API` when it is imported.
"""
