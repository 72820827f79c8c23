//! A pass with nothing to do.

use std::sync::Arc;

use pgretire::{Engine, Settings};
use pgretire_tests::{Server, TestDb};

use crate::chart::Panel;
use crate::measure::{heading, median_time, ms, ratio, row, settle};
use crate::tools::{Job, Tool};

pub async fn run(server: &Arc<Server>) -> Panel {
    let (db, job) = (TestDb::on(server).await, Job::weekly(100, 47));
    job.create_tables(&db, ", PRIMARY KEY (id, at)", 0).await;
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
    bars.iter().for_each(|&(label, time)| row(label, [ms(time), ratio(time, bars[2].1)]));
    Panel { title, bars }
}
