//! What tests add to the demo's throwaway server: settings, TCP, standbys and crashes.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::{Binaries, SUPERUSER, Server};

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
        self.start_from(Server::initdb)
    }

    /// Copies `primary` and starts the copy as its streaming standby.
    pub fn start_standby(self, primary: &Server) -> Result<Server> {
        let url = primary.url(SUPERUSER, SUPERUSER);
        self.binaries(primary.binaries.clone()).start_from(|standby| {
            standby.run("pg_basebackup", &["--dbname", &url, "--checkpoint=fast", "--write-recovery-conf", "--no-sync"])
        })
    }

    fn start_from(self, create_cluster: impl FnOnce(&Server) -> Result<()>) -> Result<Server> {
        let mut server = Server::without_cluster(self.binaries.map_or_else(Binaries::find, Ok)?)?;
        create_cluster(&server)?;
        if self.tcp {
            server.port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        }
        server.configure()?;
        if self.tcp {
            server.set("listen_addresses", "127.0.0.1")?;
        }
        for (name, value) in &self.settings {
            server.set(name, value)?;
        }
        server.resume()?;
        Ok(server)
    }
}

impl Server {
    /// The port, which is also part of the socket's name.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The installation that the server runs from.
    pub fn binaries(&self) -> &Binaries {
        &self.binaries
    }

    /// A command that runs as the server's own user, without the caller's `PG*` variables.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.scratch.command(program)
    }

    /// Writes a file under [`Self::dir`] that only the server's user can read, such as a key.
    pub fn write_file(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let (path, folder) = (self.dir().join(name), self.dir().metadata()?);
        fs::write(&path, contents)?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        chown(&path, Some(folder.uid()), Some(folder.gid()))?;
        Ok(path)
    }

    /// Shuts the server down cleanly and keeps its data, for [`Self::resume`].
    pub fn stop(&self) -> Result<()> {
        self.run("pg_ctl", &["stop", "--wait", "--mode=fast"])
    }

    /// Ends every server process without a checkpoint, so that [`Self::resume`] has to recover.
    pub fn crash(&self) -> Result<()> {
        self.run("pg_ctl", &["stop", "--wait", "--mode=immediate"])
    }

    /// Turns a standby into a primary.
    pub fn promote(&self) -> Result<()> {
        self.run("pg_ctl", &["promote", "--wait"])
    }
}
