//! `pgretire demo`, through the binary.

use pgretire_tests::pgretire;

#[test]
fn the_demo_shows_weeks_going_one_held_and_a_retry_refused_whatever_database_is_configured() {
    let elsewhere = tempfile::tempdir().unwrap();
    let no_server = format!("host={} user=nobody", elsewhere.path().display());
    let output = pgretire().arg("demo").env("DATABASE_URL", no_server).current_dir(&elsewhere).output().unwrap();
    let shown = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{shown}{}", String::from_utf8_lossy(&output.stderr));

    let mut rest = shown.as_str();
    for expected in [
        "week 3  ###        ###",
        "week 4  .###       .###       week 1 is exported and dropped",
        "reading batch 1 is refused",
        "week 5  .K###      .K###      week 2 is due, but kept",
        "unfinished batch 2",
        "week 6  .K.###     .K.###     week 3 is dropped",
        "a retry of batch 4 is refused",
        "week 8  .....###   .....###   batch 2 finishes",
        "week 2 is exported and dropped",
        "12 partitions were dropped",
        "3000 results back from 6 exports",
    ] {
        rest = rest.split_once(expected).unwrap_or_else(|| panic!("no {expected:?} in its place in:\n{shown}")).1;
    }
    assert!(shown.lines().all(|line| line.len() <= 80), "{shown}");
    assert_eq!(elsewhere.path().read_dir().unwrap().count(), 0);
}
