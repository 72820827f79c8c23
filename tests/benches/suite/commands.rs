//! Every command, on a small database and on two larger ones.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use pgretire_tests::{Server, TestDb};
use tokio::process::Command;

use crate::measure::{heading, ms, peak_megabytes, row, settle, timed};
use crate::tools::{Job, command};

/// Tables, and partitions in each.
const SIZES: [(usize, u32); 4] = [(1, 52), (10, 52), (100, 52), (1, 5_200)];

pub async fn run(server: &Arc<Server>) {
    let mut sizes = Vec::new();
    for (tables, partitions) in SIZES {
        sizes.push(session(server, tables, partitions).await);
    }
    heading("Commands: time and peak memory", &["command", "1 × 52", "10 × 52", "100 × 52", "1 × 5,200"]);
    for (index, (label, ..)) in sizes[0].iter().enumerate() {
        row(label, sizes.iter().map(|size| format!("{}, {:.0} MB", ms(size[index].1), size[index].2)));
    }
}

/// An operator's first hour. Each table has one week due, and a grace.
async fn session(server: &Arc<Server>, tables: usize, partitions: u32) -> Vec<(&'static str, Duration, f64)> {
    let (db, job) = (TestDb::on(server).await, Job::weekly(tables, partitions - 6));
    job.create_tables(&db, ", PRIMARY KEY (id, at)", 1).await;
    settle(&db).await;
    let (config, shorter) = (job.config("grace = \"1 day\""), Job { kept: 1, ..job.clone() }.config(""));
    let mut measured = Vec::new();
    for (label, config, arguments) in [
        ("`plan`, before `migrate`", &config, "plan"),
        ("`migrate`", &config, "migrate"),
        ("`run --once`, the first", &config, "run --once"),
        ("`run --once`, the second", &config, "run --once"),
        ("`status`", &config, "status"),
        ("`status --all`", &config, "status --all"),
        ("`status --json`", &config, "status --json"),
        ("`check`", &config, "check"),
        ("`hold`", &config, "hold t0 --note audit"),
        ("`release`", &config, "release 1"),
        ("`restore`", &config, "restore t0 --from 1900-01-01T00:00:00Z --before 2100-01-01T00:00:00Z"),
        ("`shorten --yes`", &shorter, "shorten t0 --yes"),
    ] {
        let (time, megabytes) = timed(peak_of(command(&db, config, &arguments.split(' ').collect::<Vec<_>>()))).await;
        measured.push((label, time, megabytes));
    }
    measured
}

/// Runs the command to its end, looking at its memory every millisecond.
pub async fn peak_of(mut command: Command) -> f64 {
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let (pid, mut peak) = (child.id().unwrap(), 0.0);
    loop {
        if let Ok(status) = tokio::time::timeout(Duration::from_millis(1), child.wait()).await {
            assert!(status.unwrap().success(), "{command:?}");
            return peak;
        }
        peak = peak_megabytes(pid).unwrap_or(peak);
    }
}
