//! Parses program text into steps.
