//! Taking over a table that the real pg_partman made.

use pgretire_tests::traffic::Load;
use pgretire_tests::{Deployment, Options, Sql, TestDb, binaries_with_extension};

const CONFIG: &str =
    "[families.events]\ntable = 'public.events'\ninterval = 'week'\nretention = '90 days'\nretire = true\n";
const ROWS: &str = "SELECT array_agg(id ORDER BY id) FROM events";

/// A year of weekly data with a row a day, one week made ahead, a DEFAULT partition and a template table.
async fn made_by_pg_partman() -> Deployment {
    let options = Options::default().binaries(binaries_with_extension("pg_partman")).setting("timezone", "UTC");
    let site = Deployment::on(TestDb::dedicated(options).await).await;
    let (admin, owner) = (site.superuser().await, site.name());
    admin
        .run(&format!(
            "CREATE SCHEMA partman; CREATE EXTENSION pg_partman SCHEMA partman;
             GRANT ALL ON SCHEMA partman TO {owner}; GRANT ALL ON ALL TABLES IN SCHEMA partman TO {owner}"
        ))
        .await;
    let version_4: bool =
        site.value("SELECT extversion LIKE '4.%' FROM pg_extension WHERE extname = 'pg_partman'").await;
    let kind = if version_4 { "p_type => 'native', p_interval => 'weekly'" } else { "p_interval => '1 week'" };
    site.run(&format!(
        "CREATE TABLE events (id int NOT NULL, at timestamptz NOT NULL) PARTITION BY RANGE (at);
         CREATE TABLE events_template (LIKE events, PRIMARY KEY (id));
         SELECT partman.create_parent('public.events', 'at', {kind}, p_premake => 1, p_template_table => 'public.events_template',
                                      p_start_partition => date_trunc('week', day(-365))::text);
         INSERT INTO events SELECT n, day(n) FROM generate_series(-365, 0) n"
    ))
    .await;
    site.configure(CONFIG);
    site
}

#[tokio::test]
async fn a_year_of_weeks_from_pg_partman_loses_exactly_the_due_ones_and_gains_those_ahead() {
    let site = made_by_pg_partman().await;
    assert!(site.exists("events_default").await);
    let unexpired: Vec<i32> =
        site.value(&format!("{ROWS} WHERE date_trunc('week', at) + interval '97 days' > now()")).await;
    assert!((90..=98).contains(&unexpired.len()));
    let monday: i32 = site.value("SELECT 1 - extract(isodow FROM now())::int").await;
    let weeks: Vec<_> = (unexpired[0]..=monday + 28).step_by(7).map(|from| (from, from + 7)).collect();

    site.maintain().await.exits(3).says(&["created"]).says(&["brake"]).says(&["pg_partman also manages"]);
    site.run("DELETE FROM partman.part_config").await;
    site.pgretire("approve events").await.exits(0);
    let statements =
        ["INSERT INTO events VALUES (1000, now()); DELETE FROM events WHERE id = 1000", "SELECT count(*) FROM events"];
    let load = Load::of(&site, &statements.map(String::from)).await;
    site.pgretire("run --once").await.exits(0);
    load.stop().await;
    assert_eq!(site.value::<Vec<i32>>(ROWS).await, unexpired);
    assert_eq!(site.ranges("events").await, weeks);
    assert_eq!(
        site.value::<i64>("SELECT count(*) FROM pg_tables WHERE tablename LIKE 'events\\_p%'").await,
        weeks.len() as i64
    );
    assert!(site.exists("events_default").await);
    site.assert_settled().await;

    let duplicate = format!("INSERT INTO events VALUES (1, day({monday} + 28)), (1, day({monday} + 29))");
    assert!(site.connect().await.error(&duplicate).await.contains("duplicate key"), "the template's key carries over");
}

#[tokio::test]
async fn a_plan_warns_for_as_long_as_pg_partman_manages_the_table() {
    let site = made_by_pg_partman().await;
    site.pgretire("plan").await.exits(0).says(&["warning", "pg_partman"]);
    site.run("UPDATE partman.part_config SET retention = '90 days'").await;
    site.pgretire("plan").await.exits(0).says(&["keeps the expired tables", "grace = \"forever\""]);
    site.run("UPDATE partman.part_config SET retention_keep_table = false").await;
    site.pgretire("plan").await.exits(0).says(&["warning", "pg_partman"]).omits("forever");
    site.run("DELETE FROM partman.part_config WHERE parent_table = 'public.events'").await;
    site.pgretire("plan").await.exits(0).omits("pg_partman");
}
