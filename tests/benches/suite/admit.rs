//! What admission costs 64 writers on one bucket, under pgbench.

use std::sync::Arc;

use pgretire_tests::{Server, Sql, TestDb, without_pg_environment};
use tokio::process::Command;

use crate::measure::{heading, median, row};
use crate::tools::{Job, Tool, succeed};

const ROUNDS: usize = 7;
const SECONDS: &str = "3";
/// Only the end of a run counts, since each new connection first fills its caches.
const STEADY_RATE: &str = "SELECT count(*)::float8 / 2 FROM t0 WHERE at > (SELECT max(at) FROM t0) - interval '2 s'";

struct Sample {
    rate: f64,
    wal_bytes: f64,
    multixact_members: f64,
}

pub async fn run(server: &Arc<Server>) {
    let (db, job) = (TestDb::on(server).await, Job::weekly(1, 47));
    job.create_tables(&db, "", 0).await;
    Tool::Pgretire.set_up(&db, &job).await.pass().await;
    let bucket: i32 =
        db.value("SELECT id FROM pgretire.buckets WHERE now() >= lower_bound AND now() < upper_bound").await;
    // What any fence of this kind costs at the least.
    db.run(&format!(
        "CREATE FUNCTION lock_and_read(OUT state text) LANGUAGE plpgsql AS $$ BEGIN
             state := pg_advisory_xact_lock_shared(1, 1);
             SELECT b.state INTO state FROM pgretire.buckets b WHERE id = {bucket};
         END $$"
    ))
    .await;
    let fences = [
        ("unfenced", "SELECT 1".to_owned()),
        ("`admit`", "SELECT pgretire.admit('t0', now())".to_owned()),
        ("a lock and one read, by a known id", "SELECT lock_and_read()".to_owned()),
        ("`FOR SHARE`, by a known id", format!("SELECT state FROM pgretire.buckets WHERE id = {bucket} FOR SHARE")),
    ];
    let mut samples = [const { Vec::new() }; 4];
    for _ in 0..ROUNDS {
        for (samples, (_, fence)) in samples.iter_mut().zip(&fences) {
            samples.push(sample(&db, &format!("BEGIN;\n{fence};\nINSERT INTO t0 VALUES (1, now());\nCOMMIT;\n")).await);
        }
    }
    heading(
        "64 clients on one bucket",
        &["fence", "transactions/s", "against unfenced", "WAL bytes each", "multixact members each"],
    );
    for ((label, _), own) in fences.iter().zip(&samples) {
        let of = |field: fn(&Sample) -> f64| median(own.iter().map(field).collect());
        let ratio = median(own.iter().zip(&samples[0]).map(|(own, unfenced)| own.rate / unfenced.rate).collect());
        let costs = [of(|it| it.wal_bytes), of(|it| it.multixact_members)].map(|cost| format!("{cost:.0}"));
        row(label, [format!("{:.0}", of(|it| it.rate)), format!("{ratio:.2}")].into_iter().chain(costs));
    }
}

async fn sample(db: &TestDb, script: &str) -> Sample {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, script).unwrap();
    let superuser = db.superuser().await;
    let counters = async || {
        superuser.run("CHECKPOINT").await;
        let wal: f64 = superuser.value("SELECT (pg_current_wal_lsn() - '0/0')::float8").await;
        (wal, superuser.value::<f64>("SELECT next_multi_offset::text::float8 FROM pg_control_checkpoint()").await)
    };
    db.run("TRUNCATE t0").await;
    let before = counters().await;
    let mut pgbench =
        Command::from(without_pg_environment(std::process::Command::new(db.server().binaries().program("pgbench"))));
    pgbench
        .args(["--no-vacuum", "--protocol=prepared", "--client=64", "--time", SECONDS, "--file"])
        .arg(file.path())
        .arg(db.url());
    succeed(&mut pgbench).await.unwrap();
    let after = counters().await;
    let rate = db.value(STEADY_RATE).await;
    let committed: f64 = db.value("SELECT count(*)::float8 FROM t0").await;
    Sample { rate, wal_bytes: (after.0 - before.0) / committed, multixact_members: (after.1 - before.1) / committed }
}
