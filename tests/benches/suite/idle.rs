//! A pass with nothing to do.

use std::env;
use std::ffi::OsStr;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use pgretire::{Engine, Settings};
use pgretire_tests::{Server, TestDb, without_pg_environment};

use crate::chart::Panel;
use crate::measure::{heading, median_time, ms, ratio, row, settle};
use crate::tools::{Job, Tool, succeed};

pub async fn run(server: &Arc<Server>) -> Panel {
    let (db, job) = (TestDb::on(server).await, Job::weekly(100, 47));
    job.create_tables(&db, ", PRIMARY KEY (id, at)", 0).await;
    let baseline = match env::var_os("PGRETIRE_BASELINE") {
        Some(program) => Some(earlier_release(&db, &job, &program).await),
        None => None,
    };
    let mut bars = Vec::new();
    for (tool, label, rounds) in [
        (Tool::Pgretire, "pgretire run --once", 21),
        (Tool::Partman, "pg_partman", 5),
        (Tool::Partsmith, "pg-partsmith", 3),
    ] {
        let mut ready = tool.set_up(&db, &job).await;
        ready.pass().await;
        settle(&db).await;
        bars.push((label, median_time(rounds, async || ready.pass().await).await));
        job.assert_done(&db).await;
    }
    let engine = Engine::new(db.pool(), job.specs(), Settings::default()).unwrap();
    bars.insert(
        0,
        ("pgretire, running", median_time(101, async || assert_eq!(engine.tick().await.unwrap().events, [])).await),
    );

    let title = "A pass with nothing to do, 100 tables of 52 partitions";
    heading(title, &["tool", "time", "against pg_partman"]);
    for (label, time) in bars.iter().copied().chain(baseline.map(|time| ("the baseline's run --once", time))) {
        row(label, [ms(time), ratio(time, bars[2].1)]);
    }
    Panel { title, bars }
}

/// An earlier `pgretire` command. It has a registry of its own, and removes it.
async fn earlier_release(db: &TestDb, job: &Job, program: &OsStr) -> Duration {
    let config = job.config("");
    let run = async |arguments: &[&str]| {
        let mut command = without_pg_environment(Command::new(program));
        command.env("DATABASE_URL", db.url()).arg("--config").arg(config.path()).args(arguments);
        succeed(&mut command.into()).await.unwrap();
    };
    run(&["migrate"]).await;
    run(&["run", "--once"]).await;
    settle(db).await;
    let time = median_time(21, async || run(&["run", "--once"]).await).await;
    db.run("DROP SCHEMA pgretire CASCADE").await;
    time
}
