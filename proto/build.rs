//! Generates the messages and services from `arrayd/v1`, with no need of `protoc`.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=arrayd");
    let mut compiler = protox::Compiler::new(["."])?;
    compiler.include_source_info(true).include_imports(true);
    compiler.open_files(["arrayd/v1/compute.proto", "arrayd/v1/arrays.proto"])?;

    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), compiler.encode_file_descriptor_set())?;
    tonic_prost_build::configure()
        .build_transport(false)
        .codec_path("crate::codec::Codec")
        .bytes(".")
        .btree_map(".")
        .boxed(".arrayd.v1.Argument.kind.tensor")
        .compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}
