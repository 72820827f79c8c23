//! Bounds, periods, rules, outcomes and errors. Nothing here does I/O.

mod bucket;
mod error;
mod guard;
mod moment;
mod names;
mod outcome;
mod period;
mod range;
mod report;
mod rule;
mod settings;
mod spec;

pub use bucket::*;
pub use error::*;
pub use guard::*;
pub use moment::*;
pub use names::*;
pub use outcome::*;
pub use period::*;
pub(crate) use range::*;
pub use report::*;
pub use rule::*;
pub use settings::*;
pub use spec::*;
