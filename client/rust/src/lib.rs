//! The Rust client of arrayd, and arrayctl.
