//! Any metadata, attributes and first chunk or shard, with zeros between them, are refused or read as a Zarr array.

#![no_main]

mod mounted;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut parts = bytes.splitn(3, |&byte| byte == 0);
    let [metadata, attributes, chunk] = [(); 3].map(|()| parts.next().unwrap_or_default());
    if attributes.is_empty() {
        mounted::write("v3/zarr.json", metadata);
        mounted::write("v3/c/0/0", chunk);
        mounted::read("m/v3");
    } else {
        mounted::write("v2/.zarray", metadata);
        mounted::write("v2/.zattrs", attributes);
        mounted::write("v2/0.0", chunk);
        mounted::read("m/v2");
    }
});
