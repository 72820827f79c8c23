//! Thousands of partitions.

use pgretire_tests::{Deployment, Options, Ran, Sql, TestDb};

use crate::AHEAD;

const PARTITIONS: i32 = 5_000;

/// The server's lock table has room for under 2,000 locks, so a statement that locked every
/// partition would fail.
#[tokio::test]
async fn five_thousand_expired_partitions_go_without_a_statement_that_locks_them_all() {
    let options = Options::default().setting("max_locks_per_transaction", "10").setting("max_connections", "20");
    let site = Deployment::on(TestDb::dedicated(options).await).await;
    site.daily_table("t", AHEAD).await;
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
    plan.exits(0).says(&["4998 more"]).says(&["retire 5000"]);
    assert!(plan.stdout.lines().count() < 25, "{}", plan.stdout);

    site.pgretire("migrate").await.exits(0);
    // On a loaded machine the whole backlog may take longer than one command is given.
    let mut run = tokio::process::Command::from(site.command(&["run", "--once", "--json"]));
    let output = run.kill_on_drop(true).output().await.unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(Ran { code: output.status.code(), stdout, stderr }.exits(0).json()["retired"], PARTITIONS);
    assert_eq!(site.days("t").await, AHEAD);
    assert!(site.pgretire("status").await.exits(0).stdout.lines().count() < 25);
}
