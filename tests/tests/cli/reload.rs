//! A daemon whose config file or tables change.

use std::fs::{self, File};

use nix::sys::signal::Signal;
use pgretire_tests::{DAILY, Ran};

use crate::daemon::{Daemon, LISTEN, PROMPT};
use crate::rules::{TENANTS, add_tenant};
use crate::{RECENT, daily, migrated};

#[tokio::test]
async fn a_changed_file_takes_effect_and_a_wrong_one_leaves_the_old_in_force() {
    let site = migrated(&[-40]).await;
    site.daily_table("other", [-40, 0]).await;
    site.configure(format!("{DAILY}{PROMPT}"));
    let daemon = Daemon::start(&site, &LISTEN);
    daemon.logs("t_m40 dropped").await;

    let wrong = [("retension = 1".to_owned(), "did you mean"), (daily("absent"), "there is no table absent")];
    for (day, (lines, cause)) in (41..).zip(wrong) {
        site.configure(format!("{}{lines}{PROMPT}", daily("other")));
        daemon.logs(cause).await;
        daemon.serves("/metrics", "pgretire_config_refused 1").await;
        site.add_days("t", [-day]).await;
        daemon.logs(&format!("t_m{day} dropped")).await;
    }
    fs::remove_file(site.folder().join("pgretire.toml")).unwrap();
    daemon.logs("no such file").await;
    assert!(site.exists("other_m40").await);

    site.configure(format!("{}{PROMPT}", daily("other")));
    daemon.logs("other_m40 dropped").await;
    daemon.serves("/metrics", "pgretire_config_refused 0").await;
    daemon.serves("/metrics", "pgretire_coverage_seconds{family=\"t\"} NaN").await;
    daemon.serves("/health", "200 OK").await;
    daemon.stop(Signal::SIGTERM).await.exits(0).says(&["ERROR", "the old one stays in force"]);
}

#[tokio::test]
async fn sighup_rereads_the_file_and_does_not_end_the_daemon() {
    let site = migrated(&[-40]).await;
    let daemon = Daemon::start(&site, &[]);
    daemon.logs("t_m40 dropped").await;
    daemon.signal(Signal::SIGHUP);
    daemon.logs("has not changed").await;
    site.daily_table("other", [-40, 0]).await;
    site.configure(daily("other"));
    daemon.signal(Signal::SIGHUP);
    daemon.logs("other_m40 dropped").await;
    daemon.stop(Signal::SIGTERM).await.exits(0);
}

#[tokio::test]
async fn a_new_tenant_is_found_and_one_that_goes_or_is_wrong_stops_nothing() {
    let site = migrated(&[]).await;
    site.configure(format!("{TENANTS}{PROMPT}"));
    let daemon = Daemon::start(&site, &[]);
    daemon.logs("finds no table").await;
    add_tenant(&site, "tenant_1").await;
    daemon.logs("tenant_1.events_m40 dropped").await;

    site.run("DROP SCHEMA tenant_1 CASCADE; CREATE SCHEMA tenant_2; CREATE TABLE tenant_2.events ()").await;
    daemon.logs("the table of the family tenant_1.events is gone").await;
    daemon.logs("tenant_2.events is not partitioned").await;
    add_tenant(&site, "tenant_3").await;
    daemon.logs("tenant_3.events_m40 dropped").await;
}

#[tokio::test]
async fn the_config_can_come_from_standard_input() {
    let site = migrated(&[-40]).await;
    let (path, piped) = (site.folder().join("pgretire.toml"), site.folder().join("piped"));
    fs::remove_file(path).unwrap();
    let run = async |config: &str| {
        fs::write(&piped, config).unwrap();
        let mut command = site.command(&["run", "--once", "--config", "-"]);
        command.stdin(File::open(&piped).unwrap());
        Ran::of(command).await
    };
    run("[families.t]\ntabel = 1").await.exits(2).says(&["standard input:2", "did you mean `table`?"]);
    run(DAILY).await.exits(0);
    assert_eq!(site.days("t").await, RECENT);
}

#[tokio::test]
async fn a_failing_query_keeps_its_tables_also_through_a_reload_and_a_refused_tenant_raises_the_alarm() {
    let site = migrated(&[]).await;
    add_tenant(&site, "tenant_1").await;
    site.run("CREATE TABLE tenants AS VALUES ('tenant_1.events', '30 days'), ('public.t', '0')").await;
    let query = "tables_from = 'SELECT column1, column2 AS retention FROM tenants'";
    let config = TENANTS.replace("tables = 'tenant_*.events'", query) + PROMPT;
    site.configure(&config);
    let daemon = Daemon::start(&site, &LISTEN);
    daemon.logs("events_m40 dropped").await;
    daemon.serves("/metrics", "pgretire_family_failing{family=\"public.t\"} 1").await;

    site.run("DROP TABLE tenants").await;
    daemon.serves("/metrics", "pgretire_family_failing{family=\"tenants\"} 1").await;
    site.configure(format!("{config}# edited"));
    daemon.logs("new config file is in force").await;
    site.run("CREATE TABLE tenant_1.late PARTITION OF tenant_1.events FOR VALUES FROM (day(-50)) TO (day(-49))").await;
    daemon.logs("tenant_1.late dropped").await;
}
