//! What a family is asked before a drop, and what it may do with one.

use async_trait::async_trait;
use tokio_postgres::Client;

use super::{BoxError, Bucket, Error, Rule, TableName};

/// A guard's answer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Nothing needs the bucket.
    Clear,
    /// Unfinished work needs it. The text is shown to operators, so keep row content out of it.
    Needed(String),
}

/// Asks whether unfinished work still needs a bucket.
///
/// It is asked before the fence, at the fence, once the partition is sealed, and just before the drop.
/// Each time it runs in a read-only READ COMMITTED transaction with `row_security = off` and the
/// family's time zone; it must not end that transaction. An error, a panic or a time-out keeps the bucket.
#[async_trait]
pub trait Guard: Send + Sync {
    /// Answers for one bucket. If this reads `bucket.parent`, the partition stays attached until its
    /// drop, which then locks the parent; with a grace it is kept. So prefer `bucket.table`.
    async fn check(&self, db: &Client, bucket: &Bucket) -> Result<Verdict, BoxError>;

    /// Refuses, before anything is touched, a guard that could never run on this table.
    async fn validate(&self, _db: &Client, _parent: &TableName) -> Result<(), Error> {
        Ok(())
    }

    /// Whether this only looks for rows in the bucket itself. The seal makes that answer final, so
    /// such a guard is not asked at the fence or at the drop, and may take long.
    fn scans_bucket(&self) -> bool {
        false
    }

    /// What the registry records of this guard: by default, the name of its type. To rename the type,
    /// return the old name here, or accept the change with `pgretire shorten`.
    fn rule(&self) -> Rule {
        Rule::RustGuard(type_name::<Self>())
    }
}

/// Work that commits together with a drop, and so exactly once.
///
/// It runs in the drop's transaction while the table still exists, and may be started and rolled
/// back many times. If it fails, the bucket stays. It must not end the transaction.
#[async_trait]
pub trait Completion: Send + Sync {
    /// Records that the bucket has gone.
    async fn complete(&self, db: &Client, bucket: &Bucket) -> Result<(), BoxError>;

    /// The step is rolled back if it changes rows under a legal hold. These tables are exempt, as in
    /// [`Sweep::updated_tables`](crate::Sweep::updated_tables).
    fn updated_tables(&self) -> Vec<String> {
        Vec::new()
    }

    /// What the registry records of this step, as [`Guard::rule`] does of a guard.
    fn rule(&self) -> Rule {
        Rule::Completion(type_name::<Self>())
    }
}

/// Without its module and parameters, so that moving the type changes no rule.
fn type_name<T: ?Sized>() -> String {
    let path = std::any::type_name::<T>().split('<').next().unwrap_or_default();
    path.rsplit("::").next().unwrap_or_default().to_owned()
}
