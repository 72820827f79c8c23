//! The batch families on a real server.

mod archive;
mod bad_input;
mod claims;
mod expiry;
mod history;
mod lifecycle;
mod migration;
mod own_tables;
mod retries;
mod rival_writers;
mod service;
mod templates;
