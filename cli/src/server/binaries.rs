//! Finding PostgreSQL's programs on this machine.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

const OVERRIDE: &str = "PGRETIRE_PG_BIN";
const OLDEST_MAJOR: u32 = 14;

/// One installation of the PostgreSQL server.
#[derive(Clone, Debug)]
pub struct Binaries {
    dir: PathBuf,
    major: u32,
}

impl Binaries {
    /// The installation that `PGRETIRE_PG_BIN` names, or else the first of [`Self::installed`].
    pub fn find() -> Result<Self> {
        if let Some(dir) = env::var_os(OVERRIDE).filter(|dir| !dir.is_empty()) {
            return Self::at(Path::new(&dir)).with_context(|| {
                format!(
                    "{OVERRIDE} is {dir:?}, which holds no working initdb, pg_ctl and postgres \
                     of PostgreSQL {OLDEST_MAJOR} or later; correct it or unset it"
                )
            });
        }
        Self::installed().next().with_context(|| {
            format!(
                "found no server programs of PostgreSQL {OLDEST_MAJOR} or later; install them \
                 (`apt-get install postgresql` or `brew install postgresql@18`), \
                 or set {OVERRIDE} to the folder that holds initdb"
            )
        })
    }

    /// Every supported installation: on `PATH`, then Debian's, Red Hat's, Homebrew's and the
    /// ones that `scripts/install` takes from conda-forge, each kind newest first.
    pub fn installed() -> impl Iterator<Item = Self> {
        let path = env::var_os("PATH").unwrap_or_default();
        let mut dirs: Vec<PathBuf> = env::split_paths(&path).collect();
        dirs.extend(output("pg_config", "--bindir").map(PathBuf::from));
        let own = env::home_dir().unwrap_or_default().join(".cache/pgretire");
        for (parent, prefix) in [
            (Path::new("/usr/lib/postgresql"), ""),
            (Path::new("/usr"), "pgsql-"),
            (Path::new("/opt/homebrew/opt"), "postgresql"),
            (Path::new("/usr/local/opt"), "postgresql"),
            (Path::new("/home/linuxbrew/.linuxbrew/opt"), "postgresql"),
            (Path::new("/opt/pgretire"), "postgresql"),
            (&own, "postgresql"),
        ] {
            dirs.extend(versions_under(parent, prefix));
        }
        dirs.into_iter().filter_map(|dir| Self::at(&dir))
    }

    /// The path of one of the installation's programs, such as `pg_dump`.
    pub fn program(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    /// The major version.
    pub fn major(&self) -> u32 {
        self.major
    }

    fn at(dir: &Path) -> Option<Self> {
        // A folder on `PATH` may hold links to only some of the programs.
        let initdb = dir.join("initdb").canonicalize().ok()?;
        let dir = initdb.parent()?.to_owned();
        let complete = dir.join("pg_ctl").is_file();
        let major = major_of(&output(dir.join("postgres"), "--version")?)?;
        Some(Self { dir, major }).filter(|found| complete && found.major() >= OLDEST_MAJOR)
    }
}

fn versions_under(parent: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = parent.read_dir().into_iter().flatten().flatten();
    let mut dirs: Vec<_> = entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
        .map(|entry| entry.path().join("bin"))
        .collect();
    dirs.sort_by(|a, b| b.cmp(a));
    dirs
}

fn output(program: impl AsRef<OsStr>, flag: &str) -> Option<String> {
    let output = Command::new(program).arg(flag).output().ok()?;
    let text = String::from_utf8_lossy(&output.stdout);
    output.status.success().then(|| text.trim().to_owned())
}

/// Reads `postgres (PostgreSQL) 15.4 (Debian ...)` and `postgres (PostgreSQL) 19beta1`.
fn major_of(version: &str) -> Option<u32> {
    let mut numbers = version.split(|c: char| !c.is_ascii_digit());
    numbers.find_map(|digits| digits.parse().ok())
}
