//! Config files that are wrong, and ones that only look it.

use pgretire_tests::{DAILY, Deployment};

use crate::daily;

/// Each config is refused by `migrate` and by a run, with a line that holds the words, and nothing is touched.
async fn assert_refused(site: &Deployment, cases: &[(String, &[&str])]) {
    let relations = "SELECT count(*) FROM pg_class";
    let before: i64 = site.value(relations).await;
    for (config, words) in cases {
        site.configure(config);
        for command in ["migrate", "run --once"] {
            assert_eq!(site.pgretire(command).await.exits(2).says(words).stdout, "");
        }
    }
    assert_eq!(site.value::<i64>(relations).await, before);
}

async fn with_table() -> Deployment {
    let site = Deployment::new().await;
    site.daily_table("t", [-40, -1, 0]).await;
    site
}

fn plus(lines: &str) -> String {
    format!("{DAILY}{lines}")
}

#[tokio::test]
async fn a_wrong_family_is_refused_with_file_line_key_and_remedy() {
    let cases: &[(String, &[&str])] = &[
        (
            DAILY.replace("retention", "retension"),
            &["pgretire.toml:4: families.t.retension", "did you mean `retention`?"],
        ),
        (plus("colour = 1"), &["pgretire.toml:6: families.t.colour", "the keys here are table, interval"]),
        (DAILY.replace("families", "family"), &["pgretire.toml:1: family:", "did you mean `families`?"]),
        (DAILY.replace("families.t", "families"), &[":2: families.table", "expected a section"]),
        (DAILY.replace("retention = \"30 days\"", ""), &[":1: families.t.retention", "missing", "30 days"]),
        (DAILY.replace("\"30 days\"", "30"), &[":4: families.t.retention", "no unit"]),
        (DAILY.replace("30 days", "-3 days"), &[":4: families.t.retention", "negative"]),
        (DAILY.replace("\"day\"", "\"fortnight\""), &[":3: families.t.interval", "use hour, day"]),
        (DAILY.replace("true", "\"false\""), &[":5: families.t.retire", "true or false"]),
        (plus("premake = 1001"), &[":6: families.t.premake", "1001", "1,000"]),
        (plus("premake = -1"), &[":6: families.t.premake", "-1", "1,000"]),
        (plus("premake = 99999999999999999999"), &[":6: families.t.premake", "1,000"]),
        (plus("time_zone = 'UTC+3'"), &[":6: families.t.time_zone", "Europe/Berlin"]),
        (plus("unfinished = ''"), &[":6: families.t.unfinished", "empty"]),
        (plus("retire = false"), &["pgretire.toml:6:", "duplicate key"]),
        (DAILY.replace("\"day\"", "“day”"), &["pgretire.toml:3:", "straight quotes"]),
    ];
    assert_refused(&with_table().await, cases).await;
}

#[tokio::test]
async fn a_setting_out_of_range_is_refused_with_its_value_and_limit() {
    let sweep = "[sweeps.s]\ntable = 't'\nwhere = 'true'\n";
    let batches = "[batches]\nmax_expiry_seconds";
    let cases: &[(String, &[&str])] = &[
        (plus("[engine]\nmax_stall = '1 ms'"), &[":7: engine.max_stall", "1ms", "10ms to 60s"]),
        (plus("[engine]\nmax_stall = 250"), &[":7: engine.max_stall", "no unit"]),
        (plus("[engine]\nconcurrency = 65"), &[":7: engine.concurrency", "65", "64"]),
        (plus("[sweeper]\npage_size = 100001"), &[":7: sweeper.page_size", "100001", "100000"]),
        (format!("{sweep}page_size = 100001"), &[":4: sweeps.s.page_size", "100001", "100000"]),
        (format!("{batches} = 0"), &[":2: batches.max_expiry_seconds", "not positive"]),
        (format!("{batches} = 4000000000"), &[":2: batches.max_expiry_seconds", "100 years"]),
        (format!("{batches} = 9\n[batches.objects]\nfolder = 'here'"), &[":4: batches.objects.folder", "relative"]),
        (format!("{batches} = 9\n{}", daily("batch_archive")), &[":3: families.batch_archive", "[batches]"]),
    ];
    assert_refused(&with_table().await, cases).await;
}

#[tokio::test]
async fn a_separate_batch_retention_is_refused_wherever_it_stands() {
    let words = ["retention_days", "max_expiry_seconds"].as_slice();
    let cases = [
        ("[batches]\nmax_expiry_seconds = 9\nbatch_archive_retention_days = 90".to_owned(), words),
        ("[batches]\ntemplate_retention_days = 90".to_owned(), words),
        ("template_retention_days = 90\n[batches]\nmax_expiry_seconds = 9".to_owned(), words),
    ];
    assert_refused(&with_table().await, &cases).await;
}

#[tokio::test]
async fn what_only_the_database_shows_is_refused_with_its_line_too() {
    let site = with_table().await;
    site.run(
        "CREATE TABLE plain (id int PRIMARY KEY); CREATE TABLE keyless (id int);
         CREATE TABLE listed (at date) PARTITION BY LIST (at); CREATE TABLE paired (at date, id int) PARTITION BY RANGE (at, id)",
    )
    .await;
    let alone = |section: &str| "\n".repeat(DAILY.lines().count()) + section;
    let sweep = |table: &str, condition: &str| alone(&format!("[sweeps.t]\ntable = '{table}'\nwhere = '{condition}'"));
    let cases: &[(String, &[&str])] = &[
        (alone(&daily("absent")), &["pgretire.toml:7: families.absent.table", "no table"]),
        (alone(&daily("plain")), &[":7: families.plain.table", "not partitioned"]),
        (alone(&daily("listed")), &[":7: families.listed.table", "list"]),
        (alone(&daily("paired")), &[":7: families.paired.table", "several columns"]),
        (plus(&DAILY.replace("families.t", "families.again")), &[":7: families.again.table", "has this table too"]),
        (plus("time_zone = 'Mars/Olympus'"), &[":6: families.t.time_zone", "pg_timezone_names"]),
        (plus("guard = 'SELECT busy FROM nowhere'"), &[":6: families.t.guard", "does not prepare", "nowhere"]),
        (plus("guard = 'SELECT true; DROP TABLE plain'"), &[":6: families.t.guard", "one SELECT"]),
        (plus("guard = 'DELETE FROM plain RETURNING true'"), &[":6: families.t.guard", "one SELECT"]),
        (plus("guard = 'SELECT count(*) > 0 FROM t'\ngrace = '1 day'"), &[":6: families.t.guard", "use `unfinished`"]),
        (plus("unfinished = 'status = 1'"), &[":6: families.t.unfinished", "status"]),
        (sweep("absent", "true"), &[":7: sweeps.t.table", "absent"]),
        (sweep("keyless", "true"), &[":7: sweeps.t.table", "primary key"]),
        (sweep("plain", "typo > 1"), &[":8: sweeps.t.where", "typo"]),
    ];
    assert_refused(&site, cases).await;
}

#[tokio::test]
async fn every_wrong_section_is_reported_at_once() {
    let site = with_table().await;
    site.configure(format!("{}x = 1\n[engine]\ny = 1\n{}z = 1", daily("b"), daily("a")));
    let ran = site.pgretire("plan").await;
    let lines: Vec<_> = ran.exits(2).stderr.lines().map(|line| line.split(':').nth(2).unwrap()).collect();
    assert_eq!(lines, ["6", "8", "14"]);
}

#[tokio::test]
async fn a_file_that_is_missing_empty_huge_or_not_text_is_refused() {
    let site = with_table().await;
    site.pgretire("plan --config absent.toml").await.exits(2).says(&["absent.toml", "no such file", "--config"]);
    for (contents, cause) in [
        (b"# nothing yet\n".to_vec(), "declares nothing"),
        ([DAILY.as_bytes(), &vec![b'#'; 10_000_000]].concat(), "bytes, is past the limit of 10 MB"),
        ([0xfeff].into_iter().chain(DAILY.encode_utf16()).flat_map(u16::to_le_bytes).collect(), "save it as UTF-8"),
    ] {
        site.configure(contents);
        site.pgretire("run --once").await.exits(2).says(&["pgretire.toml", cause]);
    }
}

#[tokio::test]
async fn a_password_in_the_wrong_place_is_not_repeated() {
    let site = with_table().await;
    let url = "postgresql://me:hunter2@/db";
    for config in [format!("database_url = '{url}'\n{DAILY}"), format!("database_url = {url}\n{DAILY}")] {
        site.configure(config);
        site.pgretire("plan").await.exits(2).says(&["pgretire.toml:1"]).omits("hunter2");
    }
    site.pgretire(&format!("run {url}")).await.exits(2).says(&["--database-url"]).omits("hunter2");
    site.pgretire("run --help").await.exits(0).omits(&site.url());
}

#[tokio::test]
async fn a_config_as_people_really_save_it_means_the_same_as_a_clean_one() {
    let site = with_table().await;
    let families = async |config: String| {
        site.configure(config);
        site.pgretire("plan --json").await.exits(0).json()["families"].clone()
    };
    let clean = DAILY.replace("\"day\"", "\"week\"").replace("30 days", "28 days") + "unfinished = '''\nid > 0\n'''\n";
    let expected = families(clean.clone()).await;
    for variant in [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        clean.replace("week", "Week").replace("28 days", "28d"),
        clean.replace("week", "1 week").replace("28 days", " 4 Weeks "),
        clean.replace(" = ", "\t=").replace("\"\n", "\"  # why\n\n"),
    ] {
        assert_eq!(families(variant.clone()).await, expected, "{variant:?}");
    }
}
