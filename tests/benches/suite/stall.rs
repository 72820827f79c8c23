//! The worst write while one partition is dropped and one created, with a long transaction in the way.

use std::sync::Arc;
use std::time::{Duration, Instant};

use pgretire::Interval;
use pgretire_tests::traffic::{Blocker, Load, Shape};
use pgretire_tests::{Server, TestDb};
use tokio::time::sleep;

use crate::chart::Panel;
use crate::measure::{heading, median, ms, ratio, row, settle, timed};
use crate::tools::{Job, Tool};

const ROUNDS: usize = 3;
const BLOCKED_FOR: Duration = Duration::from_secs(3);

fn job() -> Job {
    Job { tables: vec!["events".to_owned()], interval: Interval::Day, kept: 1, ahead: 2 }
}

pub async fn run(server: &Arc<Server>) -> Panel {
    heading("Endlessly overlapping 100 ms transactions", &["shape", "worst write", "done after"]);
    for shape in [Shape::PlainWrite, Shape::Default, Shape::ReferencedRead, Shape::ReferencedWrite] {
        let mut samples = Vec::new();
        for _ in 0..ROUNDS {
            samples.push(on_a_busy_table(server, shape).await);
        }
        let (writes, durations) = samples.into_iter().unzip();
        row(label(shape), [median(writes), median(durations)].map(ms));
    }

    let columns = ["shape", "no tool", "pgretire", "pg_partman", "pg-partsmith", "pgretire done after the blocker"];
    heading("Worst write with a 3 s blocker", &columns);
    let tools = [None, Some(Tool::Pgretire), Some(Tool::Partman), Some(Tool::Partsmith)];
    let mut worst = [Duration::ZERO; 4];
    for shape in Shape::ALL.into_iter().rev() {
        let mut samples = [const { Vec::new() }; 4];
        for _ in 0..ROUNDS {
            for (samples, tool) in samples.iter_mut().zip(tools) {
                samples.push(behind_a_blocker(server, shape, tool).await);
            }
        }
        let done_after = median(samples[1].iter().map(|sample| sample.expect("pgretire does the job").1).collect());
        let writes = samples
            .map(|samples| samples.iter().map(|sample| Some(sample.as_ref()?.0)).collect::<Option<_>>().map(median));
        worst = std::array::from_fn(|tool| worst[tool].max(writes[tool].unwrap_or_default()));
        row(label(shape), writes.into_iter().chain([Some(done_after)]).map(|time| time.map_or("fails".to_owned(), ms)));
    }
    let against_partman = format!("{} of pg_partman's stall", ratio(worst[1], worst[2]));
    row("worst shape", worst.map(ms).into_iter().chain([against_partman]));

    Panel {
        title: "Worst write behind a 3 s transaction, in each tool's worst shape",
        bars: Tool::ALL.map(Tool::name).into_iter().zip(worst[1..].to_vec()).collect(),
    }
}

/// The worst write, and how long after the blocker the tool finished. `None` if it did not do the job.
async fn behind_a_blocker(server: &Arc<Server>, shape: Shape, tool: Option<Tool>) -> Option<(Duration, Duration)> {
    let db = TestDb::on(server).await;
    shape.set_up(&db).await;
    let mut ready = match tool {
        Some(tool) => Some(tool.set_up(&db, &job()).await),
        None => None,
    };
    settle(&db).await;
    let load = Load::start(&db).await;
    let blocker = Blocker::start(shape, &db).await;
    let block = async {
        sleep(BLOCKED_FOR).await;
        blocker.end(&db).await;
        Instant::now()
    };
    let work = async {
        let passed = if let Some(ready) = &mut ready { ready.try_pass().await } else { Ok(()) };
        (Instant::now(), passed)
    };
    let (unblocked, (finished, passed)) = tokio::join!(block, work);
    let worst = load.stop().await;
    if let Some(tool) = tool
        && let Err(error) = passed.and(job().check_done(&db).await)
    {
        eprintln!("{} fails in the shape {shape:?}: {error:#}", tool.name());
        return None;
    }
    Some((worst.write, finished.saturating_duration_since(unblocked)))
}

async fn on_a_busy_table(server: &Arc<Server>, shape: Shape) -> (Duration, Duration) {
    let db = TestDb::on(server).await;
    shape.set_up(&db).await;
    let mut ready = Tool::Pgretire.set_up(&db, &job()).await;
    settle(&db).await;
    let overlapping = Load::overlapping(&db, shape.statement().unwrap()).await;
    let load = Load::start(&db).await;
    let (duration, ()) = timed(ready.pass()).await;
    let worst = load.stop().await;
    overlapping.stop().await;
    job().assert_done(&db).await;
    (worst.write, duration)
}

fn label(shape: Shape) -> &'static str {
    match shape {
        Shape::PlainRead => "plain table, reader",
        Shape::PlainWrite => "plain table, writer",
        Shape::ReferencedRead => "foreign key, reader on the other table",
        Shape::ReferencedWrite => "foreign key, writer on the other table",
        Shape::Referencing => "referenced by a busy table",
        Shape::Default => "DEFAULT partition, reader",
        Shape::Vacuum => "vacuum of the partition",
        Shape::Dump => "pg_dump",
    }
}
