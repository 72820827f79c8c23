//! A throwaway PostgreSQL server, for the demo.
//!
//! It listens on a Unix socket in a folder that no other user can enter, and trusts whoever
//! connects there. It leaves no process and no file, even if its owner is killed or never drops it.
//! Every call blocks until the server has done what was asked.
//!
//! The tests compile this module too and add to it, so it uses nothing else of this crate.

mod binaries;
mod scratch;

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};

pub use binaries::Binaries;
use scratch::Scratch;

/// The name of the server's superuser, and of the database that it starts with.
pub const SUPERUSER: &str = "postgres";

/// A running server. Dropping it stops it and deletes its data.
#[derive(Debug)]
pub struct Server {
    pub(crate) binaries: Binaries,
    pub(crate) scratch: Scratch,
    pub(crate) port: u16,
}

impl Server {
    /// Creates an empty cluster and starts it.
    pub fn start() -> Result<Self> {
        let server = Self::without_cluster(Binaries::find()?)?;
        server.initdb()?;
        server.configure()?;
        server.resume()?;
        Ok(server)
    }

    /// A URL for the server's socket, which psql and tokio-postgres both read.
    pub fn url(&self, user: &str, database: &str) -> String {
        let escape = |bytes| percent_encode(bytes, NON_ALPHANUMERIC);
        format!(
            "postgresql://{}@{}:{}/{}",
            escape(user.as_bytes()),
            escape(self.dir().as_os_str().as_encoded_bytes()),
            self.port,
            escape(database.as_bytes()),
        )
    }

    /// The private folder that holds the socket, the log and, under `data`, the cluster.
    pub fn dir(&self) -> &Path {
        self.scratch.path()
    }

    /// What the server has logged so far.
    pub fn log(&self) -> String {
        let bytes = fs::read(self.dir().join("log")).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Starts the server on the cluster that it has, always at the same address.
    pub fn resume(&self) -> Result<()> {
        let log = format!("--log={}", self.dir().join("log").display());
        self.run("pg_ctl", &["start", "--wait", &log])
            .with_context(|| format!("PostgreSQL did not start; its log:\n{}", self.log()))
    }

    pub(crate) fn without_cluster(binaries: Binaries) -> Result<Self> {
        let scratch = Scratch::new(&binaries.program("pg_ctl"))?;
        Ok(Self { binaries, scratch, port: 5432 })
    }

    pub(crate) fn initdb(&self) -> Result<()> {
        let access = ["--username", SUPERUSER, "--auth-local=trust", "--auth-host=scram-sha-256"];
        self.run("initdb", &[&access[..], &["--encoding=UTF8", "--no-locale", "--no-sync"]].concat())
    }

    pub(crate) fn configure(&self) -> Result<()> {
        self.set("listen_addresses", "")?;
        self.set("unix_socket_directories", &format!("\"{}\"", self.dir().display()))?;
        self.set("port", &self.port.to_string())?;
        self.set("fsync", "off")?;
        self.set("timezone", "UTC")
    }

    /// Sets a parameter for the next start. The last value that is set wins.
    pub(crate) fn set(&self, name: &str, value: &str) -> Result<()> {
        let value = value.replace('\\', r"\\").replace('\'', "''");
        let mut conf = fs::OpenOptions::new().append(true).open(self.dir().join("data/postgresql.conf"))?;
        Ok(writeln!(conf, "{name} = '{value}'")?)
    }

    /// Runs one of the installation's programs on the cluster.
    pub(crate) fn run(&self, program: &str, arguments: &[&str]) -> Result<()> {
        let mut command = self.scratch.command(self.binaries.program(program));
        self.scratch.run(command.arg("--pgdata").arg(self.dir().join("data")).args(arguments))
    }
}
