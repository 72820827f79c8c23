//! Tables with a DEFAULT partition.

use pgretire_tests::{DAILY, Deployment, Options, SUPERUSER, Sql, TestDb};

use crate::{RECENT, and_recent};

/// A due day, the days up to 3, and the DEFAULT partition `rest`. Day 4 is the one to be created.
async fn with_default(site: Deployment) -> Deployment {
    site.daily_table("t", [-40, -1, 0, 1, 2, 3]).await;
    site.run("CREATE TABLE rest PARTITION OF t DEFAULT; ALTER TABLE t ADD PRIMARY KEY (id, at)").await;
    site
}

/// The stray rows stay where they are, the run says why, and retirement goes on.
async fn assert_strays_are_reported(site: &Deployment, cause: &str) {
    let strays: i64 = site.value("SELECT count(*) FROM rest").await;
    site.maintain().await.exits(1).says(&["rest", cause, "move them"]);
    assert_eq!(site.value::<i64>("SELECT count(*) FROM rest").await, strays);
    assert_eq!(site.days("t").await, [-1, 0, 1, 2, 3]);
    site.pgretire("status t").await.exits(0).says(&["rest", cause]);
}

#[tokio::test]
async fn an_empty_default_partition_stops_nothing() {
    let site = with_default(Deployment::new().await).await;
    site.maintain().await.exits(0);
    assert_eq!(site.days("t").await, RECENT);
    assert!(site.exists("rest").await);
    site.assert_settled().await;
}

#[tokio::test]
async fn a_stray_row_moves_whole_into_the_partition_made_for_it() {
    let site = with_default(Deployment::new().await).await;
    site.run(
        "ALTER TABLE t ADD gone int, ADD twice bigint GENERATED ALWAYS AS (id * 2) STORED; ALTER TABLE t DROP gone;
         INSERT INTO t (id, at, state) VALUES (7, day(4), 'stray'), (8, day(5), 'later')",
    )
    .await;
    let rows = "SELECT t::text FROM t WHERE at > day(0) ORDER BY id";
    let before: Vec<String> = site.column(rows).await;
    site.maintain().await.exits(0);
    assert_eq!(site.column::<String>(rows).await, before);
    assert_eq!(site.column::<String>("SELECT state FROM rest").await, ["later"]);
    assert_eq!(site.days("t").await, RECENT);
}

#[tokio::test]
async fn a_stray_row_moves_when_the_default_partition_orders_its_columns_otherwise() {
    let site = Deployment::new().await;
    site.daily_table("t", [-1, 0, 1, 2, 3]).await;
    site.run(
        "CREATE TABLE rest (state text, at timestamptz NOT NULL, id bigint); ALTER TABLE t ATTACH PARTITION rest DEFAULT;
         INSERT INTO t VALUES (7, day(4), '8')",
    )
    .await;
    site.maintain().await.exits(0);
    assert_eq!(
        site.value::<String>("SELECT id || state FROM t WHERE at = day(4) AND tableoid <> 'rest'::regclass").await,
        "78"
    );
}

#[tokio::test]
async fn moving_a_stray_row_fires_no_insert_trigger() {
    let site = with_default(Deployment::new().await).await;
    site.run(
        "INSERT INTO t VALUES (7, day(4), 'stray');
         CREATE FUNCTION mark() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.state = 'marked'; RETURN NEW; END $$;
         CREATE TRIGGER marks BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION mark()",
    )
    .await;
    site.maintain().await.exits(0);
    assert_eq!(site.value::<String>("SELECT state FROM t WHERE id = 7").await, "stray");
}

#[tokio::test]
async fn a_stray_row_that_a_policy_hides_is_not_lost() {
    let site = with_default(Deployment::new().await).await;
    site.run(
        "INSERT INTO t VALUES (7, day(4), 'hidden');
         ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (state <> 'hidden')",
    )
    .await;
    site.maintain().await;
    assert_eq!(site.superuser().await.value::<i64>("SELECT count(*) FROM t WHERE id = 7").await, 1);
    assert!(!site.exists("t_m40").await);
}

#[tokio::test]
async fn a_referenced_stray_row_is_reported_and_its_references_survive() {
    let site = with_default(Deployment::new().await).await;
    site.run(
        "CREATE TABLE notes (id bigint, at timestamptz, CONSTRAINT noted FOREIGN KEY (id, at) REFERENCES t ON DELETE CASCADE);
         INSERT INTO t VALUES (7, day(4)); INSERT INTO notes VALUES (7, day(4))",
    )
    .await;
    assert_strays_are_reported(&site, "noted").await;
    assert_eq!(site.value::<i64>("SELECT count(*) FROM notes").await, 1);
}

#[tokio::test]
async fn a_stray_row_under_a_delete_trigger_is_reported() {
    let site = with_default(Deployment::new().await).await;
    site.run(
        "CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN OLD; END $$;
         CREATE TRIGGER audited AFTER DELETE ON t FOR EACH ROW EXECUTE FUNCTION audit(); INSERT INTO t VALUES (7, day(4))",
    )
    .await;
    assert_strays_are_reported(&site, "audited").await;
}

#[tokio::test]
async fn too_many_stray_rows_are_reported() {
    let site = with_default(Deployment::new().await).await;
    site.run("INSERT INTO t SELECT n, day(4) FROM generate_series(10, 10010) n").await;
    assert_strays_are_reported(&site, "10,000").await;
}

#[tokio::test]
async fn a_day_whose_strays_cannot_move_does_not_stop_the_days_after_it() {
    let site = with_default(Deployment::new().await).await;
    site.run("INSERT INTO t SELECT n, day(4) FROM generate_series(10, 10010) n").await;
    site.configure(format!("{DAILY}premake = 6"));
    site.maintain().await.exits(1);
    assert_eq!(site.days("t").await, [-1, 0, 1, 2, 3, 5, 6]);
}

#[tokio::test]
async fn expired_rows_in_the_default_partition_are_reported_and_kept() {
    let site = with_default(Deployment::new().await).await;
    site.run("INSERT INTO t VALUES (7, day(-90))").await;
    site.maintain().await.exits(0).says(&["rest", "expired rows"]);
    site.pgretire("status t").await.exits(0).says(&["rest", "expired rows"]);
    assert_eq!(site.value::<i64>("SELECT count(*) FROM rest").await, 1);
    assert_eq!(site.days("t").await, RECENT);
}

/// Makes day 4 for a stray row under `publication`, and returns the exit code and the subscriber's copies of it.
async fn replicate(publication: &str) -> (Option<i32>, i64) {
    let site =
        with_default(Deployment::on(TestDb::dedicated(Options::default().setting("wal_level", "logical")).await).await)
            .await;
    let subscriber = Deployment::on(TestDb::on(site.server()).await).await;
    subscriber.daily_table("t", []).await;
    subscriber.run("CREATE TABLE rest PARTITION OF t DEFAULT; ALTER TABLE t ADD PRIMARY KEY (id, at)").await;
    if !publication.contains("via_partition_root") {
        subscriber.add_days("t", [-40, -1, 0, 1, 2, 3]).await;
    }
    let publisher = site.superuser().await;
    publisher.run(&format!("CREATE PUBLICATION everything {publication}")).await;
    // Within one server, CREATE SUBSCRIPTION would wait for itself while it made the slot.
    publisher.run("SELECT pg_create_logical_replication_slot('copy', 'pgoutput')").await;
    let source = site.server().url(SUPERUSER, site.name());
    let subscribe = format!(
        "CREATE SUBSCRIPTION copy CONNECTION '{source}' PUBLICATION everything WITH (create_slot = false, copy_data = false)"
    );
    subscriber.superuser().await.run(&subscribe).await;

    site.run("INSERT INTO t VALUES (7, day(4), 'stray')").await;
    let code = site.maintain().await.code;
    site.run("INSERT INTO t VALUES (9, day(0), 'last')").await;
    subscriber.wait_until("SELECT EXISTS (SELECT FROM t WHERE state = 'last')").await;
    assert!(!site.exists("t_m40").await);
    (code, subscriber.value("SELECT count(*) FROM t WHERE state = 'stray'").await)
}

#[tokio::test]
async fn a_subscriber_keeps_a_stray_row_that_moves() {
    assert_eq!(replicate("FOR TABLE t WITH (publish_via_partition_root)").await, (Some(0), 1));
    assert_eq!(replicate("FOR TABLE t, rest WITH (publish_via_partition_root)").await.1, 1);
}

#[tokio::test]
async fn a_stray_row_does_not_move_where_a_subscriber_would_lose_it_or_get_it_twice() {
    assert_eq!(replicate("FOR TABLE t").await, (Some(1), 1));
    assert_eq!(replicate("FOR TABLE t WITH (publish_via_partition_root, publish = 'insert')").await, (Some(1), 1));
}

#[tokio::test]
async fn unfinished_rows_hold_their_day_beside_a_default_partition() {
    let site = with_default(Deployment::new().await).await;
    site.run("UPDATE t_m40 SET state = 'running'").await;
    site.configure(format!("{DAILY}unfinished = \"state <> 'done'\""));
    site.maintain().await.exits(0).says(&["t_m40", "kept"]);
    assert_eq!((site.days("t").await, site.fences().await), (and_recent(&[-40]), 0));
}

#[tokio::test]
async fn a_stray_row_moves_out_of_a_default_partition_that_is_itself_partitioned() {
    let site = Deployment::new().await;
    site.daily_table("t", [-40, -1]).await;
    site.run(
        "CREATE TABLE rest PARTITION OF t DEFAULT PARTITION BY LIST (state); CREATE TABLE rest_all PARTITION OF rest DEFAULT;
         INSERT INTO t VALUES (7, day(0), 'stray')",
    )
    .await;
    site.maintain().await.exits(0);
    assert_eq!(site.days("t").await, RECENT);
    assert_eq!(site.value::<i64>("SELECT count(*) FROM t WHERE id = 7 AND tableoid <> 'rest_all'::regclass").await, 1);
}

#[tokio::test]
async fn stray_rows_that_break_a_key_of_the_siblings_stay_and_are_not_shown() {
    let site = Deployment::new().await;
    site.daily_table("t", [-40, -1, 0, 1, 2, 3]).await;
    site.run(
        "CREATE TABLE rest PARTITION OF t DEFAULT; ALTER TABLE t_3 ADD UNIQUE (state);
         INSERT INTO t VALUES (7, day(4), 'secret'), (8, day(4), 'secret')",
    )
    .await;
    site.maintain().await.exits(1).says(&["failed to create"]).omits("secret");
    assert_eq!(site.value::<i64>("SELECT count(*) FROM rest").await, 2);
    assert!(!site.exists("t_m40").await);
}

#[tokio::test]
async fn a_rule_on_the_default_partition_neither_fires_nor_loses_a_stray_row() {
    let site = with_default(Deployment::new().await).await;
    site.run(
        "INSERT INTO t VALUES (7, day(4)); CREATE TABLE erased (id bigint);
         CREATE RULE erasure AS ON DELETE TO rest DO ALSO INSERT INTO erased VALUES (OLD.id)",
    )
    .await;
    site.maintain().await;
    assert_eq!(site.value::<i64>("SELECT count(*) FROM t WHERE id = 7").await, 1);
    assert_eq!(site.value::<i64>("SELECT count(*) FROM erased").await, 0);
}

#[tokio::test]
async fn a_default_partition_added_during_a_grace_does_not_stop_a_restore() {
    let site = crate::table_with(&[-40]).await;
    site.configure(format!("{DAILY}grace = '7 days'"));
    site.maintain().await.exits(0);
    site.run("CREATE TABLE rest PARTITION OF t DEFAULT").await;
    let range = format!("--from {} --before {}", site.date(-40).await, site.date(-39).await);
    site.pgretire(&format!("restore t {range}")).await.exits(0);
    assert_eq!(site.days("t").await, and_recent(&[-40]));
}

#[tokio::test]
async fn a_stray_row_moves_only_once_the_tables_writers_have_ended() {
    let site = with_default(Deployment::new().await).await;
    site.run("INSERT INTO t VALUES (7, day(4), 'stray')").await;
    let writer = site.begin("INSERT INTO t VALUES (8, day(0))").await;
    let update = async {
        site.wait_until_blocked_by(writer.pid().await).await;
        writer.run("UPDATE t SET state = 'updated' WHERE id = 7; COMMIT").await;
    };
    tokio::join!(site.maintain(), update).0.exits(0);
    assert_eq!(
        site.value::<String>("SELECT state FROM t WHERE id = 7 AND tableoid <> 'rest'::regclass").await,
        "updated"
    );
}

#[tokio::test]
async fn a_stray_row_that_commits_while_the_attach_waits_moves_too() {
    let site = with_default(Deployment::new().await).await;
    let writer = site.begin("INSERT INTO t VALUES (7, day(4), 'stray')").await;
    let commit = async {
        site.wait_until_blocked_by(writer.pid().await).await;
        writer.run("COMMIT").await;
    };
    tokio::join!(site.maintain(), commit).0.exits(0);
    assert_eq!(
        site.value::<String>("SELECT state FROM t WHERE id = 7 AND tableoid <> 'rest'::regclass").await,
        "stray"
    );
}
