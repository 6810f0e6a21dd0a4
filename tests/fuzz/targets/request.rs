//! Any bytes are refused or read as a JSON request, and leak no memory.

#![no_main]

use arrayd_memory::Memory;
use arrayd_request::{Request, arguments_from_json};
use arrayd_tensor::Code;

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let memory = Memory::new(4 << 20);
    let errors = [Request::from_json(text, &memory).err(), arguments_from_json(text, &memory).err()];
    for error in errors.into_iter().flatten() {
        assert_ne!(error.code(), Code::Internal, "{error}");
    }
    assert_eq!(memory.used(), 0);
});
