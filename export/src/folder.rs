//! What a folder needs that a store of objects does not.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::path::Path;

use pgretire::{Error, Result};

/// It is never created: a missing one may be a disk that is not mounted.
pub(crate) fn require(root: &Path) -> Result<()> {
    fs::read_dir(root).map(drop).map_err(|error| {
        Error::Failed(format!("the folder {} cannot be read: {error}; create it, or mount its disk", root.display()))
    })
}

/// Creates a family's folder, closed to other users, since the database would not show them the rows either.
pub(crate) fn create_private(root: &Path, name: &str) -> Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o750);
    let created = builder.create(root.join(name)).and_then(|()| File::open(root)?.sync_all());
    unless(ErrorKind::AlreadyExists, created, root)
}

/// Also removes what an interrupted write has left, which no listing shows.
pub(crate) fn remove(root: &Path, key: &str) -> Result<()> {
    let folder = root.join(key);
    unless(ErrorKind::NotFound, fs::remove_dir_all(&folder), &folder)
}

fn unless(harmless: ErrorKind, result: io::Result<()>, folder: &Path) -> Result<()> {
    match result {
        Err(error) if error.kind() != harmless => Err(Error::Failed(format!("{}: {error}", folder.display()))),
        _ => Ok(()),
    }
}
