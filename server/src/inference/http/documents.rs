//! The JSON that describes the server and its models.

use std::sync::Arc;

use arrayd_engine::{Engine, Published};
use serde_json::{Value, json};

use crate::inference::model::{self, Declared};
use crate::inference::{EXTENSIONS, NAME, READY};

/// The server's metadata.
pub fn server() -> Value {
    json!({"name": NAME, "version": env!("CARGO_PKG_VERSION"), "extensions": EXTENSIONS})
}

/// The repository's index.
pub fn index(engine: &Engine) -> Value {
    let entry = |(name, version)| json!({"name": name, "version": version, "state": READY});
    model::index(engine).into_iter().map(entry).collect()
}

/// A model's metadata.
pub async fn metadata(engine: &Engine, program: &Arc<Published>) -> Value {
    let outputs = model::outputs(engine, program).await;
    json!({
        "name": program.name,
        "versions": model::versions(engine, program),
        "platform": NAME,
        "inputs": model::inputs(program),
        "outputs": outputs,
    })
}

/// A model's configuration, as Triton writes it.
pub async fn config(engine: &Engine, program: &Arc<Published>) -> Value {
    let output =
        |each: &Declared| json!({"name": each.name, "data_type": each.data_type(), "dims": each.shape});
    let input = |each: &Declared| {
        let mut input = output(each);
        input["format"] = "FORMAT_NONE".into();
        input["optional"] = each.is_optional.into();
        input
    };
    let outputs = model::outputs(engine, program).await;
    json!({
        "name": program.name,
        "platform": NAME,
        "backend": NAME,
        "max_batch_size": 0,
        "input": model::inputs(program).iter().map(input).collect::<Value>(),
        "output": outputs.iter().map(output).collect::<Value>(),
    })
}
