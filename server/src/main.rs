//! The arrayd server.

fn main() {}
