//! Tables as people really have them.

mod beside_the_application;
mod bounds;
mod calendars;
mod citus;
mod computed_keys;
mod default_partition;
mod dependents;
mod intervals;
mod keys;
mod leftovers;
mod many;
mod moved;
mod names;
mod nested;
mod new_partitions;
mod sessions;

use pgretire_tests::{Deployment, RECENT};

/// The table `t` with these days, and with all of [`RECENT`].
async fn table_with(days: &[i32]) -> Deployment {
    let site = Deployment::new().await;
    site.daily_table("t", and_recent(days)).await;
    site
}

fn and_recent(days: &[i32]) -> Vec<i32> {
    [days, &RECENT].concat()
}
