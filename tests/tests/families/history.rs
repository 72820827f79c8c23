//! The families' cost does not grow with the number of finished batches.

use pgretire_tests::Sql;

use crate::service::*;

const FINISHED: i64 = 20_000;

/// Adds finished batches to week 0, each with a file and a template of its own.
pub async fn add_history(service: &Service) {
    let (now, week) = (literal(start()), literal(week(0)));
    service
        .db
        .run(&format!(
            "ALTER TABLE batch.files SET (autovacuum_enabled = off);
             ALTER TABLE batch.batches SET (autovacuum_enabled = off);
             WITH files AS (
                 INSERT INTO batch.files (owner, created_at, expires_at, lines)
                 SELECT 'history', {now}, {now}, 1 FROM generate_series(1, {FINISHED}) RETURNING id
             ), templates AS (
                 INSERT INTO batch.request_templates SELECT id, 1, {now}, '' FROM files
             )
             INSERT INTO batch.batches (owner, file_id, created_at, lines, live_lines, counts_frozen_at, archive_bucket)
             SELECT 'history', id, {now}, 1, 0, {now}, {week} FROM files"
        ))
        .await;
}

/// The rows and index entries read from the batch schema so far. It ends the database's other
/// sessions, which is what makes a server process report its counts.
pub async fn rows_read(service: &Service) -> i64 {
    let others = "FROM pg_stat_activity WHERE usename = current_user AND pid <> pg_backend_pid()";
    let db = service.db.connect().await;
    db.run(&format!("SELECT pg_terminate_backend(pid, 60000) {others}")).await;
    service.db.pool().retain(|_, _| false);
    // Before version 15 the counts arrive through a collector, in order: wait for one sent after them.
    db.run("CREATE TABLE IF NOT EXISTS marker ()").await;
    let scans = "SELECT seq_scan FROM pg_stat_user_tables WHERE relname = 'marker'";
    let before: i64 = db.value(scans).await;
    service.db.run("SELECT FROM marker").await;
    service.db.wait_until(&format!("SELECT ({scans}) > {before}")).await;
    let read = "SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables WHERE schemaname = 'batch')::bigint
                     + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE schemaname = 'batch')::bigint";
    db.value(read).await
}

#[tokio::test]
async fn a_tick_reads_no_finished_batch_however_stale_the_statistics() {
    for analyzed in [false, true] {
        let service = Service::new().await;
        add_history(&service).await;
        let (holder, deleted) = (service.running().await, service.archived().await);
        service.ok(async |b, tx| b.delete_batch(tx, deleted).await).await;
        if analyzed {
            // The statistics date from when all of these were running.
            let history = "WHERE owner = 'history'";
            service.db.run(&format!("UPDATE batch.batches SET counts_frozen_at = NULL {history}")).await;
            service.db.run("ANALYZE batch.files, batch.batches, batch.request_templates").await;
            service.db.run(&format!("UPDATE batch.batches SET counts_frozen_at = created_at {history}")).await;
            service.db.run("VACUUM batch.batches").await;
        }
        service.go_to(due(0)).await;
        let before = rows_read(&service).await;

        guard_words(&service.retire(&[ARCHIVE, TEMPLATES]).await, TEMPLATES, 0);
        service.finish(holder).await;
        service.retire(&[ARCHIVE]).await;
        assert_eq!(service.state(ARCHIVE, 0).await, "retired");

        let read = rows_read(&service).await - before;
        assert!((1..FINISHED / 20).contains(&read), "{read} rows were read");
    }
}

#[tokio::test]
async fn working_on_a_page_of_a_large_new_batch_reads_only_that_page() {
    work_on_a_page("ALTER TABLE batch.requests SET (autovacuum_enabled = off)").await;
    work_on_a_page("ANALYZE batch.requests").await;
}

async fn work_on_a_page(statistics: &str) {
    let service = Service::new().await;
    service.running().await;
    service.db.run(statistics).await;
    let lines = vec!["line"; 20_000];
    let file = service.ok(async |b, tx| b.upload(tx, pgretire_families::Upload::by("ada"), &lines).await).await;
    let batch = service.create(file.id).await;
    let before = rows_read(&service).await;

    let page = pgretire_families::Page::first(100).after(10_000);
    service
        .ok(async |b, tx| {
            let pending = b.pending(tx, batch, page).await?;
            b.record(tx, batch, &pending.iter().map(|line| (line.line, answer(&line.body))).collect::<Vec<_>>())
                .await?;
            b.lines(tx, file.id, page).await?;
            b.results(tx, batch, page).await
        })
        .await;
    let read = rows_read(&service).await - before;
    assert!((100..2_000).contains(&read), "{read} rows were read");
}
