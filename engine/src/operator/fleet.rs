//! Finding tables, `history` and `forget`: the calls that concern more than an engine's own families.

use futures_util::future::{BoxFuture, try_join_all};

use crate::catalog::discovery;
use crate::db::SILENCE;
use crate::model::{Error, FoundTable, Happening, HistoryEntry, OtherFamily, Problem, Result, TableName, Tables};
use crate::registry::{families, history};
use crate::schedule::Engine;

impl Engine {
    /// The tables that a rule covers, and for each row of a query that names none, why. It writes nothing,
    /// and works before `migrate`. A rule that cannot be followed at all is [`Error::Refused`].
    pub fn find_tables<'a>(&'a self, tables: &'a Tables) -> BoxFuture<'a, Result<Vec<Result<FoundTable, Problem>>>> {
        Box::pin(async {
            let session = self.session().await?;
            let found =
                session.unless_silent(SILENCE, discovery::find(&session, tables, self.settings.guard_timeout)).await?;
            self.keep(session);
            Ok(found)
        })
    }

    /// The tables that SQL means by these names. A name that means none is left out.
    pub async fn resolve_tables(&self, spelled: &[String]) -> Result<Vec<TableName>> {
        let session = self.session().await?;
        let each = try_join_all(spelled.iter().map(|name| discovery::resolve(&session, name)));
        let found = session.unless_silent(SILENCE, each).await?;
        self.keep(session);
        Ok(found.into_iter().flatten().collect())
    }

    /// The families that the registry has and this engine was not given. Another program may have them.
    pub async fn other_families(&self) -> Result<Vec<OtherFamily>> {
        let session = self.migrated_session().await?;
        let others = families::others(&session, &self.names()).await?;
        self.keep(session);
        Ok(others)
    }

    /// The `limit` newest entries of the history, oldest first: of all families, or of one by its name.
    pub async fn history(&self, family: Option<&str>, limit: u32) -> Result<Vec<HistoryEntry>> {
        let session = self.migrated_session().await?;
        let entries = history::list(&session, family, limit.into()).await?;
        self.keep(session);
        Ok(entries)
    }

    /// Takes a family out of the registry, with its rules and promises, and leaves its tables as they are.
    /// Returns how many of those stay detached.
    ///
    /// It is refused for a family of this engine, under a hold on the family, and while a bucket is sealed.
    pub async fn forget(&self, family: &str) -> Result<usize> {
        if self.family(family).is_ok() {
            let found = format!("the family {family:?} is still configured, so the next run would register it again");
            return Err(Error::refused(found, "first take it out of the config file"));
        }
        let session = self.migrated_session().await?;
        session.run("BEGIN; SET LOCAL synchronous_commit TO DEFAULT").await?;
        let detached = families::forget(&session, family).await?;
        history::record(&session, Some(family), Happening::Forgotten, None, "", &self.settings.clock).await?;
        session.run("COMMIT").await?;
        self.keep(session);
        Ok(detached as usize)
    }
}
