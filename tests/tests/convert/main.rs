//! `pgretire convert`: a plain table becomes a partitioned one, and back.

mod following;
mod generated;
mod interruptions;
mod old_rows;
mod refusals;
mod subscribers;
mod traffic;
mod undo;

use std::process::Command;

use pgretire::Schema;
use pgretire_tests::{DAILY, Deployment, Ran, TestDb, without_pg_environment};

const TABLE: &str = "CREATE TABLE t (id bigserial PRIMARY KEY, at timestamptz NOT NULL DEFAULT now(), state text)
                         WITH (autovacuum_enabled = off);
                     INSERT INTO t (at, state) SELECT day(-n), 'done' FROM generate_series(1, 100) n";
const CONVERT: &str = "convert t --widen-keys";
const UNDO: &str = "convert t --undo";
const HAS_CHECK: &str = "EXISTS (SELECT FROM pg_constraint WHERE conname = 'pgretire_convert_bound')";
const HAS_INVALID_INDEX: &str = "EXISTS (SELECT FROM pg_index WHERE NOT indisvalid)";

/// A migrated database in which `setup` has made the plain table of the family `t`.
async fn site_on(db: TestDb, setup: &str) -> Deployment {
    let site = Deployment::on(db).await;
    configure(&site, "");
    Schema::engine().migrate(&site.pool()).await.unwrap();
    site.run(setup).await;
    site
}

/// [`TABLE`], and then `more`.
async fn site_with(more: &str) -> Deployment {
    site_on(TestDb::new().await, &format!("{TABLE}; {more}")).await
}

fn configure(site: &Deployment, more: &str) {
    site.configure(format!("{DAILY}column = \"at\"\n{more}"));
}

async fn is_partitioned(site: &TestDb) -> bool {
    site.value("SELECT relkind = 'p' FROM pg_class WHERE oid = 't'::regclass").await
}

async fn rows(site: &TestDb) -> Vec<String> {
    pgretire_tests::Sql::column(&site.superuser().await, "SELECT t::text FROM t ORDER BY 1").await
}

/// The statements of a schema dump, sorted, with every run of white space as one space.
async fn schema(site: &TestDb, options: &[&str]) -> Vec<String> {
    let mut dump = without_pg_environment(Command::new(site.server().binaries().program("pg_dump")));
    dump.args(["--schema-only", "--exclude-schema=pgretire"]).args(options).arg(site.url());
    let text = Ran::of(dump).await.exits(0).stdout.clone();
    let code: String = text.split_inclusive('\n').filter(|line| !line.starts_with(['-', '\\'])).collect();
    let mut statements: Vec<_> =
        code.split(";\n").map(|it| it.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    statements.retain(|statement| !statement.is_empty() && !statement.starts_with("SET "));
    statements.sort();
    statements
}

#[track_caller]
fn assert_same_schema(found: &[String], expected: &[String], context: &str) {
    let only_in =
        |one: &[String], other: &[String]| one.iter().filter(|it| !other.contains(it)).cloned().collect::<Vec<_>>();
    let (extra, missing) = (only_in(found, expected), only_in(expected, found));
    assert!(extra.is_empty() && missing.is_empty(), "extra: {extra:#?}\nmissing: {missing:#?}\n{context}");
}
