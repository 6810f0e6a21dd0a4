//! The folder of `--programs`, whose `.json` files are published at the start.

use std::error::Error;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use arrayd_engine::Engine;
use arrayd_formats::json::Reader;
use arrayd_request::{Definition, MAX_DEFINITION};
use arrayd_tensor::{ByteCount, Result, bail, error};

/// The deepest that folders may nest. It also ends a cycle of links.
const MAX_DEPTH: usize = 16;

/// A file's program, with the name and the version that it is to have.
struct Found {
    name: String,
    version: Option<u64>,
    definition: Definition,
    path: PathBuf,
}

/// Publishes every program under `folder`. `team/mel.json` is the program `team/mel`, unless it states a name.
pub async fn publish_folder(engine: &Engine, folder: &Path) -> Result<(), Box<dyn Error>> {
    let mut found = Vec::new();
    find(engine, folder, "", &mut found)?;
    found.sort_by(|a, b| (&a.name, a.version, &a.path).cmp(&(&b.name, b.version, &b.path)));
    let clash = |[a, b]: &&[Found; 2]| a.name == b.name && (a.version.is_none() || a.version == b.version);
    if let Some([a, b]) = found.array_windows().find(clash) {
        let (first, second, name) = (&a.path, &b.path, &a.name);
        return Err(format!(
            "--programs: {first:?} and {second:?} are both {name:?}; give each its own \"version\""
        )
        .into());
    }
    for Found { name, version, definition, path } in found {
        match engine
            .publish_file(name.clone(), version, definition)
            .await
            .map_err(|cause| blame(&path, cause))?
        {
            Some(version) => tracing::info!("program {name:?}: version {version}, from {path:?}"),
            None => tracing::warn!("not publishing {path:?}: the number of its version has been used before"),
        }
    }
    Ok(())
}

fn blame(path: &Path, cause: impl Error) -> String {
    format!("--programs {path:?}: {cause}")
}

/// Adds the programs under `folder`, whose names start with `prefix`. Links are followed. Entries that start with a dot
/// are left out, since Kubernetes keeps a second copy of a ConfigMap in those.
fn find(engine: &Engine, folder: &Path, prefix: &str, found: &mut Vec<Found>) -> Result<(), String> {
    if prefix.matches('/').count() > MAX_DEPTH {
        return Err(format!("--programs {folder:?}: folders nest past the limit of {MAX_DEPTH}"));
    }
    for entry in fs::read_dir(folder).map_err(|cause| blame(folder, cause))? {
        let entry = entry.map_err(|cause| blame(folder, cause))?;
        let (path, file_name) = (entry.path(), entry.file_name());
        let is_program = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json"));
        if file_name.as_encoded_bytes().starts_with(b".") || !(is_program || path.is_dir()) {
            continue;
        }
        let file_name =
            file_name.to_str().ok_or_else(|| format!("--programs {path:?}: the name is not UTF-8"))?;
        if path.is_dir() {
            find(engine, &path, &format!("{prefix}{file_name}/"), found)?;
        } else {
            let name = format!("{prefix}{}", &file_name[..file_name.len() - ".json".len()]);
            found.push(read(engine, name, path.clone()).map_err(|cause| blame(&path, cause))?);
        }
    }
    Ok(())
}

fn read(engine: &Engine, mut name: String, path: PathBuf) -> Result<Found> {
    let mut text = Vec::new();
    let opened =
        File::open(&path).and_then(|file| file.take(MAX_DEFINITION as u64 + 1).read_to_end(&mut text));
    if opened.map_err(|cause| error!(InvalidArgument, "{cause}"))? > MAX_DEFINITION {
        bail!(TooLarge, "the file is past the limit of {}", ByteCount(MAX_DEFINITION));
    }
    let mut version = None;
    let other = |reader: &mut Reader, key: &str| {
        match key {
            "name" => name = reader.string().map_err(|error| error.about(key))?.to_owned(),
            "version" => {
                let text = reader.raw()?;
                version = Some(
                    text.parse()
                        .map_err(|_| error!(InvalidArgument, "version: expected a number, found {text}"))?,
                );
            }
            _ => return Ok(false),
        }
        Ok(true)
    };
    let definition = Reader::parse(&text, |reader| Definition::read(reader, engine.memory(), other))?;
    Ok(Found { name, version, definition, path })
}
