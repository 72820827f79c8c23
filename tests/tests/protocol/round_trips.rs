//! An engine that is far from its server. Each round trip costs it time, and under a lock costs the application too.

use std::time::Duration;

use pgretire::{Engine, FamilySpec};
use pgretire_tests::link::{Link, RoundTrip};
use pgretire_tests::{DEADLINE, Options, Sql, TestDb, connect, pool, start_server};

use crate::rules::Nothing;
use crate::site::{ADD_DEFAULT, Site, drain, family, jobs_guard, tick, unfinished, with_grace};

/// Long enough that no answer overtakes the rest of a pipeline.
const DELAY: Duration = Duration::from_millis(15);
/// At 30 ms each way, one more would take a bucket past 0.7 s.
const MOST_ROUND_TRIPS: usize = 11;

const REFERENCE_FILES: &str = "CREATE TABLE files AS SELECT id FROM t; ALTER TABLE files ADD PRIMARY KEY (id);
                               ALTER TABLE t ADD FOREIGN KEY (id) REFERENCES files";
const ADD_NOTES: &str = "CREATE TABLE notes (id bigint, at timestamptz, FOREIGN KEY (id, at) REFERENCES t)";

async fn far_engine(site: &Site, spec: FamilySpec) -> (Link, Engine) {
    let link = Link::recording(site, DELAY).await;
    let engine = Engine::new(pool(link.url(), 4), vec![spec], site.settings()).unwrap();
    (link, engine)
}

/// Those of the connection that dropped a table. The watcher's run beside them.
fn of_the_worker(mut trips: Vec<RoundTrip>) -> Vec<RoundTrip> {
    let worker = trips.iter().find(|trip| trip.sent.contains("DROP TABLE")).expect("a drop").connection;
    trips.retain(|trip| trip.connection == worker);
    trips
}

/// Runs `story` on four shapes of table at once.
async fn assert_none_under_a_lock(spec: FamilySpec, story: impl AsyncFn(&Site, &Engine)) {
    let server = start_server(Options::default().tcp()).await;
    let shapes = ["", ADD_DEFAULT, REFERENCE_FILES, ADD_NOTES].map(async |shape| {
        let site = Site::on(TestDb::on(&server).await, [-40, -39, -38]).await;
        site.run(shape).await;
        let (link, engine) = far_engine(&site, spec.clone()).await;
        story(&site, &engine).await;
        let mut trips = link.take_round_trips();
        assert!(trips.iter().any(|trip| trip.sent.contains(" TABLE ")), "the link saw nothing");
        trips.retain(|trip| !trip.under_locks.is_empty());
        assert!(trips.is_empty(), "{} round trips under a lock, with {shape:?}: {trips:#?}", trips.len());
    });
    futures_util::future::join_all(shapes).await;
}

#[tokio::test]
async fn the_link_counts_a_pipeline_once_and_sees_a_lock_that_waits_for_the_client() {
    let site = Site::on(TestDb::dedicated(Options::default().tcp()).await, []).await;
    let link = Link::recording(&site, DELAY).await;
    let client = connect(link.url()).await;
    link.take_round_trips();
    tokio::join!(client.run("BEGIN"), client.run("LOCK jobs"), client.run("COMMIT"));
    client.run("BEGIN; LOCK jobs").await;
    client.run("COMMIT").await;
    let locks: Vec<_> = link.take_round_trips().into_iter().map(|trip| trip.under_locks.concat()).collect();
    assert_eq!(locks, ["", "", "AccessExclusiveLock on jobs"]);
}

#[tokio::test]
async fn one_bucket_takes_few() {
    let site = Site::on(TestDb::dedicated(Options::default().tcp()).await, [-40, -39]).await;
    let (link, engine) = far_engine(&site, family()).await;
    // The first also connects, and registers the partitions.
    tick(&engine).await.says(&["t_m40", "retired"]);
    link.take_round_trips();
    tick(&engine).await.says(&["t_m39", "retired"]);
    let trips = of_the_worker(link.take_round_trips());
    assert!(trips.len() <= MOST_ROUND_TRIPS, "{} round trips: {trips:#?}", trips.len());
}

#[tokio::test]
async fn none_is_under_a_table_lock_while_a_bucket_or_a_backlog_goes() {
    let spec = family().guard(unfinished()).guard(jobs_guard()).completion(Nothing);
    assert_none_under_a_lock(spec, async |_, engine| {
        tick(engine).await.says(&["t_m40", "retired"]);
        assert_eq!(drain(engine).await.count("retired"), 2);
    })
    .await;
}

#[tokio::test]
async fn none_is_under_a_table_lock_on_the_way_into_a_grace_and_back() {
    assert_none_under_a_lock(with_grace(family()), async |site, engine| {
        tick(engine).await.says(&["t_m40", "held by grace"]);
        engine.restore("t", site.bounds(-40).await, "needed", DEADLINE).await.unwrap();
        site.assert_open(-40).await;
    })
    .await;
}

#[tokio::test]
async fn none_is_under_a_table_lock_while_a_partition_is_created() {
    assert_none_under_a_lock(family().premake(5), async |site, engine| {
        engine.create_ahead().await.unwrap();
        assert_eq!(site.days("t").await.last(), Some(&5));
    })
    .await;
}
