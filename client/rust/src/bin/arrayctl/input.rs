//! Opens files to upload.

use std::path::Path;
use std::pin::Pin;

use anyhow::{Context, Result, ensure};
use arrayd_client::{DType, Upload};
use tokio::fs::File;
use tokio::io::AsyncRead;

use crate::cli::FileFormat;
use crate::progress::Progress;

/// The file at `path`, or standard input for `-`, to be streamed as it is. With a dtype and a shape
/// it is `raw`; otherwise the server knows the format by the first bytes.
pub async fn open(path: &Path, raw: Option<(DType, &[usize])>, progress: &Progress) -> Result<Upload> {
    ensure!(
        raw.is_some() || FileFormat::of(path) != Some(FileFormat::Raw),
        "{path:?} is raw, so it does not say what it holds; store it with `put --dtype … --shape …`"
    );
    let reader = reader(path, progress).await.with_context(|| format!("cannot read {path:?}"))?;
    Ok(match raw {
        Some((dtype, shape)) => Upload::raw(dtype, shape, reader),
        None => Upload::encoded(reader),
    })
}

async fn reader(path: &Path, progress: &Progress) -> Result<Pin<Box<dyn AsyncRead + Send>>> {
    if path == "-" {
        return Ok(Box::pin(progress.counting(tokio::io::stdin())));
    }
    let file = File::open(path).await?;
    let metadata = file.metadata().await?;
    ensure!(!metadata.is_dir(), "it is a directory");
    progress.expect(metadata.len());
    Ok(Box::pin(progress.counting(file)))
}
