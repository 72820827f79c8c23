//! The worst write while one partition is dropped and one created, with a long transaction in the way.

use std::sync::Arc;
use std::time::{Duration, Instant};

use pgretire::Interval;
use pgretire_tests::link::Link;
use pgretire_tests::traffic::{Blocker, Load, Shape};
use pgretire_tests::{Server, Sql, TestDb};
use tokio::time::sleep;

use crate::chart::Panel;
use crate::measure::{heading, median, ms, ratio, row, settle, timed};
use crate::slow_link::EACH_WAY;
use crate::tools::{Job, Ready, Tool, run_once};

const ROUNDS: usize = 3;
const BLOCKED_FOR: Duration = Duration::from_secs(3);
/// It changes one row of today, and locks the due partition too.
const UNPRUNED_UPDATE: &str = "UPDATE events SET file_id = 1 WHERE id = 0";

/// What makes the job harder, beside the blocker.
#[derive(Clone, Copy, PartialEq)]
pub enum Strain {
    Updates,
    /// With the UPDATEs, which are what would wait if the guard ran under a lock on the partition.
    SlowGuard,
    SlowLink,
}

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
                samples.push(with_tool(server, shape, tool).await);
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

/// pgretire alone, once in each shape.
pub async fn run_strained(server: &Arc<Server>, strain: Strain) {
    let title = match strain {
        Strain::Updates => "UPDATEs that prune no partition",
        Strain::SlowGuard => "a 1 s guard and UPDATEs that prune no partition",
        Strain::SlowLink => "30 ms each way to the engine",
    };
    heading(
        &format!("Worst write with a 3 s blocker and {title}"),
        &["shape", "worst write", "done after the blocker"],
    );
    for shape in Shape::ALL {
        let cells = under_strain(server, shape, strain).await.map(|(write, done_after)| [ms(write), ms(done_after)]);
        row(label(shape), cells.unwrap_or(["fails", "fails"].map(String::from)));
    }
}

async fn under_strain(server: &Arc<Server>, shape: Shape, strain: Strain) -> Option<(Duration, Duration)> {
    let db = TestDb::on(server).await;
    shape.set_up(&db).await;
    if strain == Strain::SlowLink {
        let link = Link::start(&db, EACH_WAY).await;
        let ready = run_once(&db, job().config(""), link.url()).await;
        settle(&db).await;
        return behind_a_blocker(&db, shape, Some((Tool::Pgretire, ready))).await;
    }
    let guard = if strain == Strain::SlowGuard { "guard = 'SELECT false FROM pg_sleep(1)'" } else { "" };
    let ready = run_once(&db, job().config(guard), &db.url()).await;
    settle(&db).await;
    let (updater, mut worst_update) = (db.connect().await, Duration::ZERO);
    // The first run fills the session's caches, which is no stall.
    updater.run(UNPRUNED_UPDATE).await;
    let update = async {
        loop {
            worst_update = worst_update.max(timed(updater.run(UNPRUNED_UPDATE)).await.0);
            sleep(Duration::from_millis(2)).await;
        }
    };
    let (worst_insert, done_after) = tokio::select! {
        sample = behind_a_blocker(&db, shape, Some((Tool::Pgretire, ready))) => sample?,
        never = update => never,
    };
    Some((worst_insert.max(worst_update), done_after))
}

async fn with_tool(server: &Arc<Server>, shape: Shape, tool: Option<Tool>) -> Option<(Duration, Duration)> {
    let db = TestDb::on(server).await;
    shape.set_up(&db).await;
    let ready = match tool {
        Some(tool) => Some((tool, tool.set_up(&db, &job()).await)),
        None => None,
    };
    settle(&db).await;
    behind_a_blocker(&db, shape, ready).await
}

/// The worst write, and how long after the blocker the tool finished. `None` if it did not do the job.
async fn behind_a_blocker(db: &TestDb, shape: Shape, mut tool: Option<(Tool, Ready)>) -> Option<(Duration, Duration)> {
    let load = Load::start(db).await;
    let blocker = Blocker::start(shape, db).await;
    let block = async {
        sleep(BLOCKED_FOR).await;
        blocker.end(db).await;
        Instant::now()
    };
    let work = async {
        let passed = if let Some((_, ready)) = &mut tool { ready.try_pass().await } else { Ok(()) };
        (Instant::now(), passed)
    };
    let (unblocked, (finished, passed)) = tokio::join!(block, work);
    let worst = load.stop().await;
    if let Some((tool, _)) = tool
        && let Err(error) = passed.and(job().check_done(db).await)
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
