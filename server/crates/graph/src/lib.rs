//! Primitives, their builder and the planner.
