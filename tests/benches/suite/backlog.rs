//! Ten years of expired weeks, dropped in one go.

use std::sync::Arc;
use std::time::Duration;

use pgretire::{Engine, Schema, Settings};
use pgretire_tests::{Server, Sql, TestDb};

use crate::chart::Panel;
use crate::measure::{heading, median, ms, ratio, row, settle, timed};
use crate::tools::{Job, Tool};

const ROUNDS: usize = 5;
const WEEKS: u32 = 520;

#[derive(Clone, Copy)]
enum Way {
    Bare,
    Library,
    Tool(Tool),
}

pub async fn run(server: &Arc<Server>) -> Panel {
    let ways = [
        ("bare statements", Way::Bare),
        ("pgretire, library", Way::Library),
        ("pgretire run --once", Way::Tool(Tool::Pgretire)),
        ("pg_partman", Way::Tool(Tool::Partman)),
        ("pg-partsmith", Way::Tool(Tool::Partsmith)),
    ];
    let mut samples = [const { Vec::new() }; 5];
    for _ in 0..ROUNDS {
        for (samples, (_, way)) in samples.iter_mut().zip(ways) {
            samples.push(clear(server, way).await);
        }
    }
    let bars: Vec<_> = ways.map(|(label, _)| label).into_iter().zip(samples.map(median)).collect();
    let title = "A backlog of 520 weeks";
    heading(title, &["tool", "time", "against bare statements", "against pg_partman"]);
    bars.iter().for_each(|&(label, time)| row(label, [ms(time), ratio(time, bars[0].1), ratio(time, bars[3].1)]));
    Panel { title, bars }
}

async fn clear(server: &Arc<Server>, way: Way) -> Duration {
    let (db, job) = (TestDb::on(server).await, Job::weekly(1, 4));
    job.create_tables(&db, ", PRIMARY KEY (id, at)", WEEKS).await;
    db.run(&format!("INSERT INTO t0 SELECT n, now() - n * interval '1 day' FROM generate_series(0, {WEEKS} * 7) n"))
        .await;
    settle(&db).await;
    let (time, ()) = match way {
        Way::Bare => {
            let client = db.connect().await;
            let oldest = format!(
                "SELECT inhrelid::regclass::text FROM pg_inherits WHERE inhparent = 't0'::regclass ORDER BY 1 LIMIT {WEEKS}"
            );
            let expired: Vec<String> = client.column(&oldest).await;
            timed(async {
                for table in expired {
                    client.run(&format!("ALTER TABLE t0 DETACH PARTITION {table} CONCURRENTLY")).await;
                    client.run(&format!("DROP TABLE {table}")).await;
                }
            })
            .await
        }
        Way::Library => {
            Schema::engine().migrate(&db.pool()).await.unwrap();
            let engine = Engine::new(db.pool(), job.specs(), Settings::default()).unwrap();
            timed(async { assert!(engine.run_once(Duration::from_secs(60), |_| {}).await.unwrap().is_complete()) })
                .await
        }
        Way::Tool(tool) => timed(tool.set_up(&db, &job).await.pass()).await,
    };
    job.assert_done(&db).await;
    time
}
