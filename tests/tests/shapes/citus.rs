//! The path for Citus, which refuses a concurrent detach. A stand-in for its catalog marks the table
//! as distributed, and an event trigger refuses as Citus does. Citus itself is not run.

use pgretire_tests::{DAILY, Deployment, Sql, daily};

use crate::{RECENT, and_recent};

async fn distributed() -> Deployment {
    let site = Deployment::new().await;
    site.daily_table("t", [-40, -39, -1]).await;
    site.daily_table("local", [-40, -1]).await;
    let stand_in = "
        SET allow_system_table_mods = on;
        CREATE TABLE pg_catalog.pg_dist_partition (logicalrelid regclass);
        GRANT SELECT ON pg_dist_partition TO PUBLIC;
        INSERT INTO pg_dist_partition SELECT relid FROM pg_partition_tree('t');
        CREATE FUNCTION pg_catalog.citus_total_relation_size(logicalrelid regclass, fail_on_error boolean DEFAULT true)
            RETURNS bigint LANGUAGE sql RETURN 123456789;
        CREATE FUNCTION refuse() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
            IF current_query() ~ '\"t\" DETACH PARTITION .* CONCURRENTLY' THEN RAISE 'not on a distributed table'; END IF;
        END $$;
        CREATE EVENT TRIGGER citus ON ddl_command_start EXECUTE FUNCTION refuse()";
    site.superuser().await.run(stand_in).await;
    site
}

#[tokio::test]
async fn a_distributed_table_retires_without_a_concurrent_detach() {
    let site = distributed().await;
    let refusal = site.connect().await.error("ALTER TABLE \"t\" DETACH PARTITION t_m40 CONCURRENTLY").await;
    assert!(refusal.contains("not on a distributed table"));
    site.run("UPDATE t_m39 SET state = 'running'").await;
    site.configure(format!("{DAILY}unfinished = \"state <> 'done'\""));
    site.maintain().await.exits(0);
    assert_eq!(site.days("t").await, and_recent(&[-39]));
    let status = site.pgretire("status --json").await.exits(0).json();
    assert_eq!(status["families"][0]["buckets"][1]["bytes"], 123_456_789);
}

#[tokio::test]
async fn a_grace_on_a_distributed_table_is_a_plain_detach() {
    let site = distributed().await;
    site.configure(format!("{}grace = \"7 days\"\n{DAILY}grace = \"7 days\"", daily("local")));
    site.maintain().await.exits(0);
    for table in ["t", "local"] {
        assert_eq!((site.days(table).await, site.exists(&format!("{table}_m40")).await), (RECENT.to_vec(), true));
    }
}
