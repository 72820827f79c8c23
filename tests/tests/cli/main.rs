//! The `pgretire` command, as its users run it.

mod bad_input;
mod batches;
mod daemon;
mod holds;
mod migrate;
mod output;
mod pg_partman;
mod reports;
mod run_once;
mod sweeps;

use pgretire_tests::{DAILY, Deployment};

/// Yesterday, today and the four days that are made ahead by default: a run adds nothing to these.
const RECENT: [i32; 6] = [-1, 0, 1, 2, 3, 4];

/// A migrated database whose table `t` has these days and the [`RECENT`] ones.
async fn migrated(days: &[i32]) -> Deployment {
    let site = Deployment::new().await;
    site.daily_table("t", [days, &RECENT].concat()).await;
    site.pgretire("migrate").await.exits(0);
    site
}

/// [`DAILY`] for another table, under its name.
fn daily(table: &str) -> String {
    DAILY.replace("families.t", &format!("families.{table}")).replace("public.t", table)
}

/// Midnight of a day, as an operator types it.
async fn date(site: &Deployment, day: i32) -> String {
    site.value(&format!("SELECT (day({day}) AT TIME ZONE 'UTC')::date || 'Z'")).await
}
