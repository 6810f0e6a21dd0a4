//! The gRPC protocol of arrayd.
