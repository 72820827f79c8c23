//! One trouble stops nothing else.

use pgretire_tests::{DAILY, Options, RECENT, Sql, TestDb, daily};

use crate::{old_rows, table_on, table_with};

#[tokio::test]
async fn a_family_or_sweep_that_the_database_refutes_is_left_alone_and_the_others_run() {
    let wrong = [
        (daily("gone"), "no table gone"),
        (daily("other") + "unfinished = 'colour = 1'", "does not prepare"),
        (daily("other") + "unfinished = 'false) AND (true'", "does not prepare"),
        (daily("other") + &daily("other").replace("families.other", "families.twin"), "has this table too"),
        ("[sweeps.gone]\ntable = 'public.gone'\nwhere = 'true'\nenabled = true".to_owned(), "no table public.gone"),
    ];
    for (section, cause) in wrong {
        let site = table_with([-40]).await;
        site.daily_table("other", [-40, 0]).await;
        site.configure(format!("{DAILY}{section}"));
        site.pgretire("plan").await.says(&["pgretire.toml:", cause]).says(&["t_m40", "next run"]);
        site.maintain().await.exits(1).says(&["pgretire.toml:", cause]);
        assert_eq!((site.days("t").await, site.days("other").await), (RECENT.to_vec(), vec![-40, 0]), "{section}");
        assert_eq!(site.column::<String>("SELECT name FROM pgretire.families").await, ["t"]);
        site.pgretire("status t").await.exits(0).says(&["t_m40", "dropped"]);
        site.pgretire("check").await.exits(3).says(&[cause]);
        site.pgretire("shorten t").await.exits(0);
    }
}

#[tokio::test]
async fn only_the_prepared_transaction_in_the_way_is_waited_for_and_it_is_named() {
    let site =
        table_on(TestDb::dedicated(Options::default().setting("max_prepared_transactions", "5")).await, [-40]).await;
    site.run("DROP TABLE t_4; CREATE TABLE other ()").await;
    site.pgretire("migrate").await.exits(0);
    site.run("BEGIN; INSERT INTO other DEFAULT VALUES; PREPARE TRANSACTION 'unrelated'").await;
    site.run("BEGIN; LOCK ONLY t IN SHARE UPDATE EXCLUSIVE MODE; PREPARE TRANSACTION 'in the way'").await;
    let ran = site.pgretire("run --once --timeout 1s").await;
    ran.exits(3).says(&["waiting to create", "prepared transaction 'in the way'"]).omits("unrelated");

    let end_it = async {
        site.wait_until("SELECT count(*) > 0 FROM pg_stat_activity WHERE query ~ 'virtualtransaction = ANY' AND pid <> pg_backend_pid()").await;
        site.connect().await.run("COMMIT PREPARED 'in the way'").await;
    };
    tokio::join!(site.pgretire("run --once --timeout 20s"), end_it).0.exits(0);
    assert_eq!((site.days("t").await, old_rows(&site).await), (RECENT.to_vec(), vec![]));
}

#[tokio::test]
async fn settings_of_the_role_that_would_end_the_engines_work_are_overridden() {
    let site = table_with([-40]).await;
    site.configure(format!("{DAILY}guard = 'SELECT false FROM pg_sleep(0.4)'"));
    site.pgretire("migrate").await.exits(0);
    let (name, keeper) = (site.name(), site.connect().await);
    let limits = "SELECT name FROM pg_settings WHERE name IN ('transaction_timeout', 'statement_timeout', 'idle_session_timeout')";
    for limit in keeper.column::<String>(limits).await {
        keeper.run(&format!("ALTER ROLE {name} SET {limit} = '300ms'")).await;
    }
    site.pgretire("run --once").await.exits(0).says(&["dropped 1"]);
}

#[tokio::test]
async fn a_seal_on_a_young_bucket_without_a_fence_is_lifted() {
    let site = table_with([]).await;
    site.run("ALTER TABLE t_m1 ADD CONSTRAINT pgretire_bucket_retiring CHECK (false) NOT VALID").await;
    site.maintain().await.exits(0).says(&["t_m1", "restored"]);
    site.run("INSERT INTO t VALUES (1, day(-1))").await;
}

#[tokio::test]
async fn a_guard_that_is_broken_or_locked_stops_retiring_in_its_family_and_creating_ahead_in_none() {
    for trouble in ["ALTER TABLE jobs RENAME at TO since; COMMIT", "LOCK jobs"] {
        let site = table_with([-40]).await;
        site.daily_table("other", [0]).await;
        site.run("CREATE TABLE jobs (at timestamptz)").await;
        crate::register(&site, &format!("{DAILY}guard = 'SELECT count(at) > 0 FROM jobs'\n{}", daily("other"))).await;
        site.run("DROP TABLE t_4").await;
        site.add_days("other", [-40]).await;
        let _troubler = site.begin(trouble).await;
        site.pgretire("run --once").await.exits(1).says(&["t: failed"]).says(&["other_m40 dropped"]);
        assert_eq!(site.days("t").await, [&[-40], &RECENT[..]].concat());
    }
}
