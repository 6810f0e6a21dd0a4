//! Finds a member of an npz file, and reads it as the npy file that it is.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::task::{Context, Poll};

use anyhow::{Result, bail};
use arrayd_formats::zip::{self, Directory};
use arrayd_tensor::{Allocator, error};
use tokio::io::{AsyncRead, ReadBuf};

/// How many members an error names.
const NAMED: usize = 20;

const BUFFER: usize = 256 << 10;

/// The npz file that `path` names or passes through, and the rest of the path.
pub fn split(path: &Path) -> Option<(&Path, &Path)> {
    let is_npz = |file: &&Path| file.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("npz"));
    let file = path.ancestors().filter(is_npz).find(|file| file.is_file())?;
    Some((file, path.strip_prefix(file).ok()?))
}

pub struct Member {
    path: PathBuf,
    entry: zip::Member,
    stored: Range<u64>,
}

impl Member {
    /// An empty `name` stands for the only member.
    pub fn find(path: &Path, name: &Path) -> Result<Self> {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        let read = |range: Range<u64>| {
            let mut bytes = vec![0; (range.end.min(size).saturating_sub(range.start)) as usize];
            file.read_exact_at(&mut bytes, range.start)
                .map(|()| bytes)
                .map_err(|cause| error!(InvalidArgument, "{cause}"))
        };
        let (directory, _) = Directory::read(size, read, &Allocator::heap())?;
        let members: BTreeMap<_, _> = directory.arrays().collect();

        let name = name.to_string_lossy();
        let only = || members.values().next().filter(|_| name.is_empty() && members.len() == 1);
        let Some(&entry) = members.get(&*name).or_else(only) else {
            let names: Vec<_> = members.keys().take(NAMED).map(|name| format!("{name:?}")).collect();
            let more = match members.len() - names.len() {
                0 => String::new(),
                more => format!(" and {more} more"),
            };
            let names = names.join(", ") + &more;
            match members.keys().next() {
                None => bail!("the npz file holds no arrays"),
                Some(first) if name.is_empty() => {
                    bail!("the npz file holds {names}; name one, as in {:?}", path.join(first))
                }
                Some(_) => bail!("the npz file has no member {name:?}; it holds {names}"),
            }
        };
        let header = read(entry.offset..entry.offset.saturating_add(zip::LOCAL_HEADER as u64))?;
        Ok(Self {
            path: path.into(),
            stored: entry.data(entry.header_len(&header)?, size)?,
            entry: entry.clone(),
        })
    }

    /// Its length as an npy file.
    pub fn size(&self) -> u64 {
        self.entry.len
    }

    /// Its bytes from the start. A wrong checksum fails the last read, so the server never has them all.
    pub fn open(&self) -> io::Result<impl AsyncRead + Send + Unpin + use<>> {
        let mut file = File::open(&self.path)?;
        file.seek(SeekFrom::Start(self.stored.start))?;
        let stored = BufReader::with_capacity(BUFFER, file.take(self.stored.end - self.stored.start));
        Ok(Blocking(self.entry.reader(stored)))
    }
}

struct Blocking<R>(R);

impl<R: Read + Unpin> AsyncRead for Blocking<R> {
    fn poll_read(mut self: Pin<&mut Self>, _: &mut Context, out: &mut ReadBuf) -> Poll<io::Result<()>> {
        let read = tokio::task::block_in_place(|| self.0.read(out.initialize_unfilled()));
        Poll::Ready(read.map(|len| out.advance(len)))
    }
}
