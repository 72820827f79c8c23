//! Declared sweeps through the command.

use pgretire_tests::Deployment;

const SWEEP: &str = "[sweeps.deleted_users]\ntable = 'public.users'\nwhere = 'deleted'\n";

/// 3,000 users, of whom 1,500 are deleted.
async fn with_users(settings: &str) -> Deployment {
    let site = Deployment::new().await;
    site.run("CREATE TABLE users (id int PRIMARY KEY, deleted boolean); INSERT INTO users SELECT n, n % 2 = 0 FROM generate_series(1, 3000) n")
        .await;
    site.configure(format!("{SWEEP}{settings}"));
    site
}

async fn users(site: &Deployment) -> i64 {
    site.value("SELECT count(*) FROM users").await
}

#[tokio::test]
async fn a_sweep_is_only_counted_until_it_is_enabled() {
    let site = with_users("").await;
    site.pgretire("plan").await.exits(0).says(&["deleted_users", "off", "1,500"]);
    site.maintain().await.exits(0);
    assert_eq!(users(&site).await, 3_000);

    site.configure(format!("{SWEEP}enabled = true\n[sweeper]\npage_size = 100\nbudget = '0'"));
    site.pgretire("check").await.exits(3).says(&["deleted_users", "1500 waiting"]);
    site.pgretire("run --once").await.exits(0).says(&["deleted_users: 1500 done"]);
    assert_eq!(users(&site).await, 1_500);
    assert_eq!(site.pgretire("status --json").await.exits(0).json()["sweeps"][0]["counted"]["due"], 0);
    site.pgretire("check").await.exits(0);
}

#[tokio::test]
async fn a_hold_on_everything_stops_a_sweep() {
    let site = with_users("enabled = true").await;
    site.pgretire("migrate").await.exits(0);
    site.pgretire("hold --all --note audit").await.exits(0);
    site.pgretire("run --once").await.exits(0).says(&["deleted_users", "legal hold: audit"]);
    site.pgretire("status").await.exits(0).says(&["deleted_users", "1,500 under a legal hold"]);
    assert_eq!(users(&site).await, 3_000);
}

#[tokio::test]
async fn a_row_that_cannot_be_deleted_fails_the_run_after_the_rest_has_gone() {
    let site = with_users("enabled = true").await;
    site.run("CREATE TABLE orders (buyer int CONSTRAINT bought_by REFERENCES users); INSERT INTO orders VALUES (2222)")
        .await;
    site.maintain().await.exits(1).says(&["deleted_users", "1499 done", "bought_by"]).omits("2222");
    site.pgretire("status").await.exits(0).says(&["deleted_users", "1 failing", "bought_by"]);
    assert_eq!(users(&site).await, 1_501);
}
