//! Reading the config file's text.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use pgretire::Problem;

use super::{Mistakes, Source};

/// The file that is read unless another is named.
const DEFAULT_PATH: &str = "pgretire.toml";
const MAX_BYTES: u64 = 10_000_000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConfigFile {
    pub path: PathBuf,
    pub text: String,
    /// It is a plain file, and not a pipe.
    pub can_be_reread: bool,
}

impl ConfigFile {
    /// `-` is standard input.
    pub fn read(path: Option<&Path>) -> Result<Self, Mistakes> {
        let (path, read) = match path.unwrap_or(Path::new(DEFAULT_PATH)) {
            path if path == Path::new("-") => {
                (Path::new("standard input"), text_of(io::stdin(), None).map(|text| (text, false)))
            }
            path => (path, open(path)),
        };
        let (text, can_be_reread) = read.map_err(|problem| Source::new(path, "").mistake(None, &[], problem))?;
        Ok(Self { path: path.to_owned(), text, can_be_reread })
    }

    /// Empty if none is named and the usual one is not there.
    pub fn read_if_any(path: Option<&Path>) -> Result<Self, Mistakes> {
        match (path, Path::new(DEFAULT_PATH).try_exists()) {
            (None, Ok(false)) => Ok(Self::default()),
            _ => Self::read(path),
        }
    }
}

fn open(path: &Path) -> Result<(String, bool), Problem> {
    let file = File::open(path).map_err(unreadable)?;
    let size = file.metadata().ok().filter(|metadata| metadata.is_file()).map(|metadata| metadata.len());
    Ok((text_of(file, size)?, size.is_some()))
}

fn text_of(input: impl Read, size: Option<u64>) -> Result<String, Problem> {
    let mut bytes = Vec::new();
    input.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() as u64 > MAX_BYTES {
        let size = size.map(|size| format!(", {size} bytes,")).unwrap_or_default();
        let found = format!("its size{size} is past the limit of 10 MB");
        return Err(Problem::new(found, "check that --config names the right file"));
    }
    String::from_utf8(bytes).map_err(|error| Problem::new(format!("it is not UTF-8 ({error})"), "save it as UTF-8"))
}

fn unreadable(error: io::Error) -> Problem {
    match error.kind() {
        ErrorKind::NotFound => {
            Problem::new("there is no such file", "create it with `pgretire init`, or name another with --config")
        }
        _ => Problem::new(format!("it cannot be read: {error}"), "mend that, or name another file with --config"),
    }
}
