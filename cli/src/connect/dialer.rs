//! Trying each host in turn, with its own password, time-out and use of TLS.

use std::error::Error as _;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use deadpool_postgres::Connect;
use futures_util::future::BoxFuture;
use nix::unistd::{User, geteuid};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Config, Error};
use tracing::{debug, warn};

use super::parameters::Parameters;
use super::password_file;
use super::tls::Tls;

type Connected = Result<(Client, JoinHandle<()>), Error>;

pub(super) struct Dialer {
    shared: Config,
    targets: Vec<Target>,
    tls: Tls,
    password_file: Option<PathBuf>,
    /// A statement that fails on a server in the wrong role.
    role_check: Option<String>,
}

struct Target {
    /// A name, an address or the folder of a socket.
    host: String,
    address: Option<IpAddr>,
    port: u16,
}

impl Dialer {
    pub(super) fn new(parameters: &Parameters) -> Result<Self> {
        Ok(Self {
            shared: shared_config(parameters)?,
            targets: targets(parameters)?,
            tls: Tls::new(parameters)?,
            password_file: parameters.file("passfile", ".pgpass"),
            role_check: role_check(parameters),
        })
    }

    pub(super) fn shared_config(&self) -> &Config {
        &self.shared
    }

    /// How long all hosts together may take.
    pub(super) fn total_timeout(&self) -> Option<Duration> {
        let each = self.shared.get_connect_timeout()?;
        each.checked_mul(self.targets.len().try_into().ok()?)
    }

    async fn dial(&self) -> Connected {
        let (last, earlier) = self.targets.split_last().expect("there is always a host");
        // tokio-postgres times only the TCP handshake, which a frozen server still completes.
        let patience = *self.shared.get_connect_timeout().unwrap_or(&Duration::MAX);
        let mut failures = Vec::new();
        for target in earlier {
            match timeout(patience, self.dial_target(target)).await {
                Ok(Ok(connected)) => return Ok(connected),
                Ok(Err(error)) => failures.push((target, cause(&error))),
                Err(_) => failures.push((target, "timed out".to_owned())),
            }
        }
        // The pool's own time-out covers the last host. Its error can name neither that host nor
        // the others, so the log does.
        self.dial_target(last).await.inspect_err(|error| {
            for (Target { host, port, .. }, cause) in failures.iter().chain([&(last, cause(error))]) {
                warn!(host, port, cause, "cannot connect");
            }
        })
    }

    async fn dial_target(&self, target: &Target) -> Connected {
        let mut config = self.config_for(target);
        let (first, second) = match target.is_socket() {
            true => (SslMode::Disable, None),
            false => self.tls.attempts(),
        };
        let error = match self.open(config.ssl_mode(first)).await {
            Ok(connected) => return Ok(connected),
            Err(error) => error,
        };
        // Only pg_hba.conf can ask for plain text. A failed handshake or a full server does not.
        let may_retry =
            first == SslMode::Disable || error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION);
        let Some(second) = second.filter(|_| may_retry) else {
            return Err(error);
        };
        // The attempt with TLS has the more telling error.
        let retried = self.open(config.ssl_mode(second)).await;
        retried.map_err(|later| if first == SslMode::Disable { later } else { error })
    }

    async fn open(&self, config: &Config) -> Connected {
        let (client, connection) = config.connect(self.tls.clone()).await?;
        let task = tokio::spawn(async {
            if let Err(error) = connection.await {
                debug!(cause = cause(&error), "a connection ended");
            }
        });
        if let Some(check) = &self.role_check {
            client.batch_execute(check).await?;
        }
        Ok((client, task))
    }

    fn config_for(&self, target: &Target) -> Config {
        let mut config = self.shared.clone();
        config.host(&target.host).port(target.port);
        if let Some(address) = target.address {
            config.hostaddr(address);
        }
        // Read for every connection, so that a running daemon picks up a rotated password.
        if let (None, Some(file)) = (config.get_password(), &self.password_file) {
            let is_default = target.host == default_socket_dir();
            let wanted = [
                if is_default { "localhost" } else { &target.host },
                &target.port.to_string(),
                config.get_dbname().unwrap_or_default(),
                config.get_user().unwrap_or_default(),
            ];
            if let Some(password) = password_file::look_up(file, wanted) {
                config.password(password);
            }
        }
        config
    }
}

impl Connect for Dialer {
    fn connect(&self, _: &Config) -> BoxFuture<'_, Connected> {
        Box::pin(self.dial())
    }
}

impl Target {
    fn is_socket(&self) -> bool {
        self.address.is_none() && self.host.starts_with('/')
    }
}

fn shared_config(parameters: &Parameters) -> Result<Config> {
    let mut config: Config = parameters.for_driver().parse()?;
    let user = match parameters.get("user") {
        Some(user) => user.to_owned(),
        None => User::from_uid(geteuid())?.context("no user is given")?.name,
    };
    config.dbname(parameters.get("dbname").unwrap_or(&user));
    config.user(user);
    if let Some(password) = parameters.get("password") {
        config.password(password);
    }
    config.target_session_attrs(match parameters.get("target_session_attrs") {
        None | Some("any" | "primary" | "standby") => TargetSessionAttrs::Any,
        Some("read-write") => TargetSessionAttrs::ReadWrite,
        Some("read-only") => TargetSessionAttrs::ReadOnly,
        _ => bail!("target_session_attrs must be any, read-write, primary, read-only or standby"),
    });
    Ok(config)
}

/// The driver asks only whether a session may write, and its errors cannot be made outside it.
fn role_check(parameters: &Parameters) -> Option<String> {
    let role = parameters.get("target_session_attrs").filter(|role| matches!(*role, "primary" | "standby"))?;
    let wrong = format!("pg_catalog.pg_is_in_recovery() IS {}", role == "primary");
    Some(format!(
        "DO $$BEGIN IF {wrong} THEN RAISE 'the server is not a {role}' USING ERRCODE = '08004'; END IF; END$$"
    ))
}

fn targets(parameters: &Parameters) -> Result<Vec<Target>> {
    let [hosts, addresses, ports] = ["host", "hostaddr", "port"].map(|key| parameters.list(key));
    let count = hosts.len().max(addresses.len());
    let fits = |list: &[&str]| list.len() == count || list == [""];
    ensure!(fits(&hosts) && fits(&addresses), "host and hostaddr must list as many entries each");
    ensure!(ports.len() == 1 || ports.len() == count, "give one port, or one for each of the {count} hosts");
    let target = |index: usize| {
        let [host, address, port] =
            [&hosts, &addresses, &ports].map(|list| Some(list[index % list.len()]).filter(|item| !item.is_empty()));
        let port = port.map_or(Ok(5432), str::parse);
        Ok(Target {
            host: host.or(address).unwrap_or(default_socket_dir()).to_owned(),
            address: address.map(str::parse).transpose().context("hostaddr")?,
            port: port.context("the port must be a number up to 65535")?,
        })
    };
    (0..count).map(target).collect()
}

/// Where Linux distributions put the socket, or else where PostgreSQL itself does.
fn default_socket_dir() -> &'static str {
    let packaged = Some("/var/run/postgresql").filter(|dir| Path::new(dir).is_dir());
    packaged.unwrap_or("/tmp")
}

fn cause(error: &Error) -> String {
    error.source().unwrap_or(error).to_string()
}
