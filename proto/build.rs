//! Generates the messages and services from `arrayd/v1`, and the messages of Flight and of the inference
//! protocol, with no need of `protoc`.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=arrayd");
    println!("cargo::rerun-if-changed=flight");
    println!("cargo::rerun-if-changed=inference");
    let arrayd = compile(
        &[
            "arrayd/v1/compute.proto",
            "arrayd/v1/arrays.proto",
            "arrayd/v1/programs.proto",
            "arrayd/v1/backup.proto",
        ],
        "descriptors.bin",
    )?;
    tonic_prost_build::configure()
        .build_transport(false)
        .codec_path("crate::codec::Codec")
        .bytes(".")
        .btree_map(".")
        .boxed(".arrayd.v1.Argument.kind.tensor")
        .compile_fds(arrayd.file_descriptor_set())?;

    let flight = compile(&["flight/flight.proto"], "flight.bin")?;
    tonic_prost_build::configure()
        .build_client(false)
        .build_server(false)
        .bytes(".")
        .compile_fds(flight.file_descriptor_set())?;

    let inference = compile(&["inference/inference.proto"], "inference.bin")?;
    tonic_prost_build::configure()
        .build_client(false)
        .build_server(false)
        .bytes(".")
        .btree_map(".")
        .extern_path(".inference.InferTensorContents", "crate::contents::Contents")
        .compile_fds(inference.file_descriptor_set())?;
    Ok(())
}

/// Compiles `files`, and writes their encoded descriptors to `descriptors`.
fn compile(files: &[&str], descriptors: &str) -> Result<protox::Compiler, Box<dyn Error>> {
    let mut compiler = protox::Compiler::new(["."])?;
    compiler.include_source_info(true).include_imports(true);
    compiler.open_files(files)?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join(descriptors), compiler.encode_file_descriptor_set())?;
    Ok(compiler)
}
