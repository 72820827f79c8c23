//! A released migration is never edited: its checksum is in every user's database.

use pgretire_tests::Deployment;

use crate::released::released;

const ENGINE: [&str; 2] = ["V1__registry 6863310484125412236", "V2__sweeps 12892103672898913282"];
const BATCHES: &str = "[batches]\nmax_expiry_seconds = 2592000\n";
const OWN_TABLES: &str = "[batches.own_tables]\narchive = 'public.shelved'\ntemplates = 'public.prompts'\n";

/// Fails unless the release and today's code each begin the history of `schema` with `pinned`.
async fn assert_pinned(config: &str, setup: &str, schema: &str, pinned: &[&str]) {
    let (then, now) = (Deployment::new().await, Deployment::new().await);
    for site in [&then, &now] {
        site.configure(config);
        site.run(setup).await;
    }
    released(&then, "migrate").await.exits(0);
    now.pgretire("migrate").await.exits(0);

    let history = format!(
        "SELECT format('V%s__%s %s', version, name, checksum) FROM {schema}.pgretire_migrations ORDER BY version"
    );
    assert_eq!(then.column::<String>(&history).await, pinned, "this is not what was released");
    let today = now.column::<String>(&history).await;
    assert_eq!(today[..pinned.len()], *pinned, "a released migration has changed; undo that and add a new one");
}

fn own_tables(schema: &str) -> String {
    format!(
        "CREATE TABLE uploads (id uuid, created_at timestamptz, deleted_at timestamptz);
         CREATE TABLE jobs (
             id uuid, file_id uuid, created_at timestamptz, counts_frozen_at timestamptz, deleted_at timestamptz,
             archive_bucket timestamptz, retention_expired_at timestamptz
         );
         CREATE TABLE prompts (file_id uuid, week timestamptz NOT NULL) PARTITION BY RANGE (week);
         CREATE TABLE shelved (job_id uuid, week timestamptz NOT NULL) PARTITION BY RANGE (week);
         CREATE SCHEMA {schema};
         CREATE VIEW {schema}.files AS TABLE uploads;
         CREATE VIEW {schema}.batches AS TABLE jobs"
    )
}

#[tokio::test]
async fn the_engines_migrations_are_as_released() {
    assert_pinned("", "", "pgretire", &ENGINE).await;
}

#[tokio::test]
async fn the_families_migration_is_as_released() {
    assert_pinned(BATCHES, "", "batch", &["V1__batches 16085176262262062008"]).await;
}

#[tokio::test]
async fn the_families_migration_is_rewritten_for_another_schema_as_released() {
    assert_pinned(&format!("{BATCHES}schema = 'jobs'"), "", "jobs", &["V1__batches 204834265556144477"]).await;
}

#[tokio::test]
async fn the_families_migration_is_rewritten_for_a_schema_that_needs_quotes_as_released() {
    let config = format!("{BATCHES}schema = 'My \"Jobs\"'");
    assert_pinned(&config, "", r#""My ""Jobs""""#, &["V1__batches 12021210479710318708"]).await;
}

#[tokio::test]
async fn the_migration_for_a_services_own_tables_is_as_released() {
    assert_pinned(
        &format!("{BATCHES}{OWN_TABLES}"),
        &own_tables("batch"),
        "batch",
        &["V1__checks 16741536107110155659"],
    )
    .await;
}

#[tokio::test]
async fn the_migration_for_a_services_own_tables_is_rewritten_for_another_schema_as_released() {
    let config = format!("{BATCHES}schema = 'jobs'\n{OWN_TABLES}");
    assert_pinned(&config, &own_tables("jobs"), "jobs", &["V1__checks 9247690933191757467"]).await;
}
