//! A declared sweep and the outbox, each beside the loop that one would write by hand.

use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use pgretire::{BoxError, DeclaredSweep, Handler, Item, Queue, Schema, Sweep, SweepSettings, Sweeper, async_trait};
use pgretire_tests::{Server, Sql, TestDb, pool};
use tokio_postgres::Client;

use crate::measure::{heading, median, peak_megabytes, row};

const ROUNDS: usize = 3;
const ROWS: u64 = 500_000;

#[derive(Clone, Copy)]
enum Work {
    /// Rows of a table with this primary key.
    Rows(&'static str),
    /// Items under so many keys.
    Items(u64),
}

struct Discard;

#[async_trait]
impl Handler for Discard {
    async fn handle(&self, _key: &str, _items: &[Item]) -> Result<Vec<(i64, BoxError)>, BoxError> {
        Ok(Vec::new())
    }
}

pub async fn run(server: &Arc<Server>) {
    let db = TestDb::on(server).await;
    Schema::engine().migrate(&db.pool()).await.unwrap();
    heading("Sweeps and the outbox, 500,000 rows", &["work", "by hand, rows/s", "pgretire, rows/s", "ratio"]);
    for (label, work) in [
        ("declared sweep", Work::Rows("id")),
        ("declared sweep, composite key", Work::Rows("tenant, id")),
        ("outbox, 1 key", Work::Items(1)),
        ("outbox, 10 interleaved keys", Work::Items(10)),
        ("outbox, 100 interleaved keys", Work::Items(100)),
        ("outbox, 5,000 interleaved keys", Work::Items(5_000)),
        ("outbox, a key for each item", Work::Items(ROWS)),
    ] {
        let (by_hand, ours) = compare(&db, work, ROWS).await;
        row(label, [format!("{by_hand:.0}"), format!("{ours:.0}"), format!("{:.2}", ours / by_hand)]);
    }
    heading("Peak memory of a sweeping process", &["work", "100,000 rows", "1,000,000 rows"]);
    for (label, work) in [("declared sweep", Work::Rows("id")), ("outbox", Work::Items(10))] {
        let peaks = [peak_memory(&db, work, 100_000).await, peak_memory(&db, work, 1_000_000).await];
        row(label, peaks.map(|peak| format!("{peak:.1} MB")));
    }
}

/// What the child of [`peak_memory`] does.
pub async fn drain_and_print_peak(url: &str) {
    drain(url).await;
    println!("{}", peak_megabytes(std::process::id()).expect("memory is measured on Linux"));
}

/// The median rates by hand and by the sweeper, which take turns so that noise hits both.
async fn compare(db: &TestDb, work: Work, rows: u64) -> (f64, f64) {
    let (mut by_hand, mut ours) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        fill(db, work, rows, "by_hand").await;
        let client = db.connect().await;
        by_hand.push(match work {
            Work::Rows(key) => rate(rows, delete_by_hand(&client, key)).await,
            Work::Items(_) => rate(rows, mark_by_hand(&client)).await,
        });
        fill(db, work, rows, "swept").await;
        ours.push(rate(rows, drain(&db.url())).await);
    }
    (median(by_hand), median(ours))
}

async fn fill(db: &TestDb, work: Work, rows: u64, table: &str) {
    let series = format!("FROM generate_series(1, {rows}) i");
    let create = |table, key| {
        format!("CREATE TABLE {table} (tenant int, id bigint, deleted_at timestamptz, name text, PRIMARY KEY ({key}));")
    };
    let fill = match (work, table) {
        (Work::Rows(key), _) => format!(
            "{} INSERT INTO {table} SELECT i / 100000, i, now() - interval '1 day', md5(i::text) {series};",
            create(table, key)
        ),
        (Work::Items(keys), "by_hand") => format!(
            "CREATE TABLE by_hand (id bigint PRIMARY KEY, key text, item text, delivered_at timestamptz);
             CREATE INDEX ON by_hand (id) WHERE delivered_at IS NULL;
             INSERT INTO by_hand SELECT i, i % {keys}, md5(i::text) {series};"
        ),
        (Work::Items(keys), _) => format!(
            "{} INSERT INTO pgretire.outbox (queue, key, item) SELECT 'bench', i % {keys}, md5(i::text) {series};",
            create(table, "id")
        ),
    };
    db.run(&format!("DROP TABLE IF EXISTS by_hand, swept; TRUNCATE pgretire.outbox; {fill}")).await;
    db.run(&format!("VACUUM ANALYZE {table}, pgretire.outbox")).await;
    db.superuser().await.run("CHECKPOINT").await;
}

async fn delete_by_hand(client: &Client, key: &str) -> u64 {
    let page = format!("SELECT {key} FROM by_hand WHERE deleted_at < now() ORDER BY {key} LIMIT 5000");
    // The faster spelling where there is a choice.
    let among = if key == "id" { format!("id = ANY (ARRAY({page}))") } else { format!("({key}) IN ({page})") };
    let delete = client.prepare(&format!("DELETE FROM by_hand WHERE {among}")).await.unwrap();
    let mut deleted = 0;
    while let more @ 1.. = client.execute(&delete, &[]).await.unwrap() {
        deleted += more;
    }
    deleted
}

async fn mark_by_hand(client: &Client) -> u64 {
    let select = "SELECT id, key, item FROM by_hand WHERE delivered_at IS NULL ORDER BY id LIMIT 1000";
    let select = client.prepare(select).await.unwrap();
    let mark = client.prepare("UPDATE by_hand SET delivered_at = now() WHERE id = ANY ($1)").await.unwrap();
    let mut marked = 0;
    loop {
        let ids: Vec<i64> = client.query(&select, &[]).await.unwrap().iter().map(|row| row.get(0)).collect();
        if ids.is_empty() {
            return marked;
        }
        marked += client.execute(&mark, &[&ids]).await.unwrap();
    }
}

/// Runs a sweeper with the default settings, from connecting on.
async fn drain(url: &str) -> u64 {
    let sweeps: Vec<Arc<dyn Sweep>> = vec![
        Arc::new(DeclaredSweep::new("swept", "swept", "deleted_at < now()", &[]).enabled(true)),
        Arc::new(Queue::new("bench", Discard).enabled(true)),
    ];
    let sweeper = Sweeper::new(pool(url, 2), sweeps, SweepSettings::default()).unwrap();
    let pass = sweeper.run_once(Duration::ZERO, |_| {}).await.unwrap();
    assert!(pass.succeeded(), "{pass:?}");
    pass.sweeps.iter().map(|tally| tally.done).sum()
}

/// The peak of a process that does nothing but drain the backlog.
async fn peak_memory(db: &TestDb, work: Work, rows: u64) -> f64 {
    fill(db, work, rows, "swept").await;
    let child = Command::new(std::env::current_exe().unwrap()).args(["drain", &db.url()]).output().unwrap();
    assert!(db.value::<bool>("SELECT NOT EXISTS (TABLE swept) AND NOT EXISTS (TABLE pgretire.outbox)").await);
    String::from_utf8_lossy(&child.stdout).trim().parse().unwrap()
}

async fn rate(rows: u64, work: impl Future<Output = u64>) -> f64 {
    let began = Instant::now();
    assert_eq!(work.await, rows, "both sides do the same work");
    rows as f64 / began.elapsed().as_secs_f64()
}
