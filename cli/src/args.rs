//! The command line.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum, ValueHint};
use pgretire::Moment;

use crate::commands::Convert;
use crate::exit::BadArgument;
use crate::typed;

const EXIT_CODES: &str = "\
Exit codes:
  0  done
  1  failed or refused
  2  the command line or the config file is wrong; nothing was touched
  3  needs attention: still waiting at --timeout, stopped by the brake, a fault
     found by `check`, `shorten` without --yes, `restore` too late for a bucket,
     or a damaged export";

/// Reads this process's arguments. Help, and most mistakes, end the process here.
pub fn parse() -> Result<Cli, BadArgument> {
    Cli::try_parse().map_err(|error| {
        // clap quotes what it cannot place, and psql's users give the connection without an option.
        let text = error.to_string();
        if error.use_stderr() && (text.contains("://") || text.contains("password")) {
            return BadArgument("a connection string goes after --database-url, in quotes".to_owned());
        }
        error.exit()
    })
}

/// Deletes expired PostgreSQL data by dropping whole time partitions.
#[derive(Parser)]
#[command(name = "pgretire", bin_name = "pgretire", version, after_help = EXIT_CODES)]
pub struct Cli {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "General options")]
pub struct Global {
    /// The config file, or - for standard input [default: pgretire.toml]
    #[arg(long, global = true, env = "PGRETIRE_CONFIG", value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub config: Option<PathBuf>,
    /// A URL or key=value string; the PG* variables fill the gaps
    #[arg(long, global = true, env = "DATABASE_URL", hide_env_values = true, value_name = "URL")]
    pub database_url: Option<String>,
    /// Print JSON; the daemon logs JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Print a config file for the tables that the database has; writes nothing
    Init,
    /// Install or upgrade pgretire's schema
    Migrate(Migrate),
    /// Partition a plain table in place, while the application goes on using it
    Convert(Convert),
    /// Show what a run would create and drop, and what is kept; writes nothing
    Plan(Listing),
    /// Create, retire and sweep until stopped, or with --once until nothing is due
    Run(Run),
    /// Show a line for each family, trouble first; or the buckets of those that are named
    Status(Listing),
    /// Exit with 3 if something is overdue, uncovered, inconsistent or unattended
    Check(Check),
    /// Place a legal hold: nothing in its range is dropped or swept until it is released
    Hold(Hold),
    /// Release a legal hold
    Release {
        /// The hold's number, as `hold` and `status` show it
        hold: i64,
    },
    /// Put back buckets that are closed or detached but not yet dropped, and hold them
    Restore(Restore),
    /// Apply a lowered retention to buckets that were promised for longer
    Shorten(Shorten),
    /// Let go the partitions that the brake has stopped
    Approve {
        /// The family, or a rule for all of its families
        family: String,
    },
    /// List the exports in the stores that the config file names; needs no database
    Exports(Exports),
    /// Load exported rows into a new plain table, verified
    Import(Import),
    /// Show what was created, exported, dropped, held, released, shortened and approved, when and by whom
    History(History),
    /// Take a family out of the registry, and leave its tables as they are
    Forget {
        /// The family, which the config file must no longer have
        family: String,
    },
    /// Give the parked items of an outbox queue a fresh start
    Requeue(Requeue),
    /// Play months of a batch service on a throwaway server
    Demo,
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Migrate {
    /// Print the SQL instead, without connecting
    #[arg(long)]
    pub print: bool,
}

#[derive(Args)]
pub struct Listing {
    /// Show only these families, or those of these rules
    pub families: Vec<String>,
    /// List every bucket, without folding runs of like ones
    #[arg(long)]
    pub all: bool,
}

#[derive(Args)]
pub struct Run {
    /// Do all that is due, then exit
    #[arg(long)]
    pub once: bool,
    /// With --once: give up after this long without progress
    #[arg(long, requires = "once", default_value = "1 minute", value_parser = typed::duration, value_name = "TIME")]
    pub timeout: Duration,
    /// Serve /metrics, /health and /live on this address, such as 127.0.0.1:9188
    #[arg(long, conflicts_with = "once", value_name = "ADDRESS")]
    pub listen: Option<SocketAddr>,
    /// How much to log to standard error [default: info, and with --once nothing]
    #[arg(long, value_name = "LEVEL")]
    pub log_level: Option<LogLevel>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

#[derive(Args)]
pub struct Check {
    /// How long a bucket may stay after it is due [default: 1 day]
    #[arg(long, value_parser = typed::duration, value_name = "TIME")]
    pub overdue: Option<Duration>,
    /// How long a family may go without a run [default: 2 hours]
    #[arg(long, value_parser = typed::duration, value_name = "TIME")]
    pub silence: Option<Duration>,
}

#[derive(Args)]
pub struct Hold {
    /// The family to hold
    #[arg(required_unless_present = "all")]
    pub family: Option<String>,
    /// Hold every family and every sweep
    #[arg(long, conflicts_with = "family")]
    pub all: bool,
    /// The first instant held, with its zone: 2026-03-01Z, 2026-03-01T09:30+01:00 [default: no limit]
    #[arg(long, value_parser = typed::moment, value_name = "INSTANT")]
    pub from: Option<Moment>,
    /// The first instant that is not held [default: no limit]
    #[arg(long, value_parser = typed::moment, value_name = "INSTANT")]
    pub before: Option<Moment>,
    /// Why; shown beside every bucket that the hold keeps
    #[arg(long)]
    pub note: String,
}

#[derive(Args)]
pub struct Restore {
    /// The family
    pub family: String,
    /// The first instant to put back, with its zone: 2026-03-01Z, 2026-03-01T09:30+01:00
    #[arg(long, value_parser = typed::moment, value_name = "INSTANT")]
    pub from: Moment,
    /// The first instant after them
    #[arg(long, value_parser = typed::moment, value_name = "INSTANT")]
    pub before: Moment,
    /// The note of the hold that keeps them afterwards
    #[arg(long, default_value = "restored")]
    pub note: String,
    /// Give up after waiting this long for other sessions
    #[arg(long, default_value = "1 minute", value_parser = typed::duration, value_name = "TIME")]
    pub timeout: Duration,
}

#[derive(Args)]
pub struct Shorten {
    /// The family, or a rule for all of its families
    pub family: String,
    /// Apply it; without this the buckets are only listed
    #[arg(long)]
    pub yes: bool,
}

#[derive(Args)]
pub struct Requeue {
    /// The queue, as `status` shows it
    pub queue: String,
    /// Only the items of this key
    #[arg(long)]
    pub key: Option<String>,
}

#[derive(Args)]
pub struct History {
    /// Only this family
    pub family: Option<String>,
    /// How many of the newest entries to show
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub limit: u32,
}

#[derive(Args)]
pub struct Exports {
    /// Only this family
    pub family: Option<String>,
    /// Read every file back, and compare it with its manifest
    #[arg(long)]
    pub verify: bool,
}

#[derive(Args)]
pub struct Import {
    /// The family, as `exports` shows it
    pub family: String,
    /// The first instant to load, with its zone: 2026-03-01Z, 2026-03-01T09:30+01:00
    #[arg(long, value_parser = typed::moment, value_name = "INSTANT")]
    pub from: Moment,
    /// The first instant after them
    #[arg(long, value_parser = typed::moment, value_name = "INSTANT")]
    pub before: Moment,
    /// The table to create, as SQL would spell it
    #[arg(long, value_name = "TABLE")]
    pub into: String,
    /// The database that the rows came from, where several share the store; may be repeated
    #[arg(long, value_name = "DATABASE")]
    pub source: Vec<String>,
    /// An export to leave out; may be repeated
    #[arg(long, value_name = "ID")]
    pub skip: Vec<String>,
    /// Use built-in types in place of this database's domains, enums and composites
    #[arg(long)]
    pub plain_types: bool,
}
