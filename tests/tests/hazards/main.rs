//! What real schemas and real operations do to a retention tool: merged partitions, dumps, wrong clocks,
//! dead links. Nearly all of it goes through the command.

mod brake;
mod clocks;
mod creating;
mod dumps;
mod keys;
mod plan_is_run;
mod promises;
mod records;
mod replication;
mod restoring;
mod servers;
mod stalls;
mod troubles;

use pgretire_tests::{DAILY, Deployment, RECENT, TestDb};

/// The table `t` with these days and the recent ones.
async fn table_with(days: impl IntoIterator<Item = i32>) -> Deployment {
    table_on(TestDb::new().await, days).await
}

async fn table_on(db: TestDb, days: impl IntoIterator<Item = i32>) -> Deployment {
    let site = Deployment::on(db).await;
    site.daily_table("t", days.into_iter().chain(RECENT)).await;
    site
}

/// Registers what there is and drops nothing. Then it configures `config`.
async fn register(site: &Deployment, config: &str) {
    site.configure(config.replace("retire = true", "retire = false"));
    site.maintain().await.exits(0);
    site.configure(config);
}

async fn registered(days: impl IntoIterator<Item = i32>) -> Deployment {
    let site = table_with(days).await;
    register(&site, DAILY).await;
    site
}

/// The ids of the rows of `t` that are older than the recent days.
async fn old_rows(site: &Deployment) -> Vec<i64> {
    site.column("SELECT id FROM t WHERE id < -1 ORDER BY id").await
}

/// The arguments for one day.
async fn day(site: &Deployment, day: i32) -> String {
    format!("--from {} --before {}", site.date(day).await, site.date(day + 1).await)
}

/// Has new sessions find the functions of the schema `fake` before the server's own.
async fn fake(site: &Deployment, functions: &str) {
    site.run(&format!(
        "DROP SCHEMA IF EXISTS fake CASCADE; CREATE SCHEMA fake; {functions};
         ALTER DATABASE {} SET search_path = public, fake, pg_catalog",
        site.name()
    ))
    .await;
}
