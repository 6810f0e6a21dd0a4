//! Writes results to files. Each is written beside its destination, and all are moved into place once
//! the call has ended well, so a failure leaves the old files as they were.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::pin::Pin;

use anyhow::{Context, Result, bail};
use arrayd_client::{Download, Header, Metadata};
use arrayd_formats::{Encoder, FileIndex, Format};
use arrayd_tensor::{Allocator, byte_size};
use bytes::Bytes;
use tempfile::{NamedTempFile, TempPath};
use tokio::fs::File;
use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter};

use crate::cli::{Destination, FileFormat};
use crate::progress::Progress;
use crate::terminal;

/// Encoders give many small pieces, and each write to a file is a trip to another thread.
const BUFFER: usize = 256 << 10;

impl FileFormat {
    /// The format that the ending of `path` stands for.
    pub fn of(path: &Path) -> Option<Self> {
        Some(match path.extension()?.to_ascii_lowercase().to_str()? {
            "npy" => Self::Npy,
            "feather" | "arrow" | "ipc" => Self::Feather,
            "arrows" => Self::Arrows,
            "json" => Self::Json,
            "raw" | "bin" => Self::Raw,
            "csv" => Self::Csv,
            "png" => Self::Png,
            _ => return None,
        })
    }

    fn encoding(self) -> Format {
        match self {
            Self::Npy => Format::Npy,
            Self::Feather | Self::Arrows => Format::Arrow,
            Self::Json => Format::Json,
            Self::Raw => Format::Raw,
            Self::Csv => Format::Csv,
            Self::Png => Format::Png,
        }
    }
}

/// Where results go, and in which format.
pub struct Output {
    format: FileFormat,
    path: PathBuf,
    sink: Sink,
}

pub enum Sink {
    /// Standard output, a pipe or a device, which cannot be replaced. Outputs follow one another.
    Stream(Pin<Box<dyn AsyncWrite>>),
    /// The file for the first output, made early so that a bad path stops the program from running.
    Files(NamedTempFile),
}

impl Output {
    /// Gives `None` if the results are to be printed.
    pub async fn new(Destination { output, format }: &Destination) -> Result<Option<Self>> {
        if output.is_none() && format.is_none() {
            return Ok(None);
        }
        let path = output.clone().unwrap_or_else(|| "-".into());
        let Some(format) = format.or_else(|| FileFormat::of(&path)) else {
            bail!(
                "no format goes by the ending of {path:?}; \
                 use .npy, .feather, .arrow, .ipc, .arrows, .json, .csv, .raw, .bin or .png, or give --format"
            );
        };
        let sink = Sink::open(&path).await.with_context(|| cannot_write(&path))?;
        Ok(Some(Self { format, path, sink }))
    }

    /// Writes every output, and gives the arrays that the request saved.
    pub async fn write(self, mut download: Download) -> Result<Vec<Metadata>> {
        let Self { format, path, sink } = self;
        let mut first = match sink {
            Sink::Files(first) => Some(first),
            Sink::Stream(mut stream) => {
                while let Some(header) = download.next_output().await? {
                    encode(&header, &mut download, format, &mut stream)
                        .await
                        .with_context(|| cannot_write(&path))?;
                }
                return Ok(download.finish().await?.saved);
            }
        };
        let mut staged = Vec::new();
        while let Some(header) = download.next_output().await? {
            let temporary = first.take().map_or_else(|| beside(&path), Ok);
            let (file, temporary) = temporary.with_context(|| cannot_write(&path))?.into_parts();
            encode(&header, &mut download, format, File::from_std(file))
                .await
                .with_context(|| cannot_write(&path))?;
            staged.push((header.name, temporary));
        }
        let saved = download.finish().await?.saved;
        publish(staged, &path)?;
        Ok(saved)
    }
}

impl Sink {
    pub async fn open(path: &Path) -> Result<Self> {
        Ok(if path == "-" {
            Self::Stream(Box::pin(tokio::io::stdout()))
        } else if fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
            Self::Stream(Box::pin(File::create(path).await?))
        } else {
            Self::Files(beside(path)?)
        })
    }
}

/// Writes the download's current output.
async fn encode(
    header: &Header,
    download: &mut Download,
    format: FileFormat,
    sink: impl AsyncWrite + Unpin,
) -> Result<()> {
    let (dtype, shape) = (header.dtype.name().parse()?, header.shape[..].into());
    let header = arrayd_formats::Header { name: header.name.clone(), dtype, shape };
    let mut encoder = Encoder::new(format.encoding(), &header, false, &Allocator::heap())?;
    let progress = Progress::new("fetching");
    progress.expect(byte_size(dtype, &header.shape)? as u64);

    let mut writer = Writer::new(sink, format).await?;
    let (mut pieces, mut partial) = (Vec::new(), Bytes::new());
    while let Some(mut bytes) = download.next_chunk().await? {
        progress.advance(bytes.len());
        // The encoder takes whole elements, and a chunk may end within one.
        if !partial.is_empty() {
            bytes = [partial, bytes].concat().into();
        }
        partial = bytes.split_off(bytes.len() - bytes.len() % dtype.size());
        encoder.push(bytes, &mut pieces)?;
        writer.write(&mut pieces).await?;
    }
    encoder.finish(&mut pieces)?;
    pieces.extend((format == FileFormat::Json).then(|| Bytes::from_static(b"\n")));
    writer.write(&mut pieces).await?;
    writer.finish().await
}

/// Writes an encoder's pieces, within the frame of a Feather file if that is the format.
struct Writer<W> {
    sink: BufWriter<W>,
    index: Option<FileIndex>,
}

impl<W: AsyncWrite + Unpin> Writer<W> {
    async fn new(sink: W, format: FileFormat) -> Result<Self> {
        let mut sink = BufWriter::with_capacity(BUFFER, sink);
        let index = (format == FileFormat::Feather).then(FileIndex::default);
        if index.is_some() {
            sink.write_all(FileIndex::OPENING).await?;
        }
        Ok(Self { sink, index })
    }

    async fn write(&mut self, pieces: &mut Vec<Bytes>) -> Result<()> {
        for piece in pieces.drain(..) {
            self.index.as_mut().map_or(Ok(()), |index| index.push(&piece))?;
            self.sink.write_all(&piece).await?;
        }
        Ok(())
    }

    async fn finish(mut self) -> Result<()> {
        if let Some(index) = self.index {
            self.sink.write_all(&index.footer(&[])?).await?;
        }
        Ok(self.sink.flush().await?)
    }
}

/// Moves one output to `path`, or several to paths that hold their names.
fn publish(staged: Vec<(String, TempPath)>, path: &Path) -> Result<()> {
    let count = staged.len();
    if count == 0 {
        bail!("the program ran, but has no output to write to {path:?}");
    }
    for (name, temporary) in staged {
        let path =
            if count == 1 { resolved(path) } else { resolved(path).with_file_name(named(path, &name)) };
        if let Ok(existing) = fs::metadata(&path) {
            fs::set_permissions(&temporary, existing.permissions()).with_context(|| cannot_write(&path))?;
        }
        temporary.persist(&path).map_err(|failure| failure.error).with_context(|| cannot_write(&path))?;
        terminal::note((count > 1).then(|| format!("wrote {}", path.display())));
    }
    Ok(())
}

/// The file name for one of several outputs: `out.npy` gives `out.0.npy` for `result.0`, and
/// `out.y.npy` for `y`. The name is the server's, so it is kept from naming another folder.
fn named(path: &Path, output: &str) -> OsString {
    let label = output.strip_prefix("result.").unwrap_or(output).replace(std::path::is_separator, "_");
    let parts = [path.file_stem(), Some(label.as_ref()), path.extension()];
    parts.into_iter().flatten().collect::<Vec<_>>().join(".".as_ref())
}

/// A new file in the folder of `path`, which is removed unless it is persisted.
fn beside(path: &Path) -> Result<NamedTempFile> {
    let path = std::path::absolute(resolved(path))?;
    let folder = path.parent().context("it is a directory")?;
    // The umask then applies, as it does to any new file.
    let permissions = Permissions::from_mode(0o666);
    Ok(tempfile::Builder::new().prefix(".arrayctl-").permissions(permissions).tempfile_in(folder)?)
}

/// The file that `path` links to, so that it is that file which is replaced, and not the link.
pub fn resolved(path: &Path) -> PathBuf {
    path.is_symlink().then(|| fs::canonicalize(path).ok()).flatten().unwrap_or_else(|| path.to_owned())
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {path:?}")
}
