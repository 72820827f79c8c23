//! pgretire beside its peers and beside bare SQL, on one throwaway server with fsync on.
//!
//! `make bench` runs every part; `make bench PARTS='idle backlog'` runs some. The tables go to
//! standard output, and the chart to `target/tmp/performance.svg`.

mod admit;
mod backlog;
mod batches;
mod chart;
mod commands;
mod convert;
mod export;
mod fleet;
mod hazards;
mod idle;
mod measure;
mod queue;
mod slow_link;
mod stall;
mod sweeps;
mod tools;

use std::path::Path;

use pgretire_tests::{Options, binaries_with_extension, start_server};

use crate::stall::Strain;

const PARTS: &[&str] = &[
    "stall",
    "stall-updates",
    "stall-guard",
    "stall-link",
    "stall-hazards",
    "slow-link",
    "idle",
    "backlog",
    "convert",
    "admit",
    "batches",
    "queue",
    "sweeps",
    "export",
    "commands",
    "fleet",
];

#[tokio::main]
async fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if let [mode, url] = &wanted[..]
        && mode == "drain"
    {
        return sweeps::drain_and_print_peak(url).await;
    }
    if let Some(unknown) = wanted.iter().find(|part| !PARTS.contains(&part.as_str())) {
        panic!("there is no part {unknown:?}; choose from {PARTS:?}");
    }
    let options = Options::default()
        .binaries(binaries_with_extension("pg_partman"))
        .tcp()
        .setting("fsync", "on")
        .setting("max_connections", "100")
        .setting("shared_buffers", "1GB")
        // The benchmarks vacuum and checkpoint between runs, so that neither falls into one.
        .setting("autovacuum", "off")
        .setting("checkpoint_timeout", "1h")
        .setting("max_wal_size", "16GB")
        // pg_partman does all of its work in one transaction.
        .setting("max_locks_per_transaction", "1024");
    let server = start_server(options).await;

    let mut panels = Vec::new();
    for part in PARTS.iter().copied().filter(|part| wanted.is_empty() || wanted.iter().any(|wanted| wanted == part)) {
        match part {
            "stall" => panels.push(stall::run(&server).await),
            "stall-updates" => stall::run_strained(&server, Strain::Updates).await,
            "stall-guard" => stall::run_strained(&server, Strain::SlowGuard).await,
            "stall-link" => stall::run_strained(&server, Strain::SlowLink).await,
            "stall-hazards" => hazards::run(&server).await,
            "slow-link" => slow_link::run(&server).await,
            "idle" => panels.push(idle::run(&server).await),
            "backlog" => panels.push(backlog::run(&server).await),
            "convert" => convert::run(&server).await,
            "admit" => admit::run(&server).await,
            "batches" => batches::run(&server).await,
            "queue" => queue::run(&server).await,
            "sweeps" => sweeps::run(&server).await,
            "export" => export::run(&server).await,
            "commands" => commands::run(&server).await,
            _ => fleet::run(&server).await,
        }
    }
    if !panels.is_empty() {
        std::fs::write(Path::new(env!("CARGO_TARGET_TMPDIR")).join("performance.svg"), chart::draw(&panels)).unwrap();
    }
}
