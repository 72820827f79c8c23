//! Timing, and printing the results as Markdown tables.

use std::time::{Duration, Instant};

use pgretire_tests::{Sql, TestDb};

pub async fn timed<T>(work: impl Future<Output = T>) -> (Duration, T) {
    let started = Instant::now();
    let value = work.await;
    (started.elapsed(), value)
}

pub fn median<T: PartialOrd + Copy>(mut samples: Vec<T>) -> T {
    samples.sort_by(|a, b| a.partial_cmp(b).unwrap());
    samples[samples.len() / 2]
}

pub async fn median_time(rounds: usize, mut work: impl AsyncFnMut()) -> Duration {
    let mut samples = Vec::new();
    for _ in 0..rounds {
        samples.push(timed(work()).await.0);
    }
    median(samples)
}

/// Leaves the server nothing of the set-up to write during a measurement.
pub async fn settle(db: &TestDb) {
    let superuser = db.superuser().await;
    superuser
        .run("VACUUM ANALYZE pg_class, pg_inherits, pg_depend, pg_attribute, pg_type, pg_index, pg_constraint")
        .await;
    superuser.run("CHECKPOINT").await;
}

/// The most memory that a running process has held so far, in MB. Unlike `getrusage`, this does not
/// inherit the parent's peak.
pub fn peak_megabytes(pid: u32) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kilobytes: f64 = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1)?.parse().ok()?;
    Some(kilobytes * 1_024.0 / 1e6)
}

pub fn ms(duration: Duration) -> String {
    match duration.as_secs_f64() * 1e3 {
        ms if ms < 100.0 => format!("{ms:.1} ms"),
        ms if ms < 1_000.0 => format!("{ms:.0} ms"),
        ms => format!("{:.2} s", ms / 1e3),
    }
}

pub fn ratio(a: Duration, b: Duration) -> String {
    match a.div_duration_f64(b) {
        ratio if ratio < 0.2 => format!("1/{:.0}", 1.0 / ratio),
        ratio => format!("{ratio:.2}"),
    }
}

pub fn heading(title: &str, columns: &[&str]) {
    println!("\n### {title}\n\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

pub fn row(label: &str, cells: impl IntoIterator<Item = String>) {
    println!("| {label} | {} |", cells.into_iter().collect::<Vec<_>>().join(" | "));
}
