//! Claiming and answering with 8 workers, beside a queue written by hand on `SKIP LOCKED`.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use pgretire::{Engine, Schema, Settings};
use pgretire_families::{Answer, BatchConfig, Batches};
use pgretire_tests::{Server, Sql, TestDb};
use tokio_postgres::Client;

use crate::measure::{heading, median, row, settle, timed};

const WORKERS: usize = 8;
const OWNERS: i32 = 8;
const ROUNDS: usize = 3;
/// The size of a claim, and how many requests a round has.
const CLAIMS: [(i32, i32); 3] = [(10, 16_000), (100, 40_000), (1_000, 80_000)];

const BY_HAND: &str = "
    CREATE TABLE queue (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, body text NOT NULL,
        leased_until timestamptz NOT NULL DEFAULT '-infinity', attempts int NOT NULL DEFAULT 0, succeeded bool, result text
    );
    CREATE INDEX ON queue (leased_until, id) WHERE succeeded IS NULL";
const CLAIM_BY_HAND: &str = "
    UPDATE queue SET leased_until = now() + interval '1 min', attempts = attempts + 1
    WHERE id = ANY (ARRAY(SELECT id FROM queue WHERE succeeded IS NULL AND leased_until <= now()
                          ORDER BY leased_until, id LIMIT $1::int FOR UPDATE SKIP LOCKED))
    RETURNING id, body";
const ANSWER_BY_HAND: &str = "
    UPDATE queue SET succeeded = true, result = given.result FROM unnest($1::bigint[], $2::text[]) given (id, result)
    WHERE queue.id = given.id AND succeeded IS NULL";

#[derive(Clone, Copy, PartialEq)]
enum Way {
    ByHand,
    Sql,
    Rust,
}

pub async fn run(server: &Arc<Server>) {
    let batches = Batches::new(BatchConfig::new(30 * 86_400)).unwrap();
    let (short, long) = (install(server, &batches, 10_000).await, install(server, &batches, 10_000_000).await);
    let columns = ["claim of", "by hand", "SQL", "of by hand", "Rust", "of by hand", "SQL, long history", "of short"];
    heading("Requests claimed and answered a second, 8 workers", &columns);
    for (most, requests) in CLAIMS {
        let cases = [(&short, Way::ByHand), (&short, Way::Sql), (&short, Way::Rust), (&long, Way::Sql)];
        let mut samples = [const { Vec::new() }; 4];
        for _ in 0..ROUNDS {
            for (samples, (db, way)) in samples.iter_mut().zip(cases) {
                samples.push(f64::from(requests) / round(db, &batches, way, most, requests).await.as_secs_f64());
            }
        }
        let [by_hand, sql, rust, long] = samples.map(median);
        let beside = |rate: f64, base: f64| [format!("{rate:.0}"), format!("{:.2}", rate / base)];
        let rates = [beside(sql, by_hand), beside(rust, by_hand), beside(long, sql)].concat();
        row(&most.to_string(), [format!("{by_hand:.0}")].into_iter().chain(rates));
    }
}

/// The history is answered and not archived, and its lines lie in the current week.
async fn install(server: &Arc<Server>, batches: &Batches, history: i32) -> TestDb {
    let db = TestDb::on(server).await;
    Schema::engine().migrate(&db.pool()).await.unwrap();
    batches.migrate(&db.pool()).await.unwrap();
    Engine::new(db.pool(), batches.specs(), Settings::default()).unwrap().create_ahead().await.unwrap();
    db.run(&format!(
        "{BY_HAND};
         INSERT INTO queue (body, succeeded, result) SELECT 'line', true, '' FROM generate_series(1, 10000);
         INSERT INTO batch.files (owner, created_at, expires_at, lines)
         SELECT n % 100, now(), now(), 1000 FROM generate_series(1, {history} / 1000) n;
         INSERT INTO batch.batches (owner, file_id, created_at, lines, live_lines, succeeded, counts_frozen_at)
         SELECT owner, id, now(), lines, lines, lines, now() FROM batch.files;
         INSERT INTO batch.request_templates SELECT id, generate_series(1, lines), now(), 'line' FROM batch.files;
         INSERT INTO batch.requests SELECT id, generate_series(1, lines), true, '' FROM batch.batches"
    ))
    .await;
    db.run("VACUUM ANALYZE").await;
    db
}

async fn round(db: &TestDb, batches: &Batches, way: Way, most: i32, requests: i32) -> Duration {
    let lines = format!("array_fill(repeat('x', 100), ARRAY[{requests} / {OWNERS}])");
    db.run(&match way {
        Way::ByHand => format!("INSERT INTO queue (body) SELECT unnest({lines}) FROM generate_series(1, {OWNERS})"),
        _ => format!(
            "SELECT batch.create_batch(f.owner, f.id) FROM generate_series(1, {OWNERS}) n, batch.upload(n::text, {lines}) f"
        ),
    })
    .await;
    db.run("VACUUM ANALYZE queue").await;
    settle(db).await;
    let clients = join_all((0..WORKERS).map(|_| db.connect())).await;
    let workers = clients.into_iter().map(|client| async move {
        match way {
            Way::ByHand => work_by_hand(client, most).await,
            Way::Sql => work_in_sql(client, most).await,
            Way::Rust => work_in_rust(client, batches, most).await,
        }
    });
    let (time, answered) = timed(join_all(workers)).await;
    assert_eq!(answered.iter().sum::<usize>(), requests as usize);
    time
}

async fn work_by_hand(db: Client, most: i32) -> usize {
    // Else the planner hashes the whole table for a large answer.
    db.run("SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off").await;
    let (claim, answer) = (db.prepare(CLAIM_BY_HAND).await.unwrap(), db.prepare(ANSWER_BY_HAND).await.unwrap());
    let mut answered = 0;
    loop {
        let rows = db.query(&claim, &[&most]).await.unwrap();
        if rows.is_empty() {
            return answered;
        }
        let (ids, results): (Vec<i64>, Vec<&str>) =
            rows.iter().map(|row| (row.get::<_, i64>(0), row.get::<_, &str>(1))).unzip();
        answered += db.execute(&answer, &[&ids, &results]).await.unwrap() as usize;
    }
}

async fn work_in_sql(db: Client, most: i32) -> usize {
    let claim = db.prepare("SELECT batch_id, lease, line, body FROM batch.claim($1, 60)").await.unwrap();
    let answer = db.prepare("SELECT FROM batch.answer($1, $2, $3, $4, $5)").await.unwrap();
    let mut answered = 0;
    loop {
        let rows = db.query(&claim, &[&most]).await.unwrap();
        if rows.is_empty() {
            return answered;
        }
        for rows in rows.chunk_by(|one, next| one.get::<_, i64>(0) == next.get::<_, i64>(0)) {
            let (batch, lease): (i64, i64) = (rows[0].get(0), rows[0].get(1));
            let (lines, results): (Vec<i32>, Vec<&str>) =
                rows.iter().map(|row| (row.get::<_, i32>(2), row.get::<_, &str>(3))).unzip();
            db.execute(&answer, &[&batch, &lease, &lines, &vec![true; lines.len()], &results]).await.unwrap();
        }
        answered += rows.len();
    }
}

async fn work_in_rust(mut db: Client, batches: &Batches, most: i32) -> usize {
    let mut answered = 0;
    loop {
        let transaction = db.transaction().await.unwrap();
        let leases = batches.claim(&transaction, most, Duration::from_secs(60)).await.unwrap();
        transaction.commit().await.unwrap();
        if leases.is_empty() {
            return answered;
        }
        for lease in leases {
            let answers: Vec<_> = lease.requests.into_iter().map(|it| (it.line, Answer::Succeeded(it.body))).collect();
            let transaction = db.transaction().await.unwrap();
            batches.answer(&transaction, lease.id, &answers).await.unwrap();
            transaction.commit().await.unwrap();
            answered += answers.len();
        }
    }
}
