//! No verified export, no drop; and what was exported comes back equal.

mod changes;
mod commands;
mod duckdb;
mod failures;
mod faulty;
mod importing;
mod lifecycle;
#[expect(dead_code, reason = "the protocol's tests use the rest")]
#[path = "../protocol/site.rs"]
mod protocol;
mod retention;
mod s3;
mod site;
mod stored_format;
mod types;
mod values;
