//! What cannot follow is refused beforehand, with its remedy.

use pgretire_tests::{DAILY, Deployment, Sql, TestDb};

use crate::{CONVERT, HAS_CHECK, assert_same_schema, configure, is_partitioned, schema, site_on, site_with};

#[tokio::test]
async fn all_that_cannot_follow_is_named_at_once_and_nothing_changes() {
    let cases: &[(&str, &[&str])] = &[
        ("CREATE TABLE notes (t_id bigint REFERENCES t)", &["notes_t_id_fkey", "must include at"]),
        ("ALTER TABLE t ADD up bigint REFERENCES t", &["t_up_fkey", "must include at"]),
        (
            "ALTER TABLE t ADD UNIQUE (at, id); CREATE TABLE tags (a timestamptz, b bigint, FOREIGN KEY (a, b) REFERENCES t (at, id))",
            &["tags_a_b_fkey", "add it again"],
        ),
        ("CREATE MATERIALIZED VIEW totals AS SELECT count(*) FROM t", &["materialized view totals", "create it again"]),
        (
            "CREATE FUNCTION atomic_count() RETURNS bigint BEGIN ATOMIC SELECT count(*) FROM t; END",
            &["function atomic_count()"],
        ),
        ("CREATE FUNCTION all_rows() RETURNS SETOF t LANGUAGE sql AS 'TABLE t'", &["function all_rows()"]),
        ("CREATE POLICY peek ON notes USING (EXISTS (SELECT FROM t))", &["policy peek on table notes"]),
        ("CREATE RULE quiet AS ON DELETE TO t DO INSTEAD NOTHING", &["rule quiet on table t"]),
        ("CREATE TABLE odd (which regclass DEFAULT 't')", &["default value for column which"]),
        (
            "ALTER TABLE t ADD n int GENERATED ALWAYS AS IDENTITY; CREATE TABLE sharing (m int DEFAULT nextval('t_n_seq'))",
            &["column m of table sharing"],
        ),
        ("CREATE VIEW grouped AS SELECT id, state FROM t GROUP BY id", &["view grouped", "GROUP BY"]),
        ("CREATE VIEW alone AS SELECT id FROM ONLY t", &["view alone reads the table with ONLY"]),
        ("CREATE TABLE heir () INHERITS (t)", &["heir inherits from t", "NO INHERIT"]),
        ("ALTER TABLE t ADD CONSTRAINT own CHECK (id > 0) NO INHERIT", &["own is NO INHERIT"]),
        ("ALTER TABLE t ADD CONSTRAINT apart EXCLUDE (id WITH =)", &["apart is an exclusion constraint"]),
        ("ALTER TABLE t ADD CONSTRAINT later UNIQUE (id) DEFERRABLE", &["later is deferrable"]),
        (
            "CREATE TABLE states (name text PRIMARY KEY); ALTER TABLE t ADD FOREIGN KEY (state) REFERENCES states NOT VALID",
            &["t_state_fkey is NOT VALID", "VALIDATE CONSTRAINT"],
        ),
        (
            "CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
             CREATE TRIGGER each AFTER INSERT ON t REFERENCING NEW TABLE AS fresh FOR EACH ROW EXECUTE FUNCTION pass()",
            &["each has a transition table"],
        ),
        (
            "CREATE TABLE parted (n int) PARTITION BY LIST (n); CREATE TABLE part PARTITION OF parted DEFAULT;
             CREATE PUBLICATION shared FOR TABLE t, parted",
            &["publication shared", "public.part"],
        ),
        ("CREATE TABLE copies (many t[])", &["column many of table copies"]),
    ];
    let site = site_with(&cases.iter().map(|(setup, _)| format!("{setup};")).collect::<String>()).await;
    site.superuser().await.run("CREATE VIEW theirs AS SELECT id FROM t").await;
    let before = schema(&site, &[]).await;
    for command in ["convert t --widen-keys --dry-run", CONVERT] {
        let ran = site.pgretire(command).await;
        ran.exits(1).says(&["does not own the view theirs"]);
        cases.iter().for_each(|(_, words)| _ = ran.says(words));
    }
    assert_same_schema(&schema(&site, &[]).await, &before, "");
}

#[tokio::test]
async fn grants_and_publications_that_would_not_work_afterwards_are_refused() {
    let site = site_with("").await;
    let deputy = format!("{}_deputy", site.name());
    site.superuser().await.run(&format!("CREATE ROLE {deputy} LOGIN")).await;
    site.run(&format!("GRANT SELECT ON t TO {deputy} WITH GRANT OPTION")).await;
    site.connect_as(&deputy).await.run("GRANT SELECT ON t TO PUBLIC").await;
    site.pgretire(CONVERT).await.exits(1).says(&[&deputy, "passed on its rights"]);
    // Column lists came with PostgreSQL 15.
    if site.server().binaries().major() >= 15 {
        site.run("CREATE PUBLICATION slim FOR TABLE t (id, state)").await;
        site.pgretire(CONVERT).await.exits(1).says(&["publication slim leaves out at"]);
    }
}

#[tokio::test]
async fn keys_are_widened_only_when_asked() {
    let site = site_with("").await;
    let refused = site.pgretire("convert t --json").await;
    refused.exits(1).says(&[
        "t_pkey lacks `at`",
        "--widen-keys",
        "(id) alone is then no longer unique",
        "ON CONFLICT (id)",
    ]);
    assert_eq!(refused.json()["done"], false);
    assert!(!is_partitioned(&site).await);
    site.run("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, at)").await;
    assert_eq!(site.pgretire("convert t --json").await.exits(0).omits("Build").json()["done"], true);
}

#[tokio::test]
async fn null_times_and_rows_far_ahead_are_named_before_anything_is_built() {
    let rows = "INSERT INTO t (at) VALUES (NULL), (NULL), (day(400)), ('infinity'), (day(5)), (day(3.5))";
    let site = site_with(&format!("ALTER TABLE t ALTER at DROP NOT NULL; {rows}")).await;
    let before = schema(&site, &[]).await;
    site.pgretire(CONVERT)
        .await
        .exits(1)
        .says(&["`at` is NULL in 2 rows"])
        .says(&["or later in 3 rows", "premake"])
        .omits("Step");
    assert_same_schema(&schema(&site, &[]).await, &before, "");

    site.run("DELETE FROM t WHERE at IS NULL OR at >= day(5)").await;
    site.pgretire(CONVERT).await.exits(0);
    assert_eq!(site.ranges("t").await, [(4, 5)]);
}

#[tokio::test]
async fn a_late_row_that_only_the_validation_finds_leaves_no_check() {
    let site = site_with(
        "INSERT INTO t (at) VALUES (day(400)); ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
    )
    .await;
    site.pgretire(CONVERT).await.exits(1).says(&["has a row whose `at` is NULL, or"]);
    site.wait_until(&format!("SELECT NOT {HAS_CHECK}")).await;
    assert!(!is_partitioned(&site).await);
}

#[tokio::test]
async fn a_wrong_column_or_unit_is_refused() {
    let setup = "CREATE TABLE t (at bigint); INSERT INTO t SELECT extract(epoch FROM now())";
    let site = site_on(TestDb::new().await, setup).await;
    configure(&site, "key = 'epoch_millis'");
    site.pgretire("convert t").await.exits(1).says(&["before 2001 in every row", "unit"]);
    site.configure(format!("{DAILY}column = 'when'"));
    site.pgretire("convert t").await.exits(2).says(&["has no column \"when\""]);
    site.configure(DAILY);
    site.pgretire("convert t").await.exits(2).says(&["column", "each row's time"]);
    assert!(!is_partitioned(&site).await);
}

#[tokio::test]
async fn init_and_plan_point_a_plain_table_to_convert() {
    let site = Deployment::new().await;
    site.run(crate::TABLE).await;
    site.pgretire("init").await.says(&["public.t", "column = \"at\"", "pgretire convert"]);
    site.pgretire("plan").await.says(&["public.t is not partitioned", "`column`", "pgretire convert t"]);
    configure(&site, "");
    site.pgretire("migrate").await.exits(0);
    site.pgretire("plan").await.says(&["public.t is not partitioned", "pgretire convert t", "--dry-run"]);
    site.pgretire("run --once").await.exits(1).says(&["pgretire convert t"]);
    site.pgretire("check").await.exits(3).says(&["pgretire convert t"]);
}
