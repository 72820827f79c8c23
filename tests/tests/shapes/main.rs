//! Tables as people really have them.

mod bounds;
mod calendars;
mod citus;
mod default_partition;
mod dependents;
mod keys;
mod leftovers;
mod many;
mod moved;
mod names;
mod new_partitions;
mod sessions;

use pgretire_tests::Deployment;

/// Today and the four days that are made ahead by default.
const AHEAD: [i32; 5] = [0, 1, 2, 3, 4];

/// The table `t` with these days, and with all of [`AHEAD`].
async fn table_with(days: &[i32]) -> Deployment {
    let site = Deployment::new().await;
    site.daily_table("t", and_ahead(days)).await;
    site
}

fn and_ahead(days: &[i32]) -> Vec<i32> {
    [days, &AHEAD].concat()
}
