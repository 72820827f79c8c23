//! One bucket and one idle tick, for a running engine that is far from its server.

use std::sync::Arc;
use std::time::Duration;

use pgretire::{Engine, FamilySpec, Schema, Settings, SqlGuard, Unfinished};
use pgretire_tests::link::Link;
use pgretire_tests::{Server, Sql, TestDb, connect, pool};

use crate::measure::{heading, median_time, ms, ratio, row, settle};
use crate::tools::Job;

pub const EACH_WAY: Duration = Duration::from_millis(30);
const ROUNDS: usize = 5;

pub async fn run(server: &Arc<Server>) {
    let (db, job) = (TestDb::on(server).await, Job::weekly(1, 4));
    let link = Link::start(&db, EACH_WAY).await;
    let client = connect(link.url()).await;
    let round_trip = median_time(ROUNDS, async || client.run("SELECT").await).await;
    heading("30 ms each way to the server", &["work", "time", "in round trips"]);
    let print = |label, time| row(label, [ms(time), ratio(time, round_trip)]);
    print("one round trip", round_trip);

    let plain = job.specs().remove(0);
    let guarded = plain.clone().guard(Unfinished::new("id < 0")).guard(SqlGuard::new("SELECT false"));
    let (bucket, idle) = bucket_and_idle_tick(server, &job, plain).await;
    print("one bucket", bucket);
    print("one bucket, with `unfinished` and `guard`", bucket_and_idle_tick(server, &job, guarded).await.0);
    print("an idle tick", idle);
}

async fn bucket_and_idle_tick(server: &Arc<Server>, job: &Job, spec: FamilySpec) -> (Duration, Duration) {
    let db = TestDb::on(server).await;
    job.create_tables(&db, ", PRIMARY KEY (id, at)", ROUNDS as u32 + 1).await;
    Schema::engine().migrate(&db.pool()).await.unwrap();
    settle(&db).await;
    let link = Link::start(&db, EACH_WAY).await;
    let engine = Engine::new(pool(link.url(), 4), vec![spec], Settings::default()).unwrap();
    let retire_one = async || assert_eq!(engine.tick().await.unwrap().retired().count(), 1);
    // The first also connects, and registers the partitions.
    retire_one().await;
    let bucket = median_time(ROUNDS, retire_one).await;
    job.assert_done(&db).await;
    (bucket, median_time(ROUNDS, async || assert_eq!(engine.tick().await.unwrap().events, [])).await)
}
