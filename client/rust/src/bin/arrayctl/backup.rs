//! The commands `backup` and `restore`.

use std::fs::{self, Permissions};
use std::io::IsTerminal;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use arrayd_client::{BackupContents, Client, Existing, RestoreOptions, Restored};
use clap::Args;
use tempfile::TempPath;
use tokio::fs::File;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::output::{Sink, cannot_write, resolved};
use crate::progress::Progress;
use crate::{input, listing, terminal};

#[derive(Args)]
pub struct Backup {
    /// The tar file to write; - is standard output
    file: PathBuf,
    /// Only arrays and programs whose names start with this
    #[arg(long, default_value = "", hide_default_value = true)]
    prefix: String,
}

#[derive(Args)]
pub struct Restore {
    /// The backup; - is standard input
    file: PathBuf,
    /// Only arrays and programs whose names start with this
    #[arg(long, default_value = "", hide_default_value = true)]
    prefix: String,
    /// Replace what the server has under the backup's names
    #[arg(long)]
    replace: bool,
    /// Keep what differs on the server, without counting that as an error
    #[arg(long, conflicts_with = "replace")]
    keep: bool,
    /// Verify the backup and compare it with the server, but change nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn write(client: &Client, Backup { file: path, prefix }: &Backup) -> Result<()> {
    ensure!(
        path != "-" || !std::io::stdout().is_terminal(),
        "a backup is not written to a terminal; name a file, or redirect the output"
    );
    let contents = match Sink::open(path).await.with_context(|| cannot_write(path))? {
        Sink::Stream(mut stream) => fetch(client, prefix, &mut stream, path).await?,
        Sink::Files(temporary) => {
            let (file, temporary) = temporary.into_parts();
            // A backup holds everything that its token may read, so it is for its owner alone.
            file.set_permissions(Permissions::from_mode(0o600)).with_context(|| cannot_write(path))?;
            let mut file = File::from_std(file);
            let contents = fetch(client, prefix, &mut file, path).await?;
            persist(file, temporary, &resolved(path)).await.with_context(|| cannot_write(path))?;
            contents
        }
    };
    let BackupContents { arrays, programs, bytes, .. } = contents;
    let size = listing::size(bytes);
    terminal::note([format!(
        "backed up {} and {}, {size}",
        counted(arrays, "array"),
        counted(programs, "program")
    )]);
    Ok(())
}

async fn fetch(
    client: &Client,
    prefix: &str,
    sink: &mut (impl AsyncWrite + Unpin),
    path: &Path,
) -> Result<BackupContents> {
    // The cause becomes text, since `main` takes a closed pipe for success, and half a backup is none.
    let failed = |cause: std::io::Error| anyhow!("{}: {cause}", cannot_write(path));
    let mut backup = client.backup(prefix).await?;
    let progress = Progress::new("fetching");
    progress.expect(backup.contents().bytes);
    while let Some(bytes) = backup.next_chunk().await? {
        sink.write_all(&bytes).await.map_err(failed)?;
        progress.advance(bytes.len());
    }
    sink.flush().await.map_err(failed)?;
    Ok(backup.contents())
}

/// Syncs the file before it takes its name, so that a crash leaves the old backup or the whole new one.
async fn persist(file: File, temporary: TempPath, path: &Path) -> Result<()> {
    if let Ok(existing) = fs::metadata(path) {
        file.set_permissions(existing.permissions()).await?;
    }
    file.sync_all().await?;
    let folder = File::open(temporary.parent().context("it is a directory")?).await?;
    temporary.persist(path).map_err(|failure| failure.error)?;
    Ok(folder.sync_all().await?)
}

pub async fn restore(
    client: &Client,
    Restore { file, prefix, replace, keep, dry_run }: &Restore,
) -> Result<Vec<String>> {
    let existing = match (replace, keep) {
        (true, _) => Existing::Replace,
        (_, true) => Existing::Keep,
        _ => Existing::Refuse,
    };
    let options = RestoreOptions::default().prefix(prefix).existing(existing).dry_run(*dry_run);
    let progress = Progress::new("sending");
    let Restored { created, replaced, unchanged, kept, kept_names, .. } =
        client.restore(input::reader(file, &progress).await?, options).await?;
    let lead = if *dry_run { "dry run: " } else { "" };
    let counts = format!("{lead}{created} created, {replaced} replaced, {unchanged} unchanged, {kept} kept");
    Ok(kept_names.iter().map(|name| format!("kept {name}")).chain([counts]).collect())
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
