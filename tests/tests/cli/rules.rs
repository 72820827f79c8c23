//! Many tables from one section, and `[defaults]`.

use pgretire_tests::{Deployment, RECENT};

use crate::migrated;

const SETTINGS: &str = "[defaults]\ninterval = 'day'\nretention = '30 days'\nretire = true\n";
pub const TENANTS: &str = "[defaults]\ninterval = 'day'\nretention = '30 days'\nretire = true\n[families.tenants]\ntables = 'tenant_*.events'\n";

/// In one transaction, so that a daemon sees all of it or nothing.
pub async fn add_tenant(site: &Deployment, schema: &str) {
    let day = |(name, day)| {
        format!(
            "CREATE TABLE {schema}.events_{name} PARTITION OF {schema}.events FOR VALUES FROM (day({day})) TO (day({day} + 1));"
        )
    };
    site.run(&format!(
        "CREATE SCHEMA {schema}; CREATE TABLE {schema}.events (at timestamptz PRIMARY KEY) PARTITION BY RANGE (at); {}
         INSERT INTO {schema}.events VALUES (day(-40)), (day(-20)), (day(-1))",
        [("m40", -40), ("m20", -20), ("m1", -1)].map(day).concat()
    ))
    .await;
}

async fn with_tenants(schemas: &[&str], config: &str) -> Deployment {
    let site = migrated(&[]).await;
    for schema in schemas {
        add_tenant(&site, schema).await;
    }
    site.configure(config);
    site
}

async fn rows<const N: usize>(site: &Deployment, schemas: [&str; N]) -> [i64; N] {
    let mut counts = [0; N];
    for (count, schema) in counts.iter_mut().zip(schemas) {
        *count = site.value(&format!("SELECT count(*) FROM {schema}.events")).await;
    }
    counts
}

#[tokio::test]
async fn a_pattern_covers_the_tables_that_match_and_a_section_of_its_own_comes_first() {
    let schemas = ["tenant_1", "\"tenant_'; --\n\u{1b}\"", "tenant_2", "tenantx3", "\"Tenant_4\""];
    let site = with_tenants(
        &schemas,
        &format!("{TENANTS}[families.special]\ntable = 'TENANT_2.events'\nretention = '9 days'"),
    )
    .await;
    site.pgretire("run --once").await.exits(0).omits("\u{1b}");
    assert_eq!(rows(&site, schemas).await, [2, 2, 1, 3, 3]);
    assert_eq!(site.days("tenant_1.events").await[1..], RECENT);
    site.run("SELECT pgretire.admit('tenant_1.events', now())").await;
    site.pgretire("hold tenant_1.events --note n").await.exits(0);
    site.pgretire("status tenants").await.exits(0).says(&["tenant_1.events_m20"]).omits("special").omits("\u{1b}");
    site.pgretire("check").await.exits(0);
}

#[tokio::test]
async fn a_table_that_two_rules_match_is_refused_and_the_others_go_on() {
    let site =
        with_tenants(&["tenant_1", "tenant_2"], &format!("{TENANTS}[families.twos]\ntables = '*2.ev?nts'")).await;
    let words = ["pgretire.toml:8: families.twos.tables", "tenant_2.events", "the rule tenants covers it too"];
    site.pgretire("run --once").await.exits(1).says(&words);
    assert_eq!(rows(&site, ["tenant_1", "tenant_2"]).await, [2, 3]);
    site.pgretire("plan").await.exits(1).says(&words);
    site.pgretire("check").await.exits(3).says(&words);
}

#[tokio::test]
async fn the_children_of_a_list_parent_are_families() {
    let site = with_tenants(&["a", "b"], &format!("{SETTINGS}[families.metrics]\npartitions_of = 'metrics'")).await;
    site.run(
        "ALTER TABLE a.events ADD kind int NOT NULL DEFAULT 1; ALTER TABLE b.events ADD kind int NOT NULL DEFAULT 2;
         CREATE TABLE metrics (LIKE a.events) PARTITION BY LIST (kind); CREATE TABLE others PARTITION OF metrics DEFAULT;
         ALTER TABLE metrics ATTACH PARTITION a.events FOR VALUES IN (1);
         ALTER TABLE metrics ATTACH PARTITION b.events FOR VALUES IN (2)",
    )
    .await;
    site.pgretire("run --once").await.exits(0);
    assert_eq!(rows(&site, ["a", "b"]).await, [2, 2]);
}

#[tokio::test]
async fn a_query_gives_each_tenant_a_retention_and_a_wrong_row_stops_only_that_tenant() {
    let schemas = ["short", "usual", "endless", "unitless", "twice"];
    let config =
        format!("{SETTINGS}[families.tenants]\ntables_from = 'SELECT events, keep AS retention FROM tenants;'");
    let site = with_tenants(&schemas, &config).await;
    site.run(
        "CREATE TABLE tenants (events text, keep text);
         INSERT INTO tenants VALUES ('short.events', interval '9 days 6 hours'), ('usual.events', NULL),
             ('endless.events', 'forever'), ('unitless.events', '9'), ('twice.events', '1 year'), ('twice.events', '1 day'),
             ('x; DROP TABLE tenants', '1 day'), ('a.b.c.d', '1 day'), (NULL, NULL)",
    )
    .await;
    let ran = site.pgretire("run --once").await;
    ran.exits(1).says(&[":6: families.tenants.tables_from", "unitless.events", "no unit"]);
    ran.says(&["twice.events", "several retentions"])
        .says(&["x; DROP TABLE tenants"])
        .says(&["a.b.c.d"])
        .says(&["is NULL"]);
    assert_eq!(rows(&site, schemas).await, [1, 2, 3, 3, 3]);

    site.run("DELETE FROM tenants WHERE events IS DISTINCT FROM 'endless.events'; UPDATE tenants SET keep = '9 days'")
        .await;
    site.pgretire("run --once").await.exits(0).says(&["promised"]);
    site.pgretire("shorten tenants --yes").await.exits(0);
    site.pgretire("run --once").await.exits(0);
    assert_eq!(rows(&site, ["endless"]).await, [1]);
}

#[tokio::test]
async fn one_approval_covers_every_family_of_a_rule() {
    let site = with_tenants(&["tenant_1", "tenant_2"], TENANTS).await;
    site.run("DELETE FROM tenant_1.events WHERE at > day(-30); DELETE FROM tenant_2.events WHERE at > day(-30)").await;
    site.pgretire("run --once").await.exits(3);
    assert_eq!(site.pgretire("approve tenants --json").await.exits(0).json()["families"].as_object().unwrap().len(), 2);
    site.pgretire("run --once").await.exits(0);
    assert_eq!(rows(&site, ["tenant_1", "tenant_2"]).await, [0, 0]);
}

#[tokio::test]
async fn tables_of_one_name_wait_in_the_grace_schema_and_come_back_from_it() {
    let graceful = TENANTS.replace("retire = true", "retire = true\ngrace = '1 day'\ngrace_schema = 'Trash'");
    let own = "[families.t]\ntable = 't'\ngrace = false\ngrace_schema = false";
    let site = with_tenants(&["tenant_1", "tenant_2"], &format!("{graceful}{own}")).await;
    site.add_days("t", [-40]).await;
    site.pgretire("plan").await.exits(1).says(&[":6: families.tenants.grace_schema", "no schema \"Trash\""]);
    site.run("CREATE SCHEMA \"Trash\"; CREATE TABLE tenant_2.rest PARTITION OF tenant_2.events DEFAULT").await;
    site.pgretire("run --once").await.exits(0);
    let waiting = "SELECT count(*) FROM pg_tables WHERE schemaname = 'Trash'";
    assert_eq!((site.value::<i64>(waiting).await, site.exists("t_m40").await), (2, false));
    site.assert_settled().await;

    let range = format!("--from {} --before {}", site.date(-40).await, site.date(-39).await);
    for tenant in ["tenant_1", "tenant_2"] {
        site.pgretire(&format!("restore {tenant}.events {range}")).await.exits(0);
        assert!(site.exists(&format!("{tenant}.events_m40")).await);
    }
    assert_eq!((site.value::<i64>(waiting).await, rows(&site, ["tenant_1", "tenant_2"]).await), (0, [3, 3]));

    site.pgretire("release 1").await.exits(0);
    site.pgretire("run --once").await.exits(0);
    assert_eq!(site.value::<i64>(waiting).await, 1);
    site.configure(TENANTS);
    site.pgretire("shorten tenants --yes").await.exits(0);
    site.pgretire("run --once").await.exits(0);
    assert_eq!((site.value::<i64>(waiting).await, rows(&site, ["tenant_1", "tenant_2"]).await), (0, [2, 3]));
}

#[tokio::test]
async fn a_wrong_rule_or_default_is_refused_at_its_line() {
    let site = with_tenants(&["tenant_1"], "").await;
    let query = |query: &str| format!("{SETTINGS}[families.q]\ntables_from = \"{query}\"");
    let cases: &[(String, &[&str])] = &[
        (TENANTS.replace("30 days", "30"), &[":3: defaults.retention", "no unit"]),
        (TENANTS.replace("retire =", "table ="), &[":4: defaults.table", "no such key"]),
        (
            TENANTS.replace("retire = true", "time_zone = 'Mars/Olympus'"),
            &[":4: families.tenants.time_zone", "tenant_1.events"],
        ),
        (
            TENANTS.replace("retire = true", "grace_schema = 'x'"),
            &[":4: families.tenants.grace_schema", "without `grace`"],
        ),
        (TENANTS.replace("tenant_*.events", "tenant_*"), &[":6: families.tenants.tables", "a schema and a table"]),
        (TENANTS.replace("tenant_*", "tenant_%"), &[":6: families.tenants.tables", "not a pattern"]),
        (format!("{TENANTS}table = 't'"), &[":6: families.tenants.tables", "keep one"]),
        (format!("{TENANTS}interval = '90 seconds'"), &[":7: families.tenants.interval", "whole number of minutes"]),
        (format!("{TENANTS}interval = '1 month 1 day'"), &[":7: families.tenants.interval", "mixes"]),
        (
            format!("{TENANTS}partition_name = '{{table}}_{{YYYYMM}}'"),
            &[":7: families.tenants.partition_name", "one name"],
        ),
        (format!("{TENANTS}partition_name = '{{tabel}}'"), &[":7: families.tenants.partition_name", "no field"]),
        (format!("{TENANTS}key = {{ to_time = '$1' }}"), &[":7: families.tenants.key.from_time", "missing"]),
        (format!("{SETTINGS}[families.p]\npartitions_of = 'absent'"), &[":6: families.p.partitions_of", "no table"]),
        (query("SELECT 'tenant_1.events', '1 day' AS retension"), &[":6: families.q.tables_from", "retension"]),
        (query("SELECT 't'; DROP TABLE t"), &[":6: families.q.tables_from", "one SELECT"]),
        (query("DELETE FROM t RETURNING 't'"), &[":6: families.q.tables_from", "one SELECT"]),
        (
            query("SELECT 'tenant_1.events'").replace("retention = '30 days'", ""),
            &[":6: families.q.tables_from", "no retention"],
        ),
    ];
    for (config, words) in cases {
        site.configure(config);
        site.pgretire("run --once").await.exits(2).says(words);
    }
    assert_eq!((rows(&site, ["tenant_1"]).await, site.days("t").await), ([3], RECENT.to_vec()));
}

#[tokio::test]
async fn while_one_rule_cannot_be_followed_the_others_create_and_drop_nothing() {
    let site = with_tenants(&["tenant_1"], &format!("{TENANTS}[families.special]\ntables_from = 'TABLE absent'")).await;
    site.pgretire("run --once")
        .await
        .exits(1)
        .says(&["no rule retires anything"])
        .says(&["Created 5 partitions and dropped 0"]);
}
