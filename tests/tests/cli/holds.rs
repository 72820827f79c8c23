//! `hold`, `release`, `restore` and `shorten`.

use pgretire_tests::{DAILY, Ran};

use crate::{RECENT, daily, migrated};

#[tokio::test]
async fn a_hold_keeps_its_range_until_it_is_released() {
    let site = migrated(&[-42, -41, -40]).await;
    let (from, before) = (site.date(-41).await, site.date(-40).await);
    let placed = site.pgretire(&format!("hold t --from {from} --before {before} --note lawsuit")).await;
    placed.exits(0).says(&["hold 1 on t", &from.replace('Z', "T00:00:00Z")]).says(&["keeps 1 bucket"]).says(&["t_m41"]);

    site.pgretire("run --once").await.exits(0).says(&["t_m41", "legal hold: lawsuit"]);
    assert_eq!(site.days("t").await, [&[-41], &RECENT[..]].concat());
    site.pgretire("status t").await.exits(0).says(&["hold 1", "lawsuit", site.name()]);

    site.pgretire("release 1").await.exits(0).says(&["Released hold 1"]);
    site.pgretire("release 1").await.exits(1).says(&["hold"]);
    site.pgretire("run --once").await.exits(0);
    assert_eq!(site.days("t").await, RECENT);
}

#[tokio::test]
async fn a_hold_on_everything_says_what_had_already_gone() {
    let site = migrated(&[-40]).await;
    site.pgretire("run --once").await.exits(0);
    site.pgretire("hold --all --note n")
        .await
        .exits(0)
        .says(&["everything"])
        .says(&["too late for 1 bucket"])
        .says(&["t_m40"]);
    assert_eq!(site.pgretire("hold t --note n --json").await.exits(0).json()["gone"][0]["table"], "public.t_m40");
}

#[tokio::test]
async fn a_mistake_in_another_family_does_not_delay_a_hold() {
    let site = migrated(&[-40]).await;
    site.configure(format!("{}{DAILY}", daily("missing")));
    site.pgretire("hold t --note n").await.exits(0).says(&["t_m40"]);
    site.pgretire("hold --all --note n").await.exits(0);
}

#[tokio::test]
async fn a_hold_that_could_mean_two_things_is_refused() {
    let site = migrated(&[]).await;
    for (arguments, cause) in [
        ("t --from 2026-03-01", "which time zone"),
        ("t --before 2026-03-01T09:30", "which time zone"),
        ("t --from 01/03/2026Z", "year-month-day"),
        ("t --from 2026-03-01Z --before 2026-03-01Z", "later than --from"),
        ("t --all", "cannot be used with"),
        ("typo", "no family"),
        ("--from 2026-03-01Z", "required"),
    ] {
        site.pgretire(&format!("hold {arguments} --note n")).await.exits(2).says(&[cause]);
    }
    assert_eq!(site.value::<i64>("SELECT count(*) FROM pgretire.holds").await, 0);
}

#[tokio::test]
async fn a_note_stays_text_in_sql_and_on_the_terminal() {
    let site = migrated(&[-40]).await;
    let note = "'); DROP TABLE t; --\u{1b}[2J\nerror: forged";
    Ran::of(site.command(&["hold", "t", "--note", note])).await.exits(0).omits("\u{1b}");
    for command in ["status", "run --once --log-level debug", "plan", "release 1"] {
        if command == "release 1" {
            assert_eq!(site.pgretire("status --json").await.json()["holds"][0]["note"], note);
        }
        site.pgretire(command).await.exits(0).says(&["DROP TABLE t", "forged"]).omits("\u{1b}");
    }
}

#[tokio::test]
async fn restore_puts_back_a_detached_day_and_leaves_a_hold() {
    let site = migrated(&[-41, -40]).await;
    site.configure(format!("{DAILY}grace = '7 days'"));
    site.pgretire("run --once").await.exits(0).says(&["t_m40", "grace"]);
    assert_eq!(site.days("t").await, RECENT);

    let range = format!("--from {} --before {}", site.date(-40).await, site.date(-39).await);
    site.pgretire(&format!("restore t {range}")).await.exits(0).says(&["t_m40", "active"]);
    site.pgretire("run --once").await.exits(0).says(&["t_m40", "legal hold: restored"]);
    assert_eq!(site.column::<i64>("SELECT id FROM t WHERE id < -1").await, [-40]);
}

#[tokio::test]
async fn restore_fails_if_all_of_its_range_has_gone_and_exits_3_if_a_part_has() {
    let site = migrated(&[-40]).await;
    site.pgretire("run --once").await.exits(0);
    let range = format!("--from {} --before {}", site.date(-40).await, site.date(-39).await);
    site.pgretire(&format!("restore t {range}")).await.exits(1).says(&["t_m40", "are gone"]);

    site.add_days("t", [-39]).await;
    site.configure(format!("{DAILY}grace = 'forever'"));
    site.pgretire("run --once").await.exits(0);
    let range = format!("--from {} --before {}", site.date(-40).await, site.date(-38).await);
    site.pgretire(&format!("restore t {range}")).await.exits(3).says(&["too late for 1 bucket"]).says(&["t_m40"]);
    assert_eq!(site.days("t").await[0], -39);
}

#[tokio::test]
async fn a_lowered_retention_drops_nothing_until_shorten_is_confirmed() {
    let site = migrated(&[-20]).await;
    site.pgretire("run --once").await.exits(0);
    site.configure(DAILY.replace("30 days", "10 days"));
    for command in ["run --once", "plan", "status t"] {
        site.pgretire(command).await.exits(0).says(&["t_m20", "pgretire shorten"]);
    }
    site.pgretire("shorten t").await.exits(3).says(&["t_m20", "due now"]).says(&["make 1 due now", "--yes"]);
    site.assert_settled().await;

    site.pgretire("shorten t --yes").await.exits(0);
    site.pgretire("shorten t").await.exits(0).says(&["No bucket"]);
    site.pgretire("run --once").await.exits(0);
    assert_eq!(site.days("t").await, RECENT);
}
