//! The one scheduler behind `tick`, `run` and the command, and the visits to a family that it starts.

mod engine;
mod exports;
mod family;
mod job;
mod log;
mod retirements;
mod run;
mod scheduler;
mod upkeep;
mod visit;

pub use engine::Engine;
pub(crate) use family::{Family, Refusal};
pub(crate) use visit::{Limit, Scope};
