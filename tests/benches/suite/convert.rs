//! Partitioning a large plain table under load, beside the two statements that no way of doing so can avoid.

use std::sync::Arc;
use std::time::Duration;

use pgretire::{ConvertOptions, Engine, FamilySpec, Interval, Schema, Settings};
use pgretire_tests::traffic::{Load, Worst};
use pgretire_tests::{Server, Sql, TestDb, changed};
use tokio::time::sleep;

use crate::measure::{heading, ms, ratio, row, settle, timed};

const IN_THE_WAY: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Bare,
    /// The transaction is open when the work begins, as it is for the bare statements.
    BlockedAtFirst,
    /// The transaction begins during the validation, and so is in the swap's way.
    BlockedAtSwap,
}

/// `PGRETIRE_BENCH_ROWS` lowers the number of rows.
pub async fn run(server: &Arc<Server>) {
    let rows = std::env::var("PGRETIRE_BENCH_ROWS").map_or(10_000_000, |rows| rows.parse::<u64>().unwrap());
    let db = TestDb::on(server).await;
    Schema::engine().migrate(&db.pool()).await.unwrap();
    db.run(&format!(
        "CREATE TABLE events (id bigserial, at timestamptz NOT NULL DEFAULT now(), state text) WITH (autovacuum_enabled = off);
         INSERT INTO events (at, state) SELECT now() - n * interval '1 second', 'done' FROM generate_series({rows}, 1, -1) n;
         ALTER TABLE events ADD PRIMARY KEY (id); CREATE INDEX ON events (at)"
    ))
    .await;
    db.run("VACUUM (FREEZE, ANALYZE) events").await;
    let spec = FamilySpec::new("events", "public.events", Interval::Day, "30 days".parse().unwrap()).column("at");
    let engine = Engine::new(db.pool(), vec![spec], Settings::default()).unwrap();

    heading(
        &format!("Converting {rows} rows"),
        &["way", "time", "against bare statements", "worst write", "the same, not waiting for the disk", "worst read"],
    );
    let mut bare = None;
    for (label, way) in [
        ("bare index build and validation, 3 s writer at the start", Way::Bare),
        ("pgretire, 3 s writer at the start", Way::BlockedAtFirst),
        ("pgretire, 3 s reader at the swap", Way::BlockedAtSwap),
    ] {
        settle(&db).await;
        let (time, worst) = under_load(&db, &engine, way).await;
        row(label, [ms(time), ratio(time, *bare.get_or_insert(time))].into_iter().chain(worst.map(ms)));
        match way {
            Way::Bare => db.run("ALTER TABLE events DROP CONSTRAINT bound; DROP INDEX wide").await,
            Way::BlockedAtFirst => {
                convert(&engine, changed(ConvertOptions::default(), |it| it.undo = true), |_| {}).await
            }
            Way::BlockedAtSwap => {}
        }
    }
}

/// The time, and the worst durable write, asynchronous write and read. A statement that fails ends the benchmark.
async fn under_load(db: &TestDb, engine: &Engine, way: Way) -> (Duration, [Duration; 3]) {
    let writes = |id, then| {
        [
            format!("INSERT INTO events DEFAULT VALUES{then}"),
            format!("UPDATE events SET state = 'seen' WHERE id = {id}{then}"),
        ]
    };
    let durable = Load::of(db, &writes(1, "")).await;
    // A commit also waits while the new index is flushed to disk. These show the waits for locks alone.
    let asynchronous = Load::of(db, &writes(3, "; SET LOCAL synchronous_commit = off")).await;
    let reader = Load::of(db, &["SELECT FROM events WHERE id = 2".to_owned()]).await;
    let (blocker, validating) = (db.connect().await, tokio::sync::Notify::new());
    if way != Way::BlockedAtSwap {
        blocker.run("BEGIN; INSERT INTO events DEFAULT VALUES").await;
    }
    let in_the_way = async {
        if way == Way::BlockedAtSwap {
            validating.notified().await;
            blocker.run("BEGIN; SELECT FROM events WHERE id = 2").await;
        }
        sleep(IN_THE_WAY).await;
        blocker.run("COMMIT").await;
    };
    let work = async {
        if way == Way::Bare {
            return bare_statements(db).await;
        }
        let signal = |action: &str| {
            if action.starts_with("Validate") {
                validating.notify_one();
            }
        };
        convert(engine, changed(ConvertOptions::default(), |it| it.widen_keys = true), signal).await;
    };
    let ((time, ()), ()) = tokio::join!(timed(work), in_the_way);
    // A load counts only inserts as writes.
    let either = |Worst { write: insert, read: update }| insert.max(update);
    (time, [either(durable.stop().await), either(asynchronous.stop().await), reader.stop().await.read])
}

async fn bare_statements(db: &TestDb) {
    let client = db.connect().await;
    client.run("CREATE UNIQUE INDEX CONCURRENTLY wide ON events (id, at)").await;
    client.run("ALTER TABLE events ADD CONSTRAINT bound CHECK (at < '9000-01-01') NOT VALID").await;
    client.run("ALTER TABLE events VALIDATE CONSTRAINT bound").await;
}

async fn convert(engine: &Engine, options: ConvertOptions, on_step: impl Fn(&str) + Send + Sync) {
    let conversion =
        engine.convert("events", &options, |plan, step, _| on_step(&plan.steps[step].action)).await.unwrap();
    assert!(conversion.done, "{conversion:?}");
}
