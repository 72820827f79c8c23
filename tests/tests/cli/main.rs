//! The `pgretire` command, as its users run it.

mod bad_input;
mod batches;
mod daemon;
mod fleet;
mod holds;
mod init;
mod manual;
mod migrate;
mod output;
mod pg_partman;
mod reload;
mod reports;
mod rules;
mod run_once;
mod sweeps;

use pgretire_tests::{Deployment, RECENT, daily};

/// A migrated database whose table `t` has these days and the [`RECENT`] ones.
async fn migrated(days: &[i32]) -> Deployment {
    let site = Deployment::new().await;
    site.daily_table("t", [days, &RECENT].concat()).await;
    site.pgretire("migrate").await.exits(0);
    site
}
