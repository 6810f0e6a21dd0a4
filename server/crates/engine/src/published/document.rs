//! A program as it is stored: its definition as JSON, and whose it is.

use std::sync::Arc;

use arrayd_formats::json::Reader;
use arrayd_request::Definition;
use arrayd_store::Scope;
use arrayd_tensor::{Allocator, Result, bail, error};

use super::Published;

/// Whose rights to arrays a program has.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum Publisher {
    /// It came from the folder of `--programs`, and reaches every array.
    Folder,
    /// It came from a token with this scope.
    Token(Arc<Scope>),
}

/// A document up to its definition.
fn head(publisher: &Publisher) -> String {
    let scope = match publisher {
        Publisher::Folder => serde_json::Value::Null,
        Publisher::Token(scope) => serde_json::json!(**scope),
    };
    format!(r#"{{"publisher":{scope},"program":"#)
}

pub(super) fn write(publisher: &Publisher, definition: &Definition) -> Result<String> {
    Ok(format!("{}{}}}", head(publisher), definition.to_json()?))
}

/// The document of `program`, without those of its publisher's prefixes that `reader` does not reach.
pub(super) fn shown_to(reader: &Scope, program: &Published) -> Arc<str> {
    let Published { publisher, document, name, .. } = program;
    match publisher {
        Publisher::Token(scope) if scope.is_confined() && !reader.reads_all(scope) => {
            let shown = Publisher::Token(scope.seen_by(reader, name).into());
            (head(&shown) + &document[head(publisher).len()..]).into()
        }
        _ => document.clone(),
    }
}

/// The publisher and the [checked](Definition::checked) definition in `text`.
pub(super) fn read(text: &str, memory: &Allocator) -> Result<(Publisher, Definition)> {
    let (mut publisher, mut definition) = (None, None);
    Reader::parse(text.as_bytes(), |reader| {
        reader.object(|reader, key| {
            match key {
                "program" => definition = Some(Definition::read(reader, memory, |_, _| Ok(false))?),
                "publisher" if reader.null()? => publisher = Some(Publisher::Folder),
                "publisher" => {
                    let scope = serde_json::from_str(reader.raw()?);
                    let scope: Scope =
                        scope.map_err(|cause| error!(InvalidArgument, "publisher: {cause}"))?;
                    publisher = Some(Publisher::Token(scope.into()));
                }
                _ => bail!(InvalidArgument, "unknown field {key:?}"),
            }
            Ok(())
        })
    })?;
    let Some((publisher, definition)) = publisher.zip(definition) else {
        bail!(InvalidArgument, "a stored program needs the fields \"publisher\" and \"program\"")
    };
    Ok((publisher, definition.checked(memory)?))
}
