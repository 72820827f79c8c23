//! Thousands of partitions.

use pgretire_tests::{Deployment, Options, Sql, TestDb};

use crate::RECENT;

const PARTITIONS: i32 = 5_000;
const DROPPED: i32 = 50;

/// The server's lock table has room for under 2,000 locks, so a statement that locked every
/// partition would fail.
#[tokio::test]
async fn no_statement_locks_all_of_five_thousand_expired_partitions() {
    let options = Options::default().setting("max_locks_per_transaction", "10").setting("max_connections", "20");
    let site = Deployment::on(TestDb::dedicated(options).await).await;
    site.daily_table("t", RECENT).await;
    site.run("CREATE INDEX ON t (id); CREATE INDEX ON t (at); CREATE INDEX ON t (state)").await;
    site.run(&format!(
        "DO $$ BEGIN FOR n IN 1..{PARTITIONS} LOOP
             EXECUTE format('CREATE TABLE old_%s PARTITION OF t FOR VALUES FROM (%L) TO (%L)', n, day(-40 - n), day(-39 - n));
             COMMIT;
         END LOOP; END $$"
    ))
    .await;
    assert!(site.connect().await.error("SELECT count(*) FROM t").await.contains("out of shared memory"));
    site.configure(format!("{}unfinished = \"state <> 'done'\"", pgretire_tests::DAILY));

    let plan = site.pgretire("plan").await;
    plan.exits(0).says(&["4998 more"]).says(&["drop 5000"]);
    assert!(plan.stdout.lines().count() < 25, "{}", plan.stdout);

    site.pgretire("migrate").await.exits(0);
    // The server takes longer over each detach the more partitions there are, so the whole backlog would
    // take minutes. The first drops, beside all the others, are the ones that could run out of locks.
    let oldest_kept = -40 - PARTITIONS + DROPPED;
    let from = site.date(oldest_kept).await;
    site.pgretire(&format!("hold t --from {from} --note later")).await.exits(0);
    let run = site.pgretire("run --once").await;
    run.exits(0).says(&[&format!("dropped {DROPPED}; {} kept", PARTITIONS - DROPPED)]);
    assert!(run.stdout.lines().count() < DROPPED as usize + 10);
    assert_eq!(site.days("t").await[0], oldest_kept);
    assert!(site.pgretire("status t").await.exits(0).stdout.lines().count() < 25);
}
