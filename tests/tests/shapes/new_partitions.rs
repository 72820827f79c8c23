//! New partitions match their parent and their siblings.

use pgretire_tests::{DAILY, Deployment, Sql, daily};

use crate::RECENT;

const NEWEST: &str = "(SELECT relation FROM pgretire.buckets WHERE lower_bound = day(4))";

/// The table `t` with today's partition, and a role that reads it.
async fn with_reader() -> (Deployment, String) {
    let site = Deployment::new().await;
    site.daily_table("t", [0]).await;
    let reader = format!("{}_reader", site.name());
    site.superuser().await.run(&format!("CREATE ROLE {reader} LOGIN")).await;
    (site, reader)
}

/// `query` reads the table `$t`, and must say the same of the newest partition as of `model`.
async fn assert_same(site: &Deployment, model: &str, query: &str) {
    let expected: Vec<String> = site.column(&query.replace("$t", &format!("'{model}'::regclass"))).await;
    assert!(!expected.is_empty(), "{query}");
    assert_eq!(site.column::<String>(&query.replace("$t", NEWEST)).await, expected, "{query}");
}

#[tokio::test]
async fn a_new_partition_belongs_to_the_owner_of_the_parent() {
    let (site, owner) = with_reader().await;
    let us = site.name();
    let handover = format!(
        "GRANT {owner} TO {us}; GRANT CREATE ON SCHEMA public TO {owner};
         ALTER TABLE t OWNER TO {owner}; ALTER TABLE t_0 OWNER TO {owner}"
    );
    site.superuser().await.run(&handover).await;
    site.maintain().await.exits(0);
    assert_same(&site, "t", "SELECT relowner::regrole::text FROM pg_class WHERE oid = $t").await;
}

#[tokio::test]
async fn a_table_of_another_role_fails_its_own_family_and_names_the_cause() {
    let (site, owner) = with_reader().await;
    site.daily_table("other", [-40, -1]).await;
    site.superuser().await.run(&format!("ALTER TABLE t OWNER TO {owner}")).await;
    site.configure(format!("{DAILY}{}", daily("other")));
    site.maintain().await.exits(1).says(&["t: ", "does not own public.t"]);
    assert_eq!(site.days("other").await, RECENT);
}

#[tokio::test]
async fn a_new_partition_has_the_replica_identity_of_the_parent_or_its_siblings() {
    let identity = "SELECT concat(relreplident, (SELECT indkey FROM pg_index WHERE indrelid = $t AND indisreplident))
                    FROM pg_class WHERE oid = $t";
    for (model, setup) in [
        ("t", "ALTER TABLE t REPLICA IDENTITY FULL"),
        ("t_0", "ALTER TABLE t_0 REPLICA IDENTITY FULL"),
        ("t", "CREATE UNIQUE INDEX i ON t (at); ALTER TABLE t REPLICA IDENTITY USING INDEX i"),
        (
            "t_0",
            "CREATE INDEX ON t (at); CREATE UNIQUE INDEX i ON t_0 (at); ALTER TABLE t_0 REPLICA IDENTITY USING INDEX i",
        ),
    ] {
        let (site, _) = with_reader().await;
        site.run(setup).await;
        site.maintain().await.exits(0);
        assert_same(&site, model, identity).await;
    }
}

#[tokio::test]
async fn a_new_partition_and_its_indexes_are_in_the_tablespace_of_the_parent() {
    let (site, _) = with_reader().await;
    let (space, server) = (site.name(), site.server());
    let location = server.dir().join(space);
    assert!(server.command("mkdir").arg(&location).status().unwrap().success());
    site.superuser()
        .await
        .run(&format!("CREATE TABLESPACE {space} OWNER {space} LOCATION '{}'", location.display()))
        .await;
    site.run(&format!("ALTER TABLE t SET TABLESPACE {space}; CREATE INDEX ON t (id) TABLESPACE {space}")).await;
    site.maintain().await.exits(0);
    let spaces = "SELECT reltablespace::text FROM pg_class
                  WHERE oid = $t OR oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = $t)";
    assert_same(&site, "t", spaces).await;
}

#[tokio::test]
async fn a_new_partition_shows_no_row_that_the_policies_of_the_parent_hide() {
    let (site, reader) = with_reader().await;
    site.run(&format!(
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY open ON t USING (state <> 'secret');
         GRANT SELECT ON t, t_0 TO {reader}; ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {reader}"
    ))
    .await;
    site.maintain().await.exits(0);
    site.run("INSERT INTO t VALUES (1, day(4), 'secret'), (2, day(4), 'open')").await;
    let (newest, reader): (String, _) =
        (site.value(&format!("SELECT {NEWEST}::text")).await, site.connect_as(&reader).await);
    assert_eq!(reader.column::<String>("SELECT state FROM t WHERE at = day(4)").await, ["open"]);
    assert_eq!(reader.value::<i64>(&format!("SELECT count(*) FROM {newest} WHERE state = 'secret'")).await, 0);
}

#[tokio::test]
async fn a_new_partition_has_what_its_siblings_have_and_the_parent_lacks() {
    let (site, reader) = with_reader().await;
    site.run(&format!(
        "CREATE INDEX ON t (at); ALTER TABLE t ALTER state SET DEFAULT 'new', ADD CHECK (id < 1000);
         ALTER TABLE t_0 ADD PRIMARY KEY (id), SET (fillfactor = 70, autovacuum_enabled = off, toast.autovacuum_enabled = off);
         CREATE INDEX \"on t_0\" ON t_0 (lower(state) DESC) INCLUDE (id) WITH (fillfactor = 50) WHERE state <> ' public.t_0';
         CREATE UNIQUE INDEX ON t_0 (state, id); CREATE INDEX ON t_0 USING brin (at);
         GRANT SELECT, UPDATE (state) ON t_0 TO {reader}; GRANT INSERT ON t_0 TO {reader} WITH GRANT OPTION"
    ))
    .await;
    site.maintain().await.exits(0);
    for query in [
        "SELECT indisunique || substring(pg_get_indexdef(indexrelid) FROM ' USING .*') FROM pg_index WHERE indrelid = $t ORDER BY 1",
        "SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = $t ORDER BY 1",
        "SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = $t",
        "SELECT unnest(reloptions) FROM pg_class WHERE $t IN (oid, (SELECT oid FROM pg_class c WHERE c.reltoastrelid = pg_class.oid))
         ORDER BY 1",
        "SELECT unnest(relacl)::text FROM pg_class WHERE oid = $t ORDER BY 1",
        "SELECT attname || attacl::text FROM pg_attribute WHERE attrelid = $t AND attacl IS NOT NULL",
    ] {
        assert_same(&site, "t_0", query).await;
    }
}

#[tokio::test]
async fn identity_columns_triggers_and_keys_of_the_parent_work_in_a_new_partition() {
    let site = Deployment::new().await;
    site.run(
        "CREATE TABLE states (state text PRIMARY KEY); INSERT INTO states VALUES ('NEW');
         CREATE TABLE t (id bigint GENERATED ALWAYS AS IDENTITY, at timestamptz, state text REFERENCES states, PRIMARY KEY (id, at))
             PARTITION BY RANGE (at);
         CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.state = upper(NEW.state); RETURN NEW; END $$;
         CREATE TRIGGER shouts BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION shout()",
    )
    .await;
    site.maintain().await.exits(0);
    site.run("INSERT INTO t (at, state) VALUES (day(0), 'new'), (day(4), 'new')").await;
    assert_eq!(site.column::<String>("SELECT id || state FROM t ORDER BY at").await, ["1NEW", "2NEW"]);
    site.connect().await.error("INSERT INTO t (at, state) VALUES (day(4), 'unknown')").await;
}

/// A due day and today, each partitioned `by` something, with a child for each of `children`.
async fn sub_partitioned(by: &str, children: [&str; 2]) -> Deployment {
    let site = Deployment::new().await;
    site.daily_table("t", []).await;
    for (name, day) in [("old", -40), ("today", 0)] {
        site.run(&format!(
            "CREATE TABLE {name} PARTITION OF t FOR VALUES FROM (day({day})) TO (day({day} + 1)) PARTITION BY {by};
             CREATE TABLE {name}_a PARTITION OF {name} {}; CREATE TABLE {name}_b PARTITION OF {name} {}",
            children[0], children[1]
        ))
        .await;
    }
    site
}

#[tokio::test]
async fn a_sub_partitioned_day_goes_as_a_whole_and_new_days_get_its_layout() {
    for (by, children) in [
        ("HASH (id)", ["FOR VALUES WITH (MODULUS 2, REMAINDER 0)", "FOR VALUES WITH (MODULUS 2, REMAINDER 1)"]),
        ("LIST (id)", ["FOR VALUES IN (1, 2)", "DEFAULT"]),
    ] {
        let site = sub_partitioned(by, children).await;
        site.run("CREATE INDEX ON t (at); CREATE INDEX ON today (state); CREATE INDEX ON today_a (id)").await;
        site.maintain().await.exits(0);
        assert!(!site.exists("old").await && !site.exists("old_a").await && !site.exists("old_b").await);
        let layout =
            "SELECT concat(level, pg_get_partkeydef(relid), CASE WHEN isleaf THEN pg_get_expr(relpartbound, 0) END,
                                    (SELECT count(*) FROM pg_index WHERE indrelid = relid AND indisvalid))
                      FROM pg_partition_tree($t) JOIN pg_class ON oid = relid ORDER BY 1";
        assert_same(&site, "today", layout).await;
        site.run("INSERT INTO t SELECT n, day(4) FROM generate_series(1, 20) n").await;
    }
}

#[tokio::test]
async fn days_sub_partitioned_by_range_still_go_while_creating_ahead_is_refused_by_name() {
    let site = sub_partitioned("RANGE (id)", ["FOR VALUES FROM (0) TO (10)", "DEFAULT"]).await;
    site.maintain().await.exits(1).says(&["sub-partitioned by range"]);
    assert_eq!(site.days("t").await, [0]);
}

#[tokio::test]
async fn a_new_partition_is_in_the_schema_of_its_siblings_and_takes_none_of_their_checks() {
    let (site, _) = with_reader().await;
    site.run("CREATE SCHEMA parts; ALTER TABLE t_0 ADD CHECK (at < day(1)); ALTER TABLE t_0 SET SCHEMA parts").await;
    site.maintain().await.exits(0);
    assert_same(&site, "parts.t_0", "SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = $t").await;
    site.run("INSERT INTO t VALUES (1, day(4))").await;
}

#[tokio::test]
async fn a_check_that_is_not_valid_yet_does_not_stop_creating_ahead() {
    let (site, _) = with_reader().await;
    site.run("ALTER TABLE t ADD CONSTRAINT positive CHECK (id > 0) NOT VALID").await;
    site.maintain().await.exits(0);
    assert!(site.connect().await.error("INSERT INTO t VALUES (0, day(4))").await.contains("positive"));
}
