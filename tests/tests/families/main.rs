//! The batch families on a real server.

mod archive;
mod archiving;
mod bad_input;
mod claims;
mod counts;
mod deadlocks;
mod demo;
mod documented;
mod erasure;
mod expiry;
mod history;
mod host_columns;
mod killed;
mod leases;
mod lifecycle;
mod listings;
mod migration;
mod objects;
mod own_tables;
mod retries;
mod rival_writers;
mod service;
mod sweeping;
mod templates;
mod undelete;
