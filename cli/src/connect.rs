//! Connections as psql users write them. `docs/connections.md` lists what is understood.
//!
//! No message from this module repeats a password, or text that could be part of a mistyped one.
//!
//! The tests compile this module too, so it uses nothing else of this crate.

mod conninfo;
mod dialer;
mod parameters;
mod password_file;
mod tls;
mod verifier;

use anyhow::{Context, Result};
use deadpool_postgres::{Manager, ManagerConfig, Pool, Runtime};

use dialer::Dialer;
use parameters::Parameters;

/// Connections are opened on demand, so this only has to exceed what the daemon uses at once.
const POOL_SIZE: usize = 64;

/// A pool for a URL or a `key=value` string, with the gaps filled from the `PG*` variables.
///
/// Wrong settings are refused here. Nothing connects until the pool is used.
pub fn pool(url: Option<&str>) -> Result<Pool> {
    pool_in(url, &|name| std::env::var(name).ok())
}

/// [`pool`] with the given environment in place of the process's.
pub fn pool_in(url: Option<&str>, environment: &dyn Fn(&str) -> Option<String>) -> Result<Pool> {
    let dialer = Parameters::gather(url.unwrap_or_default(), environment)
        .and_then(|parameters| Dialer::new(&parameters))
        .context("the connection settings are wrong")?;
    let patience = dialer.total_timeout();
    let config = dialer.shared_config().clone();
    let manager = Manager::from_connect(config, dialer, ManagerConfig::default());
    let pool = Pool::builder(manager).max_size(POOL_SIZE).runtime(Runtime::Tokio1).create_timeout(patience);
    Ok(pool.build()?)
}
