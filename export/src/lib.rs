//! Exports partitions to Parquet before [`pgretire`] drops them, verified, and imports them again.
//!
//! ```no_run
//! use pgretire::{FamilySpec, Interval, Period};
//! use pgretire_export::Store;
//!
//! let events = FamilySpec::new("events", "public.events", Interval::Week, "30 days".parse()?)
//!     .export(Store::open("s3://archive/postgres")?)
//!     .export_retention("7 years".parse::<Period>()?)
//!     .retire(true);
//! # Ok::<(), pgretire::Problem>(())
//! ```
//!
//! Encoding and decoding run on Tokio's blocking threads. `docs/export-format.md` describes the files.

/// The text of a statement in `sql/`.
macro_rules! sql {
    ($name:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/sql/", $name, ".sql"))
    };
}

mod column;
mod copy;
mod decode;
mod encode;
mod file;
mod folder;
mod import;
mod layout;
mod list;
mod manifest;
mod numeric;
mod s3;
mod store;
mod verify;
mod write;

pub use import::{Import, Imported};
pub use list::{Damaged, Export, Listing};
pub use object_store;
pub use store::Store;

/// Runs work for the processor or the disk where it holds up no other task.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> pgretire::Result<T> + Send + 'static,
) -> pgretire::Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|_| panicked())?
}

/// A panic's own message could quote a value.
fn panicked() -> pgretire::Error {
    pgretire::Error::Failed("the work panicked".to_owned())
}
