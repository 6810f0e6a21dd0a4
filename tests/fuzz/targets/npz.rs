//! Any bytes are refused or read as an npz file with a member `x`.

#![no_main]

mod mounted;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    mounted::write("a.npz", bytes);
    mounted::read("m/a.npz/x");
});
