//! Old minor versions, and roles with no more than the documented rights.

use pgretire_tests::{Ran, Sql};

use crate::{fake, old_rows, table_with};

#[tokio::test]
async fn a_server_with_known_faults_gets_no_concurrent_detach_and_is_named() {
    for (version, faulty) in
        [(140_013, true), (150_008, true), (150_009, false), (160_004, true), (170_000, true), (180_000, false)]
    {
        let site = table_with([-40]).await;
        let setting = format!(
            "CREATE FUNCTION fake.current_setting(text) RETURNS text LANGUAGE sql
             RETURN CASE $1 WHEN 'server_version_num' THEN '{version}' ELSE pg_catalog.current_setting($1) END;
             CREATE TABLE ddl (query text)"
        );
        fake(&site, &setting).await;
        let log = "CREATE FUNCTION log() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO ddl VALUES (current_query()); END';
                   CREATE EVENT TRIGGER log ON ddl_command_start WHEN TAG IN ('ALTER TABLE') EXECUTE FUNCTION log()";
        site.superuser().await.run(log).await;
        assert_eq!(site.pgretire("plan").await.exits(0).stdout.contains("known faults"), faulty, "{version}");
        site.maintain().await.exits(0);
        assert_eq!(old_rows(&site).await, [0; 0]);
        assert_eq!(
            site.value::<bool>("SELECT bool_or(query ~ 'CONCURRENTLY') IS NOT TRUE FROM ddl").await,
            faulty,
            "{version}"
        );
    }
}

#[tokio::test]
async fn the_documented_grants_suffice_and_a_missing_one_is_named() {
    let site = table_with([-40]).await;
    let (owner, db, role) = (format!("{}_owner", site.name()), site.name(), format!("{}_engine", site.name()));
    site.run("DROP TABLE t_4; CREATE TABLE rest PARTITION OF t DEFAULT; INSERT INTO t VALUES (100, day(4))").await;
    let admin = site.superuser().await;
    admin
        .run(&format!(
            "CREATE ROLE {owner}; CREATE ROLE {role} LOGIN IN ROLE {owner};
             REVOKE TEMPORARY ON DATABASE {db} FROM PUBLIC; REVOKE CREATE ON SCHEMA public FROM PUBLIC;
             GRANT CREATE ON SCHEMA public TO {role}; CREATE SCHEMA pgretire AUTHORIZATION {role};
             DO $$ DECLARE name regclass; BEGIN FOR name IN SELECT relid FROM pg_partition_tree('t') LOOP
                 EXECUTE format('ALTER TABLE %s OWNER TO {owner}', name);
             END LOOP; END $$"
        ))
        .await;
    let as_role = async |arguments: &[&str]| {
        let mut command = site.command(arguments);
        command.env("DATABASE_URL", site.server().url(&role, db));
        Ran::of(command).await
    };
    let grant = format!("GRANT CREATE ON SCHEMA public TO {owner}");
    as_role(&["plan"]).await.exits(1).says(&[&grant]);
    admin.run(&grant).await;
    as_role(&["migrate"]).await.exits(0);
    as_role(&["run", "--once"]).await.exits(0).says(&["Created 1 partition and dropped 1"]);
    assert_eq!(admin.value::<i64>("SELECT count(*) FROM rest").await, 0);
}

#[tokio::test]
async fn a_role_with_only_two_connections_still_creates_and_retires() {
    let site = table_with([-40]).await;
    site.pgretire("migrate").await.exits(0);
    let (role, admin) = (format!("{}_few", site.name()), site.superuser().await);
    admin.run(&format!("CREATE ROLE {role} LOGIN CONNECTION LIMIT 2 IN ROLE {}", site.name())).await;
    let mut command = site.command(&["run", "--once", "--log-level", "warn"]);
    command.env("DATABASE_URL", site.server().url(&role, site.name()));
    Ran::of(command).await.exits(0).says(&["dropped 1"]).says(&["no third connection"]);
}
