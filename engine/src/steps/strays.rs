//! Rows that landed in the DEFAULT partition.

use tokio_postgres::Row;

use super::Steps;
use crate::calendar::{Range, literal};
use crate::pace::Pace;
use crate::polite::{Commit, Stop, politely};
use crate::{Error, Moment, Problem, Result, Step, TableName, ddl};

/// The most rows that are moved while the whole table is locked.
const MAX_STRAYS: i64 = 10_000;

impl Steps<'_> {
    /// Attaches `new`, and moves the DEFAULT partition's rows of its range into it.
    pub(super) async fn attach_beside_default(
        &self,
        new: &TableName,
        range: &Range,
        (oid, default): &(u32, TableName),
        imminent: bool,
    ) -> Result<()> {
        let (session, parent) = (self.session, &self.table.name);
        let attach = ddl::attach(parent, new, &range.clause());
        session.run(&ddl::lock_out_vacuum(parent, &[default])).await?;
        let count = ddl::count_strays(default, self.table, range, MAX_STRAYS + 1);
        let strays: i64 = session.db.query_typed_one(&count, &[]).await?.get(0);
        if strays == 0 && !imminent {
            return session.run(&attach).await;
        }

        let facts = session.row(sql!("default_describe"), &[&self.table.oid, oid]).await?;
        let immovable = why_immovable(&facts, strays);
        if let Some(reason) = immovable.as_ref().filter(|_| strays > 0) {
            return Err(Error::refused(
                format!("{} holds rows for {}, which cannot be moved: {reason}", default.label(), range.bounds()),
                "move them into a partition of that range yourself, and pgretire adopts it",
            ));
        }
        // Without this lock, a statement already routed to the DEFAULT partition would miss its rows or fail.
        session.run(&ddl::lock_parent(parent)).await?;
        if immovable.is_some() {
            return session.run(&attach).await;
        }

        let columns: &str = facts.get("columns");
        let [holder, set_aside] = ddl::set_strays_aside(default, self.table, range, columns);
        session.run(&holder).await?;
        let taken = session.db.execute(&set_aside, &[]).await?;
        // Before the attach no trigger sees the rows again, but only after it does a subscriber.
        let published = facts.get("published");
        if published {
            session.run(&attach).await?;
        }
        if session.db.execute(&ddl::insert_strays(new, columns), &[]).await? != taken {
            return Err(Error::Failed(format!("not all rows from {} arrived in the new partition", default.label())));
        }
        if published { Ok(()) } else { session.run(&attach).await }
    }

    /// No drop reaches expired rows in the DEFAULT partition, so they are reported.
    pub async fn expired_strays(&self, default: &TableName, horizon: Moment) -> Result<Option<Problem>> {
        let query = ddl::has_rows_before(default, &self.table.key_column, &literal(self.table.key, horizon));
        let terms = self.terms(Step::Adopt, Commit::Lazily);
        let found = politely(self.session, terms, &mut Pace::default(), async { Ok(self.probe(&query).await?) }).await;
        let found = match found {
            Ok(Ok(true)) => format!("the DEFAULT partition {} holds expired rows", default.label()),
            Ok(Err(error)) => {
                format!("the DEFAULT partition {} could not be searched for expired rows: {error}", default.label())
            }
            Err(Stop::Failed(error)) => return Err(error),
            Ok(Ok(false)) | Err(_) => return Ok(None),
        };
        Ok(Some(Problem::new(found, "no drop reaches those; delete them by hand or with a sweep")))
    }
}

/// A move is a delete and an insert, and must not look like either to anyone.
fn why_immovable(facts: &Row, strays: i64) -> Option<String> {
    let named = |column| facts.get::<_, Option<&str>>(column);
    if strays > MAX_STRAYS {
        Some("there are more than 10,000".to_owned())
    } else if let Some(key) = named("referencing_key") {
        Some(format!("the foreign key {key} references the table"))
    } else if let Some(trigger) = named("delete_trigger") {
        Some(format!("the DELETE trigger {trigger} would fire"))
    } else if let Some(publication) = named("blind_publication") {
        Some(format!("the publication {publication} does not send both inserts and deletes via the partition root"))
    } else {
        named("insert_trigger")
            .filter(|_| facts.get("published"))
            .map(|trigger| format!("the INSERT trigger {trigger} would fire again"))
    }
}
