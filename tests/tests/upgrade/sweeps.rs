//! The release's sweep cursors, failed rows and outbox items.

use std::fs;
use std::path::Path;

use pgretire_tests::{Deployment, daily, eventually};

use crate::batches::with_objects;
use crate::migration::{live_site, migrate_under_traffic};
use crate::released::{Daemon, hold, install, released};

const SWEEP: &str = "[sweeps.users]\ntable = 'public.users'\nwhere = 'deleted'\npage_size = 10\nenabled = true\n";

/// Every user but the first is deleted, and an order keeps the second. `erased` records who goes, in order.
const USERS: &str = "
    CREATE TABLE users (name text PRIMARY KEY, deleted boolean);
    INSERT INTO users SELECT to_char(n, '\"user\"FM00'), n > 0 FROM generate_series(0, 99) n;
    CREATE TABLE orders (buyer text REFERENCES users);
    INSERT INTO orders VALUES ('user01');
    CREATE TABLE erased (position serial, name text);
    CREATE FUNCTION note_erased() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN INSERT INTO erased (name) VALUES (OLD.name); RETURN NULL; END';
    CREATE TRIGGER note_erased AFTER DELETE ON users FOR EACH ROW EXECUTE FUNCTION note_erased()";

/// A failed item is tried again after a pause, which only the real clock can end.
async fn run_until(site: &Deployment, condition: &str) {
    eventually(condition, async || {
        site.pgretire("run --once").await;
        site.value(condition).await
    })
    .await;
}

fn files_in(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
    names.sort();
    names.into_iter().map(|name| name.into_string().unwrap()).collect()
}

#[tokio::test]
async fn a_sweep_resumes_from_its_cursor_and_tries_its_failed_row_again() {
    let site = live_site().await;
    site.run(USERS).await;
    install(&site, SWEEP).await;
    Daemon::paused(&site, &["user5"]).await.kill(&site).await;
    let cursor_user = site.value::<String>("SELECT max(name) FROM erased").await;
    let cursor = site.value::<String>("SELECT after_key FROM pgretire.sweeps WHERE name = 'users'").await;
    assert!(cursor.contains(&cursor_user), "{cursor} is not at {cursor_user}");
    assert_eq!(site.value::<i32>("SELECT count(*)::int FROM pgretire.sweep_failures").await, 1);
    // A walk that began again would meet this row first.
    site.run("TRUNCATE erased; UPDATE users SET deleted = true WHERE name = 'user00'").await;
    let ahead = format!("SELECT name FROM users WHERE name > '{cursor_user}' ORDER BY 1");
    let mut expected = site.column::<String>(&ahead).await;
    assert!(expected.len() > 40, "{expected:?}");

    migrate_under_traffic(&site, &[]).await.stop().await;
    run_until(&site, "SELECT count(*) = 1 FROM users").await;
    expected.push("user00".to_owned());
    assert_eq!(site.column::<String>("SELECT name FROM erased ORDER BY position").await, expected);

    site.run("DELETE FROM orders").await;
    run_until(&site, "SELECT NOT EXISTS (TABLE users) AND NOT EXISTS (TABLE pgretire.sweep_failures)").await;
}

#[tokio::test]
async fn outbox_items_are_delivered_and_parked_and_held_ones_wait_for_the_operator() {
    let site = live_site().await;
    let (config, folder) = with_objects(&site);
    let config = daily("live") + &config;
    install(&site, &config).await;
    for (name, attempts) in [("parked", 1), ("failed", 20)] {
        // A folder cannot be deleted as an object.
        fs::create_dir(folder.join(name)).unwrap();
        site.run(&format!("SELECT pgretire.enqueue('batch_objects', '{name}', '{name}')")).await;
        site.configure(format!("{config}max_attempts = {attempts}"));
        released(&site, "run --once").await.exits(1);
        fs::remove_dir(folder.join(name)).unwrap();
    }
    for name in ["failed", "fresh", "held", "other", "parked"] {
        fs::write(folder.join(name), "lines").unwrap();
    }
    hold(&site, "live", -5).await;
    site.run(
        "SELECT pgretire.enqueue('batch_objects', 'ann', 'fresh'), pgretire.enqueue('no_handler', 'ann', 'other'),
                pgretire.enqueue('batch_objects', 'ann', 'held', 'live', day(-5))",
    )
    .await;
    assert_eq!(site.column::<String>("SELECT item FROM pgretire.outbox WHERE attempts > 0").await, ["failed"]);
    assert_eq!(site.column::<String>("SELECT item FROM pgretire.outbox_parked").await, ["parked"]);

    migrate_under_traffic(&site, &[]).await.stop().await;
    run_until(&site, "SELECT NOT EXISTS (SELECT FROM pgretire.outbox WHERE item IN ('failed', 'fresh'))").await;
    assert_eq!(files_in(&folder), ["held", "other", "parked"]);

    let hold = site.value::<i64>("SELECT id FROM pgretire.holds").await;
    site.pgretire(&format!("release {hold}")).await.exits(0);
    site.pgretire("requeue batch_objects").await.exits(0);
    site.pgretire("run --once").await.exits(0);
    assert_eq!(files_in(&folder), ["other"]);
    assert_eq!(site.column::<String>("SELECT item FROM pgretire.outbox").await, ["other"]);
}
