//! The one scheduler behind `tick`, `run` and the command, and the visits to a family that it starts.

mod engine;
mod log;
mod retirements;
mod run;
mod scheduler;
mod upkeep;
mod visit;

pub use engine::Engine;
pub(crate) use visit::{Family, Limit, Scope};
