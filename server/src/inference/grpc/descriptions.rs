//! The messages that describe the server and its models.

use std::sync::Arc;

use arrayd_engine::{Engine, Published};
use arrayd_proto::inference::model_metadata_response::TensorMetadata;
use arrayd_proto::inference::repository_index_response::ModelIndex;
use arrayd_proto::inference::{self as v2, DataType};
use arrayd_tensor::{Result, bail};

use crate::inference::model::{self, Declared};
use crate::inference::{EXTENSIONS, NAME, READY};

/// The server's metadata.
pub fn server() -> v2::ServerMetadataResponse {
    v2::ServerMetadataResponse {
        name: NAME.into(),
        version: env!("CARGO_PKG_VERSION").into(),
        extensions: EXTENSIONS.map(String::from).into(),
    }
}

/// The repository's index.
pub fn index(engine: &Engine, request: &v2::RepositoryIndexRequest) -> Result<v2::RepositoryIndexResponse> {
    if !request.repository_name.is_empty() {
        bail!(InvalidArgument, "there is one repository, so repository_name must be empty");
    }
    let entry = |(name, version)| ModelIndex { name, version, state: READY.into() };
    Ok(v2::RepositoryIndexResponse { models: model::index(engine).into_iter().map(entry).collect() })
}

/// A model's metadata.
pub async fn metadata(engine: &Engine, program: &Arc<Published>) -> v2::ModelMetadataResponse {
    let tensor =
        |Declared { name, datatype, shape, .. }| TensorMetadata { name, datatype: datatype.into(), shape };
    v2::ModelMetadataResponse {
        name: program.name.clone(),
        versions: model::versions(engine, program),
        platform: NAME.into(),
        inputs: model::inputs(program).into_iter().map(tensor).collect(),
        outputs: model::outputs(engine, program).await.into_iter().map(tensor).collect(),
    }
}

/// A model's configuration.
pub async fn config(engine: &Engine, program: &Arc<Published>) -> v2::ModelConfigResponse {
    let data_type = |each: &Declared| DataType::from_str_name(&each.data_type()).unwrap_or_default().into();
    let input = |each: Declared| v2::ModelInput {
        data_type: data_type(&each),
        name: each.name,
        dims: each.shape,
        optional: each.is_optional,
    };
    let output =
        |each: Declared| v2::ModelOutput { data_type: data_type(&each), name: each.name, dims: each.shape };
    let config = v2::ModelConfig {
        name: program.name.clone(),
        platform: NAME.into(),
        backend: NAME.into(),
        max_batch_size: 0,
        input: model::inputs(program).into_iter().map(input).collect(),
        output: model::outputs(engine, program).await.into_iter().map(output).collect(),
    };
    v2::ModelConfigResponse { config: Some(config) }
}
