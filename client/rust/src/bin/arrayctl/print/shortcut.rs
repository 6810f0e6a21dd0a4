//! Asks the server for just the edges of a huge result, so that printing need not fetch all of it.

use arrayd_client::{Client, Header, Request, Tensor};

use super::edges::Edges;
use crate::cli::Program;

/// Up to this many elements, fetching them all is as quick as a second request.
const WORTHWHILE: usize = 1 << 20;

/// Where a result came from, and so how to ask for its edges.
pub enum Shortcut<'a> {
    /// A stored array, or the part of it that a subscript selects.
    Stored(Option<&'a str>),
    Program(&'a Program),
    /// A published program, which may save, and so must not be called twice.
    Call,
}

impl Shortcut<'_> {
    /// The elements that are shown of the sole output `header`, if they can be had on their own.
    pub async fn fetch(&self, client: &Client, header: &Header, edges: &Edges) -> Option<Tensor> {
        if header.shape.iter().product::<usize>() <= WORTHWHILE {
            return None;
        }
        // The first download is still open, so any failure here only means reading that instead.
        let shown = client.eval(self.request(header, edges)?).await.ok()?;
        let fits = shown.shape().iter().copied().eq(edges.axes().iter().map(|axis| axis.shown()));
        (fits && shown.dtype() == header.dtype).then_some(shown)
    }

    /// The server has accepted the text that is wrapped here, so it is a whole subscript or program.
    fn request(&self, header: &Header, edges: &Edges) -> Option<Request> {
        match self {
            Self::Call => None,
            Self::Stored(keys) => {
                let part = format!("load(name, version=version)[{}\n]", keys.unwrap_or("..."));
                Some(
                    Request::expr(take(edges, &part))
                        .value("name", &header.name)
                        .value("version", header.version),
                )
            }
            Self::Program(program) => {
                // Running it again must neither send files twice nor save twice.
                let text = program.expr.trim();
                let repeatable = program.inputs.is_empty() && !text.contains("save");
                if !repeatable
                    || program.outputs.is_some()
                    || header.name != "result"
                    || text.contains(['\n', '\r'])
                {
                    return None;
                }
                // In one line, the last statement follows the last `;`. If that is in a string or a
                // comment, or the statement assigns, the new text is a syntax error.
                let (before, last) = text.split_at(text.rfind(';').map_or(0, |at| at + 1));
                Some(program.request(&format!("{before}{}", take(edges, &format!("({last}\n)")))))
            }
        }
    }
}

/// An expression for the entries of `tensor` that are shown.
fn take(edges: &Edges, tensor: &str) -> String {
    let abridged = edges.axes().iter().enumerate().filter(|(_, axis)| axis.abridged);
    abridged.fold(tensor.to_owned(), |tensor, (number, axis)| {
        let indices: Vec<_> = (0..axis.shown()).map(|nth| axis.index(nth)).collect();
        format!("take({tensor}, {indices:?}, axis={number})")
    })
}
