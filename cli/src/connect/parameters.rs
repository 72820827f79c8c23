//! libpq's parameters, gathered from the connection string, a service file and the environment.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};

use super::conninfo;

#[derive(Clone, Copy, PartialEq)]
enum Handling {
    /// Read by this module's siblings.
    Ours,
    /// Passed to tokio-postgres, with this value unless the user gave one.
    Driver(Option<&'static str>),
    /// Makes no difference here.
    Ignored,
    /// Asks for a protection that is not built, so any value but these is refused.
    Only(&'static [&'static str]),
}
use Handling::{Driver, Ignored, Only, Ours};

/// Each key, its environment variable, and what becomes of it.
#[rustfmt::skip]
const KEYS: &[(&str, &str, Handling)] = &[
    ("host", "PGHOST", Ours),
    ("hostaddr", "PGHOSTADDR", Ours),
    ("port", "PGPORT", Ours),
    ("user", "PGUSER", Ours),
    ("dbname", "PGDATABASE", Ours),
    ("password", "PGPASSWORD", Ours),
    ("passfile", "PGPASSFILE", Ours),
    ("service", "PGSERVICE", Ours),
    ("sslmode", "PGSSLMODE", Ours),
    ("sslrootcert", "PGSSLROOTCERT", Ours),
    ("sslcert", "PGSSLCERT", Ours),
    ("sslkey", "PGSSLKEY", Ours),
    ("sslsni", "PGSSLSNI", Ours),
    ("target_session_attrs", "PGTARGETSESSIONATTRS", Ours),
    ("options", "PGOPTIONS", Driver(None)),
    ("application_name", "PGAPPNAME", Driver(Some("pgretire"))),
    ("channel_binding", "PGCHANNELBINDING", Driver(None)),
    ("sslnegotiation", "PGSSLNEGOTIATION", Driver(None)),
    ("connect_timeout", "PGCONNECT_TIMEOUT", Driver(Some("10"))),
    // A server that vanishes without closing its connections is noticed within half a minute.
    ("keepalives", "", Driver(None)),
    ("keepalives_idle", "", Driver(Some("15"))),
    ("keepalives_interval", "", Driver(Some("5"))),
    ("keepalives_count", "", Driver(Some("3"))),
    ("tcp_user_timeout", "", Driver(Some("30000"))),
    ("client_encoding", "", Ignored),
    ("fallback_application_name", "", Ignored),
    ("load_balance_hosts", "", Ignored),
    ("sslcompression", "", Ignored),
    ("gssencmode", "PGGSSENCMODE", Only(&["disable", "prefer"])),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION", Only(&["TLSv1", "TLSv1.1", "TLSv1.2"])),
    ("min_protocol_version", "PGMINPROTOCOLVERSION", Only(&["3.0"])),
    ("sslcertmode", "PGSSLCERTMODE", Only(&["allow"])),
    ("sslcrl", "PGSSLCRL", Only(&[])),
    ("sslcrldir", "PGSSLCRLDIR", Only(&[])),
    ("sslpassword", "", Only(&[])),
    ("requiressl", "PGREQUIRESSL", Only(&["0"])),
    ("requirepeer", "PGREQUIREPEER", Only(&[])),
    ("require_auth", "PGREQUIREAUTH", Only(&[])),
];

#[derive(Clone)]
pub(super) struct Parameters {
    values: HashMap<&'static str, String>,
    home: Option<PathBuf>,
}

impl Parameters {
    /// The string wins over its service, and the service over the environment.
    pub(super) fn gather(text: &str, environment: &dyn Fn(&str) -> Option<String>) -> Result<Self> {
        let mut parameters = Self { values: HashMap::new(), home: environment("HOME").map(PathBuf::from) };
        // The tail of a badly quoted password can look like a key.
        let may_name_keys = !text.contains("password") && !url_query(text).contains('@');
        parameters.fill(conninfo::parse(text)?, may_name_keys)?;
        let service = parameters.get("service").map(str::to_owned);
        if let Some(name) = service.or(environment("PGSERVICE").filter(|n| !n.is_empty())) {
            let own = environment("PGSERVICEFILE").map(PathBuf::from);
            let shared = environment("PGSYSCONFDIR").map(|dir| dir + "/pg_service.conf");
            let own = own.or(parameters.in_home(".pg_service.conf"));
            let files = own.into_iter().chain(shared.map(PathBuf::from));
            parameters.fill(service_entry(&name, files.collect())?, true)?;
        }
        let variables = KEYS.iter().filter(|(_, variable, _)| !variable.is_empty());
        let set = variables.filter_map(|(key, name, _)| Some((key.to_string(), environment(name)?)));
        parameters.fill(set.collect(), true)?;
        parameters.refuse_unsupported()?;
        Ok(parameters)
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }

    /// The items of a comma-separated value; one empty item if there is no value.
    pub(super) fn list(&self, key: &str) -> Vec<&str> {
        let items = self.get(key).unwrap_or_default().split(',');
        items.map(str::trim).collect()
    }

    /// The file that `key` names, or else libpq's default in the home folder if that exists.
    pub(super) fn file(&self, key: &str, default: &str) -> Option<PathBuf> {
        let named = self.get(key).map(PathBuf::from);
        named.or_else(|| self.in_home(default).filter(|path| path.exists()))
    }

    /// The parameters that tokio-postgres reads by itself, in its `key='value'` form.
    pub(super) fn for_driver(&self) -> String {
        let pairs = KEYS.iter().filter_map(|&(key, _, handling)| {
            let Driver(default) = handling else {
                return None;
            };
            let value = self.get(key).or(default)?;
            let value = value.replace('\\', r"\\").replace('\'', r"\'");
            let key = key.replace("keepalives_count", "keepalives_retries");
            Some(format!("{key}='{value}' "))
        });
        pairs.collect()
    }

    fn in_home(&self, path: &str) -> Option<PathBuf> {
        self.home.as_ref().map(|home| home.join(path))
    }

    /// Sets what is still unset. Within `pairs`, the last of a key wins.
    fn fill(&mut self, pairs: Vec<(String, String)>, may_name_keys: bool) -> Result<()> {
        for (key, value) in pairs.into_iter().rev() {
            let Some(&(known, ..)) = KEYS.iter().find(|(known, ..)| *known == key) else {
                if may_name_keys {
                    bail!("{key:?} is not a connection parameter that pgretire knows");
                }
                bail!("a parameter is unknown, or the password has to be quoted or %-escaped");
            };
            if !value.is_empty() {
                self.values.entry(known).or_insert(value);
            }
        }
        Ok(())
    }

    fn refuse_unsupported(&self) -> Result<()> {
        for &(key, variable, handling) in KEYS {
            if let (Only(allowed), Some(value)) = (handling, self.get(key))
                && !allowed.contains(&value)
            {
                let names = [key, variable].join(" or ");
                let names = names.trim_end_matches(" or ");
                bail!("pgretire cannot do what {names} asks for, and will not connect without it");
            }
        }
        Ok(())
    }
}

fn url_query(text: &str) -> &str {
    text.split_once('?').map_or("", |(_, query)| query)
}

/// The lines under `[name]` in the first of `files` that has such a section.
fn service_entry(name: &str, files: Vec<PathBuf>) -> Result<Vec<(String, String)>> {
    let heading = format!("[{name}]");
    for path in files.iter().filter(|path| path.exists()) {
        let text = fs::read_to_string(path).with_context(|| format!("cannot read {path:?}"))?;
        let mut lines = text.lines().map(str::trim);
        if !lines.any(|line| line == heading) {
            continue;
        }
        return lines
            .take_while(|line| !line.starts_with('['))
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
            .map(|line| {
                let pair = line.split_once('=');
                let pair = pair.map(|(key, value)| (key.trim().to_owned(), value.to_owned()));
                pair.ok_or_else(|| anyhow!("a line of {heading} in {path:?} is not key=value"))
            })
            .collect();
    }
    bail!("there is no service {name:?} in {files:?}")
}
