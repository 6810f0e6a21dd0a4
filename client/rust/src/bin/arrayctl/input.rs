//! Opens files to upload.

use std::collections::HashSet;
use std::fs::Metadata;
use std::path::Path;
use std::pin::Pin;

use anyhow::{Context, Result, ensure};
use arrayd_client::{DType, Request, Upload};
use tokio::fs::File;
use tokio::io::AsyncRead;

use crate::cli::FileFormat;
use crate::npz::{self, Member};
use crate::progress::Progress;

/// Refuses a name that is given for two inputs.
pub fn check_distinct<'a>(names: impl Iterator<Item = &'a String>) -> Result<()> {
    let mut seen = HashSet::new();
    for name in names {
        ensure!(seen.insert(name), "the input {name:?} is given twice");
    }
    Ok(())
}

/// `request`, with each name of `files` bound to its file.
pub async fn bind(mut request: Request, files: &[(String, String)], progress: &Progress) -> Result<Request> {
    for (name, file) in files {
        request = request.input(name, open(Path::new(file), None, progress).await?);
    }
    Ok(request)
}

/// The bytes of the file at `path` as they are, or those of standard input for `-`.
pub async fn reader(path: &Path, progress: &Progress) -> Result<Pin<Box<dyn AsyncRead + Send>>> {
    if path == "-" {
        return Ok(Box::pin(progress.counting(tokio::io::stdin())));
    }
    let (file, metadata) = open_file(path).await.with_context(|| format!("cannot read {path:?}"))?;
    progress.expect(metadata.len());
    Ok(Box::pin(progress.counting(file)))
}

/// The file at `path`, or standard input for `-`, to be streamed as it is. With a dtype and a shape
/// it is `raw`, and with the ending .csv it is CSV; otherwise the server knows the format by the first bytes. From an npz file, one
/// member is sent.
pub async fn open(path: &Path, raw: Option<(DType, &[usize])>, progress: &Progress) -> Result<Upload> {
    ensure!(
        raw.is_some() || FileFormat::of(path) != Some(FileFormat::Raw),
        "{path:?} is raw, so it does not say what it holds; store it with `put --dtype … --shape …`"
    );
    if let (None, Some((file, name))) = (raw, npz::split(path)) {
        return open_member(file, name, progress).with_context(|| format!("cannot read {path:?}"));
    }
    let upload = |reader: Pin<Box<dyn AsyncRead + Send>>| match raw {
        Some((dtype, shape)) => Upload::raw(dtype, shape, reader),
        None if FileFormat::of(path) == Some(FileFormat::Csv) => Upload::csv(reader),
        None => Upload::encoded(reader),
    };
    if path == "-" {
        return Ok(upload(Box::pin(progress.counting(tokio::io::stdin()))));
    }
    let (file, metadata) = open_file(path).await.with_context(|| format!("cannot read {path:?}"))?;
    progress.expect(metadata.len());
    let upload = upload(Box::pin(progress.counting(file)));
    if !metadata.is_file() {
        // A pipe gives its bytes only once.
        return Ok(upload);
    }
    let (path, count_again) = (path.to_owned(), progress.recounting());
    Ok(upload.reopen_with(move || Ok(count_again(File::from_std(std::fs::File::open(&path)?)))))
}

fn open_member(file: &Path, name: &Path, progress: &Progress) -> Result<Upload> {
    let member = Member::find(file, name)?;
    progress.expect(member.size());
    let (upload, count_again) = (Upload::encoded(progress.counting(member.open()?)), progress.recounting());
    Ok(upload.reopen_with(move || member.open().map(&count_again)))
}

async fn open_file(path: &Path) -> Result<(File, Metadata)> {
    let file = File::open(path).await?;
    let metadata = file.metadata().await?;
    ensure!(!metadata.is_dir(), "it is a directory");
    Ok((file, metadata))
}
