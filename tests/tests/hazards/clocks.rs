//! Clocks that jump, and are put right.

use pgretire::{Clock, Engine, FamilySpec, Interval, Schema, Settings};
use pgretire_tests::{DAILY, DEADLINE, Deployment, RECENT, changed};
use time::macros::datetime;
use time::{Duration, OffsetDateTime};

use crate::{fake, old_rows, table_with};

async fn set_database_clock(site: &Deployment, ahead: &str) {
    let clock = |name| {
        format!("CREATE FUNCTION fake.{name}() RETURNS timestamptz LANGUAGE sql RETURN pg_catalog.{name}() + '{ahead}'")
    };
    fake(site, &["now", "statement_timestamp", "clock_timestamp"].map(clock).join("; ")).await;
}

#[tokio::test]
async fn nothing_is_retired_or_swept_while_the_databases_clock_is_ahead_of_the_hosts() {
    let site = table_with([-40, -29]).await;
    site.run("CREATE TABLE tokens (id int PRIMARY KEY, until timestamptz); INSERT INTO tokens VALUES (1, day(2))")
        .await;
    site.configure(format!("{DAILY}[sweeps.tokens]\ntable = 'tokens'\nwhere = 'until < now()'\nenabled = true"));
    set_database_clock(&site, "3 days").await;
    site.maintain().await.says(&["t_m29", "clock", "72 h ahead"]).says(&["sweep tokens", "clock"]);
    site.pgretire("check").await.exits(3).says(&["t: ", "clock"]);
    assert_eq!((old_rows(&site).await, site.value("SELECT count(*) FROM tokens").await), (vec![-40, -29], 1_i64));

    set_database_clock(&site, "0").await;
    site.pgretire("run --once").await.exits(0);
    assert_eq!((old_rows(&site).await, site.value("SELECT count(*) FROM tokens").await), (vec![-29], 1_i64));
}

#[tokio::test]
async fn a_run_creates_ahead_again_once_the_clock_is_put_right() {
    let site = table_with([]).await;
    site.configure(DAILY.replace("30 days", "10 years"));
    set_database_clock(&site, "20 days").await;
    site.maintain().await.exits(0);
    site.pgretire("run --once").await.exits(0);
    set_database_clock(&site, "0").await;
    site.pgretire("check").await.exits(3).says(&["no engine has ticked"]);
    site.pgretire("run --once").await.exits(0);
    site.pgretire("check").await.exits(0);
}

fn engine(site: &Deployment, retention: &str, clock: &Clock) -> Engine {
    let spec = FamilySpec::new("t", "public.t", Interval::Day, retention.parse().unwrap()).retire(true);
    Engine::new(site.pool(), vec![spec], changed(Settings::default(), |it| it.clock = clock.clone())).unwrap()
}

#[tokio::test]
async fn a_jump_of_a_year_drops_nothing_and_the_same_engine_carries_on_after_it() {
    let (site, clock) = (table_with([-40, -29]).await, Clock::manual(OffsetDateTime::now_utc()));
    Schema::engine().migrate(&site.pool()).await.unwrap();
    let engine = engine(&site, "30 days", &clock);
    let run = async || engine.run_once(DEADLINE, |_| {}).await.map(|it| (it.retired, it.is_complete())).unwrap();
    assert_eq!(run().await, (1, true));
    clock.advance(Duration::days(365));
    assert_eq!(run().await, (0, false));
    clock.advance(Duration::days(-363));
    assert_eq!(run().await, (1, true));
    assert_eq!(site.days("t").await[..8], [&RECENT[..], &[5, 6]].concat());
}

#[tokio::test]
async fn no_row_of_late_january_goes_before_its_own_instant_plus_a_month() {
    let site = Deployment::new().await;
    site.run(
        "CREATE TABLE t (id bigint, at timestamptz NOT NULL) PARTITION BY RANGE (at);
         DO $$ BEGIN FOR n IN 27..31 LOOP
             EXECUTE format('CREATE TABLE d%s PARTITION OF t FOR VALUES FROM (%L) TO (%L)', n,
                            date '2030-01-01' + n - 1 || 'Z', date '2030-01-01' + n || 'Z');
             INSERT INTO t VALUES (-n, (date '2030-01-01' + n - 1 || ' 23:00Z')::timestamptz);
         END LOOP; END $$",
    )
    .await;
    Schema::engine().migrate(&site.pool()).await.unwrap();
    let clock = Clock::manual(datetime!(2030-02-28 0:00 UTC));
    let engine = engine(&site, "1 month", &clock);
    engine.run_once(DEADLINE, |_| {}).await.unwrap();
    assert_eq!(old_rows(&site).await, [-31, -30, -29, -28]);
    clock.advance(Duration::DAY);
    engine.run_once(DEADLINE, |_| {}).await.unwrap();
    assert_eq!(old_rows(&site).await, [0; 0]);
}
