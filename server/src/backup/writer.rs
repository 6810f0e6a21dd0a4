//! Writes a tar file piece by piece, with a checksum file after each file.

use std::fmt::Write;

use arrayd_tensor::{Result, bail, error};
use bytes::{BufMut, Bytes, BytesMut};
use ring::digest::{self, Digest, SHA256};
use tokio::sync::mpsc::Sender;

use super::PROGRESS;

/// The length of a tar header, and the unit to which files are padded.
pub const BLOCK: usize = 512;

/// What a file's path gains as the path of its checksum.
pub const CHECKSUM_ENDING: &str = ".sha256";

/// Shorter pieces are joined, so that many small files do not make many small writes.
const SMALL: usize = 64 << 10;

/// The contents of a checksum file, as `sha256sum` writes them.
pub fn checksum_line(digest: Digest, path: &str) -> String {
    let mut line = String::new();
    digest.as_ref().iter().for_each(|byte| _ = write!(line, "{byte:02x}"));
    format!("{line}  {path}\n")
}

/// The zeros that follow a file of `len` bytes.
pub fn padding(len: u64) -> usize {
    (len.wrapping_neg() % BLOCK as u64) as usize
}

/// The length of a tar file whose files, besides their checksums, have these lengths.
pub fn archive_len(files: impl Iterator<Item = u64>) -> u64 {
    // Each has its own header, and a header and one block for its checksum.
    files.map(|len| len + (padding(len) + 3 * BLOCK) as u64).sum::<u64>() + 2 * BLOCK as u64
}

/// Sends a tar file to a channel, in pieces of at most [`PROGRESS`] bytes.
pub struct TarWriter {
    out: Sender<Bytes>,
    joined: BytesMut,
    /// The time of every file, in seconds since 1970.
    modified: u64,
}

impl TarWriter {
    pub fn new(out: Sender<Bytes>, modified: u64) -> Self {
        Self { out, joined: BytesMut::new(), modified }
    }

    /// Begins a file of `len` bytes.
    pub fn begin<'a>(&'a mut self, path: &'a str, len: u64) -> FileWriter<'a> {
        self.header(path, len);
        FileWriter { tar: self, path, len, written: 0, hash: digest::Context::new(&SHA256) }
    }

    /// Writes a whole file.
    pub async fn file(&mut self, path: &str, contents: Bytes) -> Result<()> {
        let mut file = self.begin(path, contents.len() as u64);
        file.write(contents).await?;
        file.finish()
    }

    /// Writes the two empty blocks that end a tar file.
    pub async fn finish(mut self) -> Result<()> {
        self.joined.put_bytes(0, 2 * BLOCK);
        self.flush().await
    }

    fn header(&mut self, path: &str, len: u64) {
        // GNU's header, unlike ustar's, can give a length of 8 GiB or more.
        let mut header = tar::Header::new_gnu();
        header.set_path(path).expect("a numbered path is short and relative");
        header.set_entry_type(tar::EntryType::Regular);
        header.set_size(len);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(self.modified);
        header.set_cksum();
        self.joined.extend_from_slice(header.as_bytes());
    }

    async fn push(&mut self, piece: Bytes) -> Result<()> {
        if piece.len() >= SMALL {
            self.flush().await?;
            return self.send(piece).await;
        }
        self.joined.extend_from_slice(&piece);
        if self.joined.len() >= SMALL { self.flush().await } else { Ok(()) }
    }

    async fn flush(&mut self) -> Result<()> {
        let joined = self.joined.split().freeze();
        if joined.is_empty() { Ok(()) } else { self.send(joined).await }
    }

    async fn send(&mut self, piece: Bytes) -> Result<()> {
        self.out.send(piece).await.map_err(|_| error!(Unavailable, "the backup's reader has left"))
    }
}

/// A file of a [`TarWriter`] that has begun.
pub struct FileWriter<'a> {
    tar: &'a mut TarWriter,
    path: &'a str,
    len: u64,
    written: u64,
    hash: digest::Context,
}

impl FileWriter<'_> {
    /// Writes the file's next bytes.
    pub async fn write(&mut self, mut bytes: Bytes) -> Result<()> {
        self.written += bytes.len() as u64;
        while !bytes.is_empty() {
            let piece = bytes.split_to(bytes.len().min(PROGRESS));
            self.hash.update(&piece);
            self.tar.push(piece).await?;
        }
        Ok(())
    }

    /// Ends the file, and writes its checksum.
    pub fn finish(self) -> Result<()> {
        let Self { tar, path, len, written, hash } = self;
        if written != len {
            bail!(Internal, "{path:?} has {written} bytes, and not {len}");
        }
        tar.joined.put_bytes(0, padding(len));
        let line = checksum_line(hash.finish(), path);
        tar.header(&format!("{path}{CHECKSUM_ENDING}"), line.len() as u64);
        tar.joined.extend_from_slice(line.as_bytes());
        tar.joined.put_bytes(0, padding(line.len() as u64));
        Ok(())
    }
}
