//! A drop takes with it the rows that a sweep has yet to delete. An export would keep them.

use async_trait::async_trait;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::DeclaredSweep;
use crate::model::{BoxError, Bucket, Guard, Ident, Verdict};

/// Keeps a bucket while it has a row that an enabled sweep of its table is to delete. Give it to a family that exports.
#[derive(Clone, Debug)]
pub struct SweepBacklog(Vec<DeclaredSweep>);

impl SweepBacklog {
    /// `None` if no sweep is enabled.
    pub fn of(sweeps: &[DeclaredSweep]) -> Option<Self> {
        let enabled: Vec<_> = sweeps.iter().filter(|sweep| sweep.rules.enabled).cloned().collect();
        (!enabled.is_empty()).then_some(Self(enabled))
    }
}

#[async_trait]
impl Guard for SweepBacklog {
    async fn check(&self, db: &Client, bucket: &Bucket) -> Result<Verdict, BoxError> {
        let (parent, partition) = (bucket.parent.to_string(), bucket.table.to_string());
        // The sweep's own zone, and not the family's.
        db.batch_execute("SET LOCAL TimeZone = 'UTC'").await?;
        for sweep in &self.0 {
            let tables = [&sweep.table, &parent, &partition].map(|name| (name as _, Type::TEXT));
            let Some(swept) = db.query_typed_opt(sql!("sweep/table_reaches"), &tables).await? else { continue };
            let rows = format!("SELECT 1 FROM {partition} AS {}", Ident::new(swept.try_get::<_, &str>(0)?));
            if db.query_typed_opt(&format!("{rows} WHERE {} LIMIT 1", sweep.condition()), &[]).await?.is_some() {
                return Ok(Verdict::Needed(format!("the sweep {} has rows to delete before the export", sweep.name)));
            }
        }
        Ok(Verdict::Clear)
    }

    fn scans_bucket(&self) -> bool {
        true
    }
}
