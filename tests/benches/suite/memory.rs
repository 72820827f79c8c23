//! The daemon's memory with very many families.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use pgretire::Schema;
use pgretire_tests::{Server, TestDb};

use crate::measure::{heading, ms, peak_megabytes, row, settle, timed};
use crate::tools::{Job, command};

pub async fn run(server: &Arc<Server>) {
    let (db, job) = (TestDb::on(server).await, Job::weekly(1_000, 95));
    job.create_tables(&db, "", 1).await;
    Schema::engine().migrate(&db.pool()).await.unwrap();
    settle(&db).await;

    let config = job.config("");
    let daemon = command(&db, &config, &["run", "--listen", "127.0.0.1:0"])
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let (first_pass, ()) = timed(db.wait_until("SELECT count(settled_until) = 1000 FROM pgretire.families")).await;
    // Long enough for a few idle passes.
    tokio::time::sleep(Duration::from_secs(30)).await;
    let peak = peak_megabytes(daemon.id().unwrap()).expect("the daemon still runs");
    job.assert_done(&db).await;
    heading("The daemon, 1,000 families of 100 buckets", &["what", "measured"]);
    row("peak resident memory, with metrics on", [format!("{peak:.0} MB")]);
    row("adopting them all and dropping one bucket of each", [ms(first_pass)]);
}
