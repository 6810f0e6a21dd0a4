//! What only the library can show: every cut, every budget, and damage by the thousand.
//! Files from NumPy and pyarrow are tested through the server, in `tests/python`.

mod damage;
mod memory;
mod pieces;
mod round_trip;
mod runs;
mod samples;
