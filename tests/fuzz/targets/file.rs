//! Any bytes are refused or read as a file of one of the formats.

#![no_main]

mod mounted;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    mounted::write("a", bytes);
    mounted::list("m/a").iter().for_each(|name| mounted::read(name));
});
