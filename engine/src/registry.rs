//! The `pgretire` schema: its migrations, and its rows as typed states.

mod admit;
pub(crate) mod buckets;
mod due;
pub(crate) mod exports;
pub(crate) mod families;
mod held_tables;
pub(crate) mod history;
pub(crate) mod holds;
mod observed;
mod schema;
mod survey;

pub use admit::{AdmitError, admit, keep_until, try_admit};
pub(crate) use due::LiveBucket;
pub use exports::database_id;
pub(crate) use held_tables::{HeldChanges, unheld_rows};
pub(crate) use observed::{Observed, Placement, Stage, Trouble, TroubleKind};
pub use schema::{Migrated, Schema};
pub(crate) use survey::{Caution, FamilyRow, Signature, Survey};
