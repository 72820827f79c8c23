//! What the integration tests and benchmarks share: a real server, a database for each test,
//! and ways to wait for a condition rather than for the clock.
//!
//! Every helper panics on failure, with the server's own message.

mod binary;
mod database;
mod deployment;
pub mod link;
mod pgbouncer;
mod server;
mod servers;
mod sql;
pub mod traffic;
mod wait;

/// Private modules of the command, compiled a second time so that its crate need not publish them.
#[path = "../../cli/src"]
pub mod cli {
    pub mod connect;
    pub(crate) mod server;
}

pub use binary::{binary, installed, pgretire, without_pg_environment};
pub use cli::server::{Binaries, SUPERUSER, Server};
pub use database::TestDb;
pub use deployment::{DAILY, Deployment, RECENT, Ran, daily};
pub use pgbouncer::PgBouncer;
pub use server::Options;
pub use servers::{binaries, binaries_with_extension, blocking, start_server};
pub use sql::{Sql, connect, describe, pool};
pub use wait::{DEADLINE, eventually, eventually_some, within_deadline};

/// `options` after `change`, as one expression: `changed(Settings::default(), |it| it.clock = clock)`.
pub fn changed<T>(mut options: T, change: impl FnOnce(&mut T)) -> T {
    change(&mut options);
    options
}

#[cfg(doctest)]
#[doc = concat!(include_str!("../../docs/sweeps.md"), include_str!("../../docs/outbox.md"))]
struct SweepExamples;

#[cfg(doctest)]
#[doc = include_str!("../../docs/export.md")]
struct ExportExamples;
