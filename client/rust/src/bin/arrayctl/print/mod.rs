//! Prints results as NumPy's `str` does, with its default options.

mod digits;
mod edges;
mod elements;
mod layout;
mod shortcut;

use anyhow::Result;
use arrayd_client::{Client, Download, Header, Metadata, Tensor};
use arrayd_tensor::{DType, Scalar, byte_size};

use self::edges::Edges;
pub use self::shortcut::Shortcut;
use crate::progress::Progress;
use crate::terminal;

/// Prints every output, and gives the arrays that the request saved.
pub async fn outputs(
    mut download: Download,
    client: &Client,
    shortcut: Shortcut<'_>,
) -> Result<Vec<Metadata>> {
    let mut printed = Vec::new();
    while let Some(header) = download.next_output().await? {
        let dtype = header.dtype.name().parse()?;
        let edges = Edges::of(&header.shape);
        if let Some(shown) = shortcut.fetch(client, &header, &edges).await {
            terminal::print(text(dtype, &edges, shown.as_bytes()).lines()).await?;
            return Ok(Vec::new());
        }
        let shown = sift(&mut download, &header, dtype, &edges).await?;
        printed.push((header.name, text(dtype, &edges, &shown)));
    }
    for (name, text) in &printed {
        let heading = (printed.len() > 1).then(|| format!("{name}:"));
        terminal::print(heading.as_deref().into_iter().chain(text.lines())).await?;
    }
    Ok(download.finish().await?.saved)
}

/// A tensor as it is printed, but on one line.
pub fn line(tensor: &Tensor) -> String {
    let dtype: DType = tensor.dtype().name().parse().expect("the client's dtypes are the server's");
    let edges = Edges::of(tensor.shape());
    let element = |position: usize| &tensor.as_bytes()[position * dtype.size()..][..dtype.size()];
    let shown: Vec<u8> = edges.positions().flat_map(element).copied().collect();
    text(dtype, &edges, &shown).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Reads the download's current output, and keeps the bytes of the elements that are shown.
async fn sift(download: &mut Download, header: &Header, dtype: DType, edges: &Edges) -> Result<Vec<u8>> {
    let progress = Progress::new("fetching");
    progress.expect(byte_size(dtype, &header.shape)? as u64);
    let size = dtype.size();
    let mut wanted = edges.positions().flat_map(|position| position * size..(position + 1) * size).peekable();
    let (mut shown, mut start) = (Vec::new(), 0);
    while let Some(bytes) = download.next_chunk().await? {
        while let Some(offset) = wanted.next_if(|&offset| offset < start + bytes.len()) {
            shown.push(bytes[offset - start]);
        }
        start += bytes.len();
        progress.advance(bytes.len());
    }
    Ok(shown)
}

/// The text of a tensor, from the bytes of the elements that are `shown`.
fn text(dtype: DType, edges: &Edges, shown: &[u8]) -> String {
    let values: Vec<_> = shown.chunks_exact(dtype.size()).map(|bytes| Scalar::read(dtype, bytes)).collect();
    match (edges.axes(), &values[..]) {
        (_, []) => "[]".to_owned(),
        ([], &[value]) => elements::alone(dtype, value),
        (axes, values) => layout::nested(axes, &elements::aligned(dtype, values), 0),
    }
}
