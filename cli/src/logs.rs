//! The log, as text or JSON on standard error.

use std::io::{self, IsTerminal};

use anyhow::Result;
use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::{Layer, fmt, registry};

use crate::args::LogLevel;

const BUFFERED_LINES: usize = 20_000;

/// Starts logging. Dropping the guard writes out what is still buffered.
pub fn start(level: LogLevel, json: bool) -> Result<WorkerGuard> {
    // A stalled log collector loses lines rather than freeze the engine while it holds locks.
    let (writer, guard) = NonBlockingBuilder::default().buffered_lines_limit(BUFFERED_LINES).finish(io::stderr());
    let format = fmt::layer().with_writer(writer).with_target(false).log_internal_errors(false);
    let format = match json {
        true => format.json().flatten_event(true).with_span_list(false).with_current_span(false).boxed(),
        false => format.with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none()).boxed(),
    };
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    // Only our own crates: the driver would log statements' parameters, which are row content.
    let ours = Targets::new().with_target("pgretire", level);
    // Each event names its family or sweep itself, which the spans would only repeat.
    let events = filter_fn(|metadata| metadata.is_event());
    tracing::subscriber::set_global_default(registry().with(format).with(ours).with(events))?;
    Ok(guard)
}
