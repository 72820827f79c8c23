//! A throwaway PostgreSQL server, for the demo, the tests and the benchmarks.
//!
//! It listens on a Unix socket in a folder that no other user can enter, and trusts whoever
//! connects there. It leaves no process and no file, even if its owner is killed or never drops it.
//! Every call blocks until the server has done what was asked.

mod binaries;
mod scratch;

use std::ffi::OsStr;
use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};

pub use binaries::Binaries;
use scratch::Scratch;

/// The name of the server's superuser, and of the database that it starts with.
pub const SUPERUSER: &str = "postgres";

/// How to set a [`Server`] up.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    binaries: Option<Binaries>,
    settings: Vec<(String, String)>,
    tcp: bool,
}

impl Options {
    /// Uses this installation rather than the one from [`Binaries::find`].
    pub fn binaries(mut self, binaries: Binaries) -> Self {
        self.binaries = Some(binaries);
        self
    }

    /// Sets a server parameter. `fsync` is off unless it is set here.
    pub fn setting(mut self, name: &str, value: &str) -> Self {
        self.settings.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Also listens on a free port of 127.0.0.1, where a role needs a password.
    pub fn tcp(mut self) -> Self {
        self.tcp = true;
        self
    }

    /// Creates an empty cluster and starts it.
    pub fn start(self) -> Result<Server> {
        self.start_from("initdb", |initdb| {
            initdb
                .args(["--username", SUPERUSER, "--encoding=UTF8", "--no-locale"])
                .args(["--auth-local=trust", "--auth-host=scram-sha-256"]);
        })
    }

    /// Copies `primary` and starts the copy as its streaming standby.
    pub fn start_standby(self, primary: &Server) -> Result<Server> {
        let options = self.binaries(primary.binaries.clone());
        options.start_from("pg_basebackup", |backup| {
            backup
                .args(["--dbname", &primary.url(SUPERUSER, SUPERUSER)])
                .args(["--checkpoint=fast", "--write-recovery-conf"]);
        })
    }

    fn start_from(self, creator: &str, arguments: impl FnOnce(&mut Command)) -> Result<Server> {
        let binaries = self.binaries.clone().map_or_else(Binaries::find, Ok)?;
        let scratch = Scratch::new(&binaries.program("pg_ctl"))?;
        let mut server = Server { binaries, scratch, port: 5432 };
        let mut create = server.cluster_command(creator);
        arguments(create.arg("--no-sync"));
        server.scratch.run(&mut create)?;
        if self.tcp {
            let probe = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            server.port = probe.local_addr()?.port();
        }
        server.configure(&self)?;
        server.resume()?;
        Ok(server)
    }
}

/// A running server. Dropping it stops it and deletes its data.
#[derive(Debug)]
pub struct Server {
    binaries: Binaries,
    scratch: Scratch,
    port: u16,
}

impl Server {
    /// Starts a server with the default [`Options`].
    pub fn start() -> Result<Self> {
        Options::default().start()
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

    /// The port, which is also part of the socket's name.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The installation that the server runs from.
    pub fn binaries(&self) -> &Binaries {
        &self.binaries
    }

    /// What the server has logged so far.
    pub fn log(&self) -> String {
        let bytes = fs::read(self.dir().join("log")).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// A command that runs as the server's own user, without the caller's `PG*` variables.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.scratch.command(program)
    }

    /// Writes a file under [`Self::dir`] that only the server's user can read, such as a key.
    pub fn write_file(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        self.scratch.write(name, contents.as_ref())
    }

    /// Shuts the server down cleanly and keeps its data.
    pub fn stop(&self) -> Result<()> {
        self.pg_ctl(&["stop", "--mode=fast"])
    }

    /// Ends every server process without a checkpoint, so that the next start has to recover.
    pub fn crash(&self) -> Result<()> {
        self.pg_ctl(&["stop", "--mode=immediate"])
    }

    /// Starts the server again, at the same address, after [`Self::stop`] or [`Self::crash`].
    pub fn resume(&self) -> Result<()> {
        let log = format!("--log={}", self.dir().join("log").display());
        self.pg_ctl(&["start", &log]).with_context(|| format!("PostgreSQL did not start; its log:\n{}", self.log()))
    }

    /// Turns a standby into a primary.
    pub fn promote(&self) -> Result<()> {
        self.pg_ctl(&["promote"])
    }

    fn configure(&self, options: &Options) -> Result<()> {
        let socket_dir = format!("\"{}\"", self.dir().display());
        let port = self.port.to_string();
        let defaults = [
            ("listen_addresses", if options.tcp { "127.0.0.1" } else { "" }),
            ("unix_socket_directories", &socket_dir),
            ("port", &port),
            ("fsync", "off"),
            ("timezone", "UTC"),
        ];
        let chosen = options.settings.iter().map(|(n, v)| (&**n, &**v));
        let mut conf = fs::read_to_string(self.dir().join("data/postgresql.conf"))?;
        for (name, value) in defaults.into_iter().chain(chosen) {
            let value = value.replace('\\', r"\\").replace('\'', "''");
            conf += &format!("{name} = '{value}'\n");
        }
        self.write_file("data/postgresql.conf", conf).map(drop)
    }

    fn pg_ctl(&self, arguments: &[&str]) -> Result<()> {
        let mut pg_ctl = self.cluster_command("pg_ctl");
        self.scratch.run(pg_ctl.args(arguments).arg("--wait"))
    }

    fn cluster_command(&self, program: &str) -> Command {
        let mut command = self.command(self.binaries.program(program));
        command.arg("--pgdata").arg(self.dir().join("data"));
        command
    }
}
