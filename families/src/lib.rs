//! The storage of a batch service, as two pgretire families: the lines of uploaded files, and the
//! archived results of the batches that ran over them. Both go by the week.
//!
//! [`Batches`] gives the engine its families, and the service its writer side.
//!
//! ```
//! use pgretire_families::{BatchConfig, Batches};
//!
//! let mut config = BatchConfig::new(30 * 86_400);
//! config.retire_archive = true;
//! config.retire_templates = true;
//! let batches = Batches::new(config)?;
//! assert_eq!(batches.specs()[0].name(), "batch_archive");
//! # Ok::<(), pgretire::ConfigError>(())
//! ```

/// The text of a statement in `sql/`, written for the default schema.
macro_rules! sql {
    ($name:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/sql/", $name, ".sql"))
    };
}

mod batches;
mod call;
mod config;
mod guards;
mod indexes;
mod migrate;
mod names;
mod read;
mod records;
mod refusal;
mod sweeps;
mod weeks;
mod work;
mod write;

pub use batches::Batches;
pub use config::{BatchConfig, OwnTables};
pub use migrate::MigrationReport;
/// The engine, which also re-exports the pool, the driver and `time`.
pub use pgretire;
pub use records::{Answer, Batch, BatchId, Counts, File, FileId, Line, Page, Request, Upload};
pub use refusal::{BatchError, Refusal};
pub use work::{Lease, LeaseId, Leased};
