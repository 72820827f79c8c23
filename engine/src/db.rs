//! Connections, statements, and stepping aside for the application.

mod backstop;
mod budget;
mod callback;
mod connection;
pub(crate) mod convert_ddl;
pub(crate) mod ddl;
mod guardian;
mod reconnect;
mod session;
mod watch;

pub(crate) use budget::{Blockers, LockBudget, doubled};
pub(crate) use connection::{Connection, SILENCE, bounds_in, name_in, query};
pub(crate) use guardian::Guardian;
pub use reconnect::wait_for_database;
pub(crate) use session::Session;
pub(crate) use watch::{Commit, LockOptions, StepResult, Stop, wait_for_transactions, with_lock_budget};
