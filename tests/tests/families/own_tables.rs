//! A service that has tables of its own: other names, UUIDs, dates, and no use of the Rust writers.

use pgretire_families::{BatchConfig, Batches, OwnTables, Refusal, Upload};
use pgretire_tests::{Sql, TestDb, changed};
use time::Duration;

use crate::service::*;

const TABLES: &str = r#"
    CREATE SCHEMA "App";
    CREATE TABLE "App".uploads (uid uuid PRIMARY KEY, "Made" timestamptz NOT NULL, removed timestamptz);
    CREATE TABLE "App".jobs (
        uid uuid PRIMARY KEY, upload uuid, "Made" timestamp NOT NULL, done timestamptz, removed timestamptz,
        shelf date, purged timestamptz);
    CREATE TABLE "App".prompts (upload uuid, monday date NOT NULL) PARTITION BY RANGE (monday);
    CREATE TABLE "App".shelved (job uuid, monday date NOT NULL) PARTITION BY RANGE (monday);
    CREATE TABLE "App".prompts_0 PARTITION OF "App".prompts FOR VALUES FROM ('2030-01-07') TO ('2030-01-14');
    CREATE TABLE "App".shelved_0 PARTITION OF "App".shelved FOR VALUES FROM ('2030-01-07') TO ('2030-01-14');
    INSERT INTO "App".uploads VALUES (md5('file')::uuid, '2030-01-09 0:00Z');
    INSERT INTO "App".prompts VALUES (md5('file')::uuid, '2030-01-07');
    INSERT INTO "App".jobs VALUES (md5('job')::uuid, md5('file')::uuid, '2030-01-09', '2030-01-10 0:00Z');
    CREATE SCHEMA batch;"#;
const FILES: &str =
    r#"CREATE VIEW batch.files AS SELECT uid AS id, "Made" AS created_at, removed AS deleted_at FROM "App".uploads;"#;
const BATCHES: &str = r#"
    CREATE VIEW batch.batches AS
    SELECT uid AS id, upload AS file_id, "Made" AS created_at, done AS counts_frozen_at, removed AS deleted_at,
           shelf AS archive_bucket, purged AS retention_expired_at
    FROM "App".jobs j;"#;

const FILE: &str = "md5('file')::uuid";
const JOB: &str = "md5('job')::uuid";

fn own_config() -> BatchConfig {
    let tables = OwnTables::new(r#""App".shelved"#, r#""App".prompts"#);
    changed(config(), |it| it.own_tables = Some(changed(tables, |it| it.template_file_column = "upload".to_owned())))
}

async fn database(views: &[&str]) -> TestDb {
    let db = TestDb::new().await;
    // Here a date read in the session's zone would fall into the week before.
    db.run(&format!("ALTER DATABASE {} SET timezone = 'Asia/Tokyo'; {TABLES} {}", db.name(), views.concat())).await;
    db
}

async fn own_service() -> Service {
    Service::on(database(&[FILES, BATCHES]).await, own_config()).await
}

async fn refusal_of(service: &Service, check: &str) -> Refusal {
    let error = service.db.connect().await.batch_execute(&format!("SELECT batch.{check}")).await.unwrap_err();
    assert_eq!(error.code().unwrap().code(), "23514");
    Refusal::from_constraint(error.as_db_error().unwrap().constraint().unwrap()).unwrap()
}

#[tokio::test]
async fn the_checks_and_both_guards_work_through_the_views() {
    let mut service = own_service().await;
    service.configure(|config| config.retire_archive = true).await;
    let shelve = format!("UPDATE batch.batches SET archive_bucket = batch.check_archive({JOB}) AT TIME ZONE 'UTC'");
    service.db.run(&shelve).await;
    let retry = |at| format!("check_retry({JOB}) FROM set_config('pgretire.now', {}::text, true)", literal(at));
    let cutoff = start() + Duration::days(29);
    assert_eq!(refusal_of(&service, &retry(cutoff + Duration::SECOND)).await, Refusal::PastRetryCutoff);
    service.db.run(&format!(r#"SELECT batch.{}; UPDATE "App".jobs SET done = NULL"#, retry(cutoff))).await;

    service.go_to(due(1)).await;
    let left = service.retire(&[ARCHIVE, TEMPLATES]).await;
    assert!(guard_words(&left, ARCHIVE, 0).ends_with("is archived in this week"));
    assert!(guard_words(&left, TEMPLATES, 0).ends_with("reads a file uploaded in this week"));
    assert_eq!([service.state(ARCHIVE, 1).await, service.state(TEMPLATES, 1).await], ["retired"; 2]);

    service.db.run(r#"UPDATE "App".jobs SET done = now()"#).await;
    service.retire(&[ARCHIVE]).await;
    assert_eq!(refusal_of(&service, &retry(start())).await, Refusal::ResultsExpired);
    assert_eq!(refusal_of(&service, &format!("check_results({JOB})")).await, Refusal::ResultsExpired);
    service.retire(&[TEMPLATES]).await;
    assert_eq!(refusal_of(&service, &format!("check_input({FILE})")).await, Refusal::InputExpired);
}

#[tokio::test]
async fn a_partition_that_ends_within_a_week_stays_as_long_as_that_week_would() {
    let db = database(&[FILES, BATCHES]).await;
    db.run(
        r#"DROP TABLE "App".shelved_0;
           CREATE TABLE "App".monday PARTITION OF "App".shelved FOR VALUES FROM ('2030-01-07') TO ('2030-01-08');
           CREATE TABLE "App".rest PARTITION OF "App".shelved FOR VALUES FROM ('2030-01-08') TO ('2030-01-14')"#,
    )
    .await;
    let service = Service::on(db, own_config()).await;
    service
        .db
        .run(&format!(r#"INSERT INTO "App".shelved VALUES ({JOB}, batch.check_archive({JOB}) AT TIME ZONE 'UTC')"#))
        .await;
    let stays_at = async |instant| {
        service.go_to(instant).await;
        service.retire(&[ARCHIVE]).await;
        service.db.value::<bool>(r#"SELECT EXISTS (TABLE "App".shelved)"#).await
    };
    assert!(stays_at(due(0) - Duration::MINUTE).await);
    let hold = service.hold(Some(ARCHIVE), pgretire::Bounds::new(start(), start() + Duration::DAY)).await;
    assert!(stays_at(due(0)).await);
    service.release(hold).await;
    assert!(!stays_at(due(0)).await);
}

#[tokio::test]
async fn no_declared_sweep_deletes_a_batchs_record_behind_the_view_while_the_archive_is_held() {
    let nested =
        BATCHES.replace("batch.batches", "\"App\".inner") + r#"CREATE VIEW batch.batches AS TABLE "App".inner;"#;
    let service = Service::on(database(&[FILES, &nested]).await, own_config()).await;
    service.hold(Some(ARCHIVE), bounds(0)).await;
    let sweep = pgretire::DeclaredSweep::new("jobs", r#""App".jobs"#, "true", &[]).enabled(true);
    let sweeper =
        pgretire::Sweeper::new(service.db.pool(), vec![std::sync::Arc::new(sweep)], Default::default()).unwrap();
    assert!(sweeper.pass().await.unwrap().succeeded());
    assert_eq!(service.count("batches").await, 1);
}

#[tokio::test]
async fn a_template_under_its_weeks_monday_is_safe_from_sweeps_under_a_hold_and_is_refused_once_it_has_gone() {
    let db = database(&[FILES, BATCHES]).await;
    db.run(
        r#"ALTER TABLE "App".prompts DETACH PARTITION "App".prompts_0;
           ALTER TABLE "App".prompts ATTACH PARTITION "App".prompts_0 FOR VALUES FROM ('2030-01-07') TO ('2030-01-08');
           CREATE TABLE "App".rest PARTITION OF "App".prompts FOR VALUES FROM ('2030-01-08') TO ('2030-02-04');
           ALTER TABLE "App".prompts ADD PRIMARY KEY (upload, monday)"#,
    )
    .await;
    let service = Service::on(db, own_config()).await;
    let hold = service.hold(Some(TEMPLATES), pgretire::Bounds::new(start(), start() + Duration::DAY)).await;
    let sweep = pgretire::DeclaredSweep::new("prompts", r#""App".prompts"#, "true", &[]).enabled(true);
    let sweeper =
        pgretire::Sweeper::new(service.db.pool(), vec![std::sync::Arc::new(sweep)], Default::default()).unwrap();
    assert!(sweeper.pass().await.unwrap().succeeded());
    assert_eq!(service.db.value::<i64>(r#"SELECT count(*) FROM "App".prompts"#).await, 1);

    service.release(hold).await;
    service.go_to(due(0)).await;
    service.retire(&[TEMPLATES]).await;
    assert_eq!(refusal_of(&service, &format!("check_input({FILE})")).await, Refusal::InputExpired);
}

#[tokio::test]
async fn the_export_of_a_partition_that_ends_within_a_week_stays_as_long_as_that_weeks_would() {
    let (db, folder) = (database(&[FILES, BATCHES]).await, tempfile::tempdir().unwrap());
    for table in ["prompts", "shelved"] {
        db.run(&format!(
            r#"ALTER TABLE "App".{table} DETACH PARTITION "App".{table}_0;
               ALTER TABLE "App".{table} ATTACH PARTITION "App".{table}_0 FOR VALUES FROM ('2030-01-07') TO ('2030-01-08');
               CREATE TABLE "App".{table}_rest PARTITION OF "App".{table} FOR VALUES FROM ('2030-01-08') TO ('2030-04-01')"#
        ))
        .await;
    }
    let service = Service::on(db, own_config()).await;
    let (store, days) =
        (pgretire_export::Store::open(folder.path().to_str().unwrap()).unwrap(), pgretire::Period::days(40).unwrap());
    let specs =
        service.batches.specs().into_iter().map(|spec| spec.export(store.clone()).export_retention(days).retire(true));
    let settings = changed(pgretire::Settings::default(), |it| it.clock = service.config.clock.clone());
    let engine = pgretire::Engine::new(service.db.pool(), specs.collect(), settings).unwrap();
    let exports_at = async |instant| {
        service.set_clock(instant);
        engine.run_once(pgretire_tests::DEADLINE, |_| {}).await.unwrap();
        store.exports(None).await.unwrap().exports.len()
    };
    assert_eq!(exports_at(due(0)).await, 2);
    assert_eq!(exports_at(due(0) + Duration::days(9)).await, 2);
    let hold = service.hold(None, pgretire::Bounds::new(start(), start() + Duration::DAY)).await;
    assert_eq!(exports_at(due(0) + Duration::days(10)).await, 2);
    service.release(hold).await;
    assert_eq!(exports_at(due(0) + Duration::days(10)).await, 0);
}

#[tokio::test]
async fn a_week_stays_if_its_completion_would_change_held_rows() {
    for (victim, family, week) in [("prompts", TEMPLATES, 0), ("jobs", ARCHIVE, 1)] {
        let service = own_service().await;
        service
            .db
            .run(&format!(
                r#"UPDATE "App".jobs SET shelf = '2030-01-07', removed = now();
                   CREATE FUNCTION tidy() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN DELETE FROM "App".{victim}; RETURN NULL; END';
                   CREATE TRIGGER tidy AFTER UPDATE OF purged ON "App".jobs FOR EACH ROW EXECUTE FUNCTION tidy()"#
            ))
            .await;
        let hold = service.hold(Some(family), bounds(week)).await;
        service.go_to(due(0)).await;
        let left = service.retire(&[ARCHIVE]).await;
        assert_eq!(service.db.value::<i64>(&format!(r#"SELECT count(*) FROM "App".{victim}"#)).await, 1);
        assert!(left.iter().any(|event| event.to_string().contains("rows under a legal hold")), "{left:?}");
        service.release(hold).await;
        service.retire(&[ARCHIVE]).await;
        assert_eq!(service.state(ARCHIVE, 0).await, "retired");
    }
}

#[tokio::test]
async fn an_upload_is_promised_on_the_partition_of_its_weeks_monday_too() {
    let db = database(&[FILES, BATCHES]).await;
    db.run(
        r#"ALTER TABLE "App".prompts DETACH PARTITION "App".prompts_0;
           ALTER TABLE "App".prompts ATTACH PARTITION "App".prompts_0 FOR VALUES FROM ('2030-01-07') TO ('2030-01-08')"#,
    )
    .await;
    let service = Service::on(db, own_config()).await;
    service.db.run("SELECT batch.check_upload(timestamp '2030-01-09', timestamp '2030-02-08')").await;
    let promised =
        "SELECT keep_until >= '2030-02-08Z' FROM pgretire.buckets JOIN pgretire.bucket_notes ON bucket_id = id
                    WHERE table_name = 'prompts_0'";
    assert!(service.db.value::<bool>(promised).await);
}

#[tokio::test]
async fn the_batches_of_a_week_that_was_taken_away_are_not_marked_as_expired() {
    let service = own_service().await;
    service.db.run(r#"UPDATE "App".jobs SET shelf = '2030-01-07', removed = now()"#).await;
    service
        .db
        .run(
            r#"ALTER TABLE "App".shelved DETACH PARTITION "App".shelved_0; ALTER TABLE "App".shelved_0 RENAME TO mine"#,
        )
        .await;
    service.go_to(due(0)).await;
    service.retire(&[ARCHIVE]).await;
    assert_eq!(service.state(ARCHIVE, 0).await, "retired");
    assert_eq!(service.count("batches WHERE retention_expired_at IS NULL").await, 1);
}

#[tokio::test]
async fn a_date_is_the_same_week_in_every_zone() {
    let service = own_service().await;
    for zone in ["America/Los_Angeles", "UTC", "Asia/Tokyo"] {
        let db = service.db.connect().await;
        db.run(&format!("SET timezone = '{zone}'")).await;
        let shelve = format!(r#"UPDATE "App".jobs SET shelf = batch.check_archive({JOB}) RETURNING shelf::text"#);
        assert_eq!(db.value::<String>(&shelve).await, "2030-01-07", "{zone}");
        assert_eq!(db.value::<String>(&format!("SELECT batch.check_input({FILE})::date::text")).await, "2030-01-09");
        // No week is registered before this Monday.
        db.run("SELECT batch.check_upload(date '2030-01-07', timestamp '2030-02-06')").await;
        assert_eq!(db.value::<String>("SHOW timezone").await, zone);
    }
}

#[tokio::test]
async fn a_view_that_casts_a_timestamp_is_read_in_utc_too() {
    let db = database(&[FILES]).await;
    db.run(
        r#"DROP TABLE "App".prompts, "App".shelved; ALTER TABLE "App".jobs ALTER shelf TYPE timestamptz;
           CREATE TABLE "App".prompts (upload uuid, monday timestamptz) PARTITION BY RANGE (monday);
           CREATE TABLE "App".shelved (monday timestamptz) PARTITION BY RANGE (monday)"#,
    )
    .await;
    db.run(&BATCHES.replace(r#""Made" AS"#, r#""Made"::timestamptz AS"#)).await;
    let service = Service::on(db, own_config()).await;
    let created = format!("SELECT (batch.check_batch({JOB})).created_at");
    assert_eq!(service.db.value::<time::OffsetDateTime>(&created).await, start());
}

#[tokio::test]
async fn a_retry_that_waits_for_its_batch_lets_the_file_be_deleted() {
    let service = own_service().await;
    let deleter = service.db.begin(&format!("SELECT batch.check_batch({JOB})")).await;
    let go_on = async {
        service.db.wait_until_blocked_by(deleter.pid().await).await;
        deleter.run(r#"UPDATE "App".uploads SET removed = now(); COMMIT"#).await;
    };
    let retry = format!("check_retry({JOB})");
    assert_eq!(tokio::join!(refusal_of(&service, &retry), go_on).0, Refusal::FileDeleted);
}

#[tokio::test]
async fn completion_stamps_the_services_own_table() {
    let service = own_service().await;
    service.db.run(r#"UPDATE "App".jobs SET shelf = '2030-01-07', removed = now()"#).await;
    service.go_to(due(0)).await;
    service.retire(&[ARCHIVE]).await;
    assert_eq!(service.db.value::<time::OffsetDateTime>(r#"SELECT purged FROM "App".jobs"#).await, due(0));
}

#[tokio::test]
async fn a_batch_with_no_file_can_be_retried_and_holds_no_week_of_templates() {
    let service = own_service().await;
    let check = format!("SELECT batch.check_retry({JOB})");
    service
        .db
        .run(&format!(r#"UPDATE "App".jobs SET upload = NULL; {check}; UPDATE "App".jobs SET done = NULL"#))
        .await;
    service.go_to(due(0)).await;
    service.retire(&[TEMPLATES]).await;
    assert_eq!(service.state(TEMPLATES, 0).await, "retired");
}

#[tokio::test]
async fn a_check_locks_the_row_behind_the_view() {
    let service = own_service().await;
    let _creator = service.db.begin(&format!("SELECT batch.check_input({FILE})")).await;
    let error = service.db.connect().await.error(r#"SELECT FROM "App".uploads FOR NO KEY UPDATE NOWAIT"#).await;
    assert!(error.contains("could not obtain lock"), "{error}");
}

#[tokio::test]
async fn an_unfinished_batch_whose_file_the_view_hides_holds_every_week() {
    let service = own_service().await;
    service.db.run(r#"UPDATE "App".jobs SET done = NULL; DELETE FROM "App".uploads"#).await;
    service.go_to(due(1)).await;
    let left = service.retire(&[TEMPLATES]).await;
    assert!(guard_words(&left, TEMPLATES, 0).contains("does not show"));
    assert!(guard_words(&left, TEMPLATES, 1).contains("does not show"));
}

#[tokio::test]
async fn migrate_indexes_the_tables_behind_the_views_once_and_new_weeks_inherit_that() {
    let (db, batches) = (database(&[FILES, BATCHES]).await, Batches::new(own_config()).unwrap());
    let built = batches.migrate(&db.pool()).await.unwrap().built;
    let names = ["jobs_pgretire_unfinished", "jobs_pgretire_deleted", "prompts_0_pgretire_fileless"];
    assert_eq!(built, names.map(|name| format!(r#""App".{name}"#)));
    let definition: String = db.value(r#"SELECT pg_get_indexdef('"App".jobs_pgretire_unfinished'::regclass)"#).await;
    assert!(definition.ends_with("(upload) WHERE ((done IS NULL) AND (removed IS NULL))"), "{definition}");

    let service = Service::on(db, own_config()).await;
    assert_eq!(batches.migrate(&service.db.pool()).await.unwrap().built, [""; 0]);
}

#[tokio::test]
async fn a_computed_column_leaves_its_index_to_the_service_and_says_so() {
    let computed = BATCHES.replace("done AS", "least(done, removed) AS");
    let db = database(&[FILES, &computed]).await;
    let report = Batches::new(own_config()).unwrap().migrate(&db.pool()).await.unwrap();
    assert_eq!(report.notices.len(), 1);
    assert!(report.notices[0].remedy.contains("(file_id) WHERE counts_frozen_at IS NULL"), "{report:?}");
}

#[tokio::test]
async fn a_missing_view_or_column_is_named_before_anything_is_installed() {
    let short = BATCHES.replace(", purged AS retention_expired_at", "");
    for (views, cause) in
        [([FILES, ""], "batch.batches does not exist"), ([FILES, &short], "lacks retention_expired_at")]
    {
        let db = database(&views).await;
        let error = Batches::new(own_config()).unwrap().migrate(&db.pool()).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert!(db.value::<bool>("SELECT to_regclass('batch.pgretire_migrations') IS NULL").await);
    }
}

#[tokio::test]
async fn a_wrong_file_column_is_refused_by_validation() {
    let mut service = own_service().await;
    assert_eq!(service.engine(&[]).validate().await.unwrap(), []);
    service.configure(|config| config.own_tables.as_mut().unwrap().template_file_column = "file_id".to_owned()).await;
    let errors = service.engine(&[]).validate().await.unwrap();
    assert_eq!(errors.iter().map(|error| error.key).collect::<Vec<_>>(), ["template_file_column"]);
}

#[tokio::test]
async fn the_rust_writers_say_that_they_do_not_know_the_tables() {
    let service = own_service().await;
    let error = service.attempt(async |b, tx| b.upload(tx, Upload::by("ada"), &LINES).await).await.unwrap_err();
    assert!(error.to_string().contains("call the SQL checks"), "{error}");
}
