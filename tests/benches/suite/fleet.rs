//! Thousands of tables from one rule.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use pgretire::{Engine, Schema, Settings};
use pgretire_tests::{Server, TestDb};
use tempfile::NamedTempFile;

use crate::measure::{heading, median_time, ms, peak_megabytes, ratio, row, settle, timed};
use crate::tools::{Job, Tool, command, succeed};

const RULE: &str =
    "[families.all]\ntables = 'public.t*'\ninterval = 'week'\nretention = '45 weeks'\nretire = true\nbrake = false";

pub async fn run(server: &Arc<Server>) {
    let sizes = [measure(server, 200).await, measure(server, 2_000).await];
    heading("Tables of 50 partitions, from one rule", &["what", "200 tables", "2,000 tables", "ratio"]);
    for ((label, few), (_, many)) in sizes[0].0.iter().zip(&sizes[1].0) {
        row(label, [ms(*few), ms(*many), ratio(*many, *few)]);
    }
    row(
        "the daemon's peak memory, with metrics on",
        sizes.iter().map(|size| format!("{:.0} MB", size.1)).chain([String::new()]),
    );
}

async fn measure(server: &Arc<Server>, tables: usize) -> (Vec<(&'static str, Duration)>, f64) {
    let (db, job, config) = (TestDb::on(server).await, Job::weekly(tables, 45), NamedTempFile::new().unwrap());
    std::fs::write(&config, RULE).unwrap();
    job.create_tables(&db, "", 1).await;
    Schema::engine().migrate(&db.pool()).await.unwrap();
    settle(&db).await;
    let time = async |arguments: &[&str], rounds| {
        median_time(rounds, async || succeed(&mut command(&db, &config, arguments)).await.unwrap()).await
    };
    let mut times = vec![("`init`", time(&["init"], 1).await)];

    let mut daemon = command(&db, &config, &["run", "--listen", "127.0.0.1:0"]).stderr(Stdio::null()).spawn().unwrap();
    let settled = format!("SELECT count(settled_until) = {tables} FROM pgretire.families");
    times.push(("the daemon adopts them all, and drops a partition of each", timed(db.wait_until(&settled)).await.0));
    // Long enough for an idle pass.
    tokio::time::sleep(Duration::from_secs(12)).await;
    let peak = peak_megabytes(daemon.id().unwrap()).expect("the daemon still runs");
    daemon.kill().await.unwrap();
    job.assert_done(&db).await;
    db.run("VACUUM ANALYZE pgretire.families, pgretire.buckets, pgretire.bucket_notes").await;

    let specs = job
        .specs()
        .into_iter()
        .map(|spec| spec.for_table(format!("public.{}", spec.name()), format!("public.{}", spec.name())));
    let engine = Engine::new(db.pool(), specs.collect(), Settings::default()).unwrap();
    let rule = pgretire::Tables::Matching("public.t*".parse().unwrap());
    let idle = async || {
        assert_eq!(engine.find_tables(&rule).await.unwrap().len(), tables);
        assert_eq!(engine.tick().await.unwrap().events, []);
    };
    times.push(("an idle pass, with the search for new tables", median_time(11, idle).await));
    times.push(("an idle `run --once`", time(&["run", "--once"], 3).await));
    times.push(("`status`", time(&["status"], 3).await));
    times.push(("`status FAMILY`", time(&["status", "public.t7"], 3).await));
    times.push(("`check`", time(&["check"], 1).await));
    let mut partman = Tool::Partman.set_up(&db, &job).await;
    times.push(("pg_partman's idle pass", timed(partman.pass()).await.0));
    (times, peak)
}
