//! Databases whose sessions start with unusual settings.

use pgretire_tests::{DAILY, Deployment};

use crate::and_recent;

#[tokio::test]
async fn the_settings_of_the_database_do_not_change_the_result() {
    for setting in [
        "TimeZone = 'Pacific/Kiritimati'",
        "TimeZone = 'Asia/Kolkata'; DateStyle = 'SQL, DMY'",
        "DateStyle = 'German'; IntervalStyle = 'sql_standard'",
        "DateStyle = 'Postgres, YMD'",
        "search_path = ''",
        "search_path = decoy, public",
        "default_transaction_isolation = 'serializable'",
        "default_transaction_isolation = 'repeatable read'",
        "quote_all_identifiers = on",
        "standard_conforming_strings = off",
        "statement_timeout = '30s'; idle_in_transaction_session_timeout = '30s'",
    ] {
        let site = Deployment::new().await;
        site.daily_table("t", [-31, -30, -1, 0]).await;
        site.run(
            "CREATE INDEX ON t_0 (state); CREATE SCHEMA decoy; CREATE TABLE decoy.t (); CREATE TABLE decoy.t_m31 ()",
        )
        .await;
        site.configure(format!("{DAILY}unfinished = \"state <> 'done'\""));
        for each in setting.split("; ") {
            site.run(&format!("ALTER DATABASE {} SET {each}", site.name())).await;
        }
        site.maintain().await.exits(0);
        site.assert_settled().await;
        site.pgretire("check").await.exits(0);

        site.run(&format!("ALTER DATABASE {} RESET ALL", site.name())).await;
        site.assert_settled().await;
        assert_eq!(site.days("t").await, and_recent(&[-30]), "{setting}");
        assert!(site.exists("decoy.t_m31").await, "{setting}");
    }
}
