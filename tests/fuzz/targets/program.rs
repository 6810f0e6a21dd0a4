//! Any program gives its outputs or a proper error, within its time and its memory.

#![no_main]

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use arrayd_engine::{Config, Engine, Terms};
use arrayd_request::{Device, Program, Request};
use arrayd_tensor::Code;
use tokio::runtime::{Builder, Runtime};

static SERVER: LazyLock<(Runtime, Engine)> = LazyLock::new(|| {
    let config = Config {
        threads: 1,
        memory: 64 << 20,
        max_stored: 1 << 20,
        data_dir: None,
        mounts: Vec::new(),
        s3_instance_credentials: false,
        timeout: Duration::from_millis(100),
        stall: Duration::from_secs(1),
        max_result: 1 << 20,
        device: Device::Cpu,
        gpu_memory: None,
        gpu_simulate: String::new(),
        release_heap: || {},
    };
    (Builder::new_current_thread().enable_time().build().unwrap(), Engine::new(config).unwrap())
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (runtime, engine) = &*SERVER;
    let terms = Terms {
        received: Instant::now(),
        may_save: Ok(()),
        may_inspect: true,
        accept: None,
        max_elements: None,
    };
    if let Err(error) = runtime.block_on(engine.run(Request::new(Program::Expr(text.into())), terms)) {
        assert_ne!(error.code(), Code::Internal, "{error}");
    }
});
