//! The batch families: a tick against the length of history, and each call against the size of a batch.

use std::sync::Arc;
use std::time::Duration;

use pgretire::{Clock, Engine, Schema, Settings};
use pgretire_families::{Answer, BatchConfig, Batches, Page, Upload};
use pgretire_tests::{Server, TestDb, changed};
use time::macros::datetime;

use crate::measure::{heading, median, ms, ratio, row, settle, timed};

const WEEKS: u32 = 50;
const LINES: [i32; 3] = [100, 50_000, 500_000];
const PAGE: i32 = 1_000;

struct Service {
    db: TestDb,
    clock: Clock,
    batches: Batches,
    engine: Engine,
}

impl Service {
    async fn new(server: &Arc<Server>) -> Self {
        let (db, clock) = (TestDb::on(server).await, Clock::manual(datetime!(2026-01-05 0:00 UTC)));
        let mut config = BatchConfig::new(30 * 86_400);
        (config.retire_archive, config.retire_templates, config.premake, config.clock) =
            (true, true, WEEKS, clock.clone());
        let batches = Batches::new(config).unwrap();
        Schema::engine().migrate(&db.pool()).await.unwrap();
        batches.migrate(&db.pool()).await.unwrap();
        let engine =
            Engine::new(db.pool(), batches.specs(), changed(Settings::default(), |it| it.clock = clock.clone()))
                .unwrap();
        engine.create_ahead().await.unwrap();
        Self { db, clock, batches, engine }
    }
}

pub async fn run(server: &Arc<Server>) {
    let services = [with_history(server, 100_000).await, with_history(server, 1_000_000).await];
    let mut samples = [const { Vec::new() }; 2];
    for _ in 0..2 * WEEKS {
        for (samples, service) in samples.iter_mut().zip(&services) {
            let (time, tick) = timed(service.engine.tick()).await;
            assert_eq!(tick.unwrap().retired().count(), 1);
            samples.push(time);
        }
    }
    let [short, long] = samples.map(median);
    heading("A batch family's tick that retires a week", &["finished batches", "time", "ratio"]);
    row("100,000", [ms(short), String::new()]);
    row("1,000,000", [ms(long), ratio(long, short)]);

    let service = Service::new(server).await;
    let mut sizes = Vec::new();
    for lines in LINES {
        let mut rounds = Vec::new();
        for _ in 0..3 {
            rounds.push(life_of_a_batch(&service, lines).await);
        }
        sizes.push(
            (0..rounds[0].len())
                .map(|call| median(rounds.iter().map(|round| round[call]).collect()))
                .collect::<Vec<_>>(),
        );
    }
    heading("The families' calls", &["call", "100 lines", "50,000 lines", "500,000 lines", "last two"]);
    for (call, &(label, _)) in sizes[0].iter().enumerate() {
        row(label, sizes.iter().map(|size| ms(size[call].1)).chain([ratio(sizes[2][call].1, sizes[1][call].1)]));
    }
}

/// All weeks of the history are due, and 100 batches are running now.
async fn with_history(server: &Arc<Server>, finished: u32) -> Service {
    let service = Service::new(server).await;
    service.clock.advance(time::Duration::weeks(i64::from(WEEKS) + 5));
    service.engine.create_ahead().await.unwrap();
    let history = format!(
        "INSERT INTO batch.files (owner, created_at, expires_at)
         SELECT n % 1000, at, at + interval '1 day' FROM generate_series(1, {finished} + 100) n, LATERAL (
             SELECT timestamptz '2026-01-05 0:00+0' + interval '1 week' * CASE WHEN n > {finished} THEN {WEEKS} + 5 ELSE (n - 1) * {WEEKS} / {finished} END
         ) week (at);
         INSERT INTO batch.batches (owner, file_id, created_at, lines, live_lines, counts_frozen_at, archive_bucket)
         SELECT owner, id, created_at, 0, 0, finished_at, finished_at
         FROM batch.files, LATERAL (SELECT CASE WHEN id <= {finished} THEN created_at END) f (finished_at)"
    );
    service.db.run(&history).await;
    service.db.run("VACUUM ANALYZE batch.files, batch.batches").await;
    settle(&service.db).await;
    service
}

async fn life_of_a_batch(Service { db, batches, .. }: &Service, lines: i32) -> Vec<(&'static str, Duration)> {
    let mut client = db.connect().await;
    let mut times = Vec::new();
    macro_rules! call {
        ($label:literal, $transaction:ident => $call:expr) => {{
            let (time, value) = timed(async {
                let $transaction = client.transaction().await.unwrap();
                let value = $call;
                $transaction.commit().await.unwrap();
                value
            })
            .await;
            times.extend(Some(($label, time)).filter(|_| !$label.is_empty()));
            value
        }};
    }
    let texts: Vec<_> =
        (0..lines).map(|line| format!("{{\"request\": {line}, \"body\": \"{}\"}}", "x".repeat(100))).collect();
    let answers: Vec<_> = (1..=lines).map(|line| (line, Answer::Succeeded(format!("result of {line}")))).collect();
    let tenth: Vec<_> = (1..=lines).step_by(10).collect();
    let tenth_answers: Vec<_> = answers.iter().step_by(10).cloned().collect();

    let file = call!("upload", t => batches.upload(&t, Upload::by("owner"), &texts).await.unwrap().id);
    let batch = call!("create", t => batches.create(&t, "owner", file).await.unwrap().id);
    call!("record every result", t => batches.record(&t, batch, &answers).await.unwrap());
    call!("finish", t => batches.finish(&t, batch).await.unwrap());
    call!("archive", t => batches.archive(&t, batch).await.unwrap());
    call!("read every result, 1,000 a page", t => for after in (0..lines).step_by(PAGE as usize) {
        let page = batches.results(&t, batch, Page::first(PAGE).after(after)).await.unwrap();
        assert_eq!(page.len() as i32, PAGE.min(lines - after));
    });
    call!("retry a tenth", t => batches.retry_requests(&t, batch, &tenth).await.unwrap());
    call!("", t => {
        batches.record(&t, batch, &tenth_answers).await.unwrap();
        batches.finish(&t, batch).await.unwrap();
        batches.archive(&t, batch).await.unwrap()
    });
    call!("retry all", t => batches.retry(&t, batch).await.unwrap());
    call!("delete", t => batches.delete_batch(&t, batch).await.unwrap());
    times
}
