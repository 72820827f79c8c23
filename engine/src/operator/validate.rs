//! Finding wrong settings before anything is touched.

use std::collections::HashMap;

use tokio_postgres::error::SqlState;

use crate::catalog::Table;
use crate::db::{SILENCE, Session};
use crate::model::{ConfigError, Error, Result};
use crate::provision::{Calendar, Inventory};
use crate::registry::families;
use crate::schedule::{Engine, Family, Refusal};

impl Engine {
    /// Checks each family's table, key, time zone and guards against the database, and returns the
    /// wrong settings. It writes nothing, and works before the schema is installed or upgraded.
    ///
    /// From then on this engine retires nothing in such a family, and reports it as failing, until the database
    /// agrees with its settings. A wrong guard does not stop creating ahead in a family that has run before.
    /// Without this call, a tick finds a wrong table too, and a guard that cannot run holds its buckets.
    pub async fn validate(&self) -> Result<Vec<ConfigError>> {
        let session = self.session().await?;
        let wrong = session.unless_silent(SILENCE, Box::pin(self.find_mistakes(&session))).await?;
        self.keep(session);
        Ok(wrong)
    }

    async fn find_mistakes(&self, session: &Session) -> Result<Vec<ConfigError>> {
        let migrated = match self.is_migrated(session).await {
            Err(Error::NotMigrated { .. }) => false,
            migrated => migrated?,
        };
        let (mut wrong, mut tables) = (Vec::new(), Vec::new());
        for family in &self.families {
            match self.validate_family(session, family, migrated).await {
                Ok(Some(table)) => tables.push((family, table)),
                Ok(None) => family.refuse(Some(Refusal::Own)),
                Err(Error::Config(error)) => {
                    family.refuse(Some(Refusal::Own));
                    wrong.push(ConfigError { section: Some(family.spec.name.clone()), ..error });
                }
                // A guard's table is being altered. Each visit tries again.
                Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => family.refuse(Some(Refusal::Own)),
                Err(error) => return Err(error),
            }
        }
        for (family, error) in conflicts(&tables) {
            family.refuse(Some(Refusal::Conflict(error.clone())));
            wrong.push(error);
        }
        Ok(wrong)
    }

    /// `None` for a plain table that waits for `convert`. Its settings are right, and each tick says what it lacks.
    async fn validate_family(&self, session: &Session, family: &Family, migrated: bool) -> Result<Option<Table>> {
        if family.spec.time_zone != "UTC" {
            family.enter_time_zone(session).await?;
        }
        if family.spec.column.is_some() && Table::describe_plain(session, &family.spec).await?.is_some() {
            return Ok(None);
        }
        let table = Table::describe(session, &family.spec).await?;
        if migrated {
            families::refuse_rivals(session, &family.spec, &table).await?;
        }
        if table.key.needs_trial() {
            family.enter_time_zone(session).await?;
            let cx = family.context(session, &self.settings, &table, None);
            let now = session.row("SELECT coalesce($1, now())", &[&self.settings.clock.now()]).await?.get(0);
            let trial = async { Calendar::read(cx, Inventory::read(cx, false, 0).await?.taken(now), now).await };
            trial.await.map_err(|error| match error {
                Error::Refused(problem) => ConfigError::new(None, "key", problem).into(),
                other => other,
            })?;
        }
        family.validate_rules(session, &table).await?;
        Ok(Some(table))
    }
}

/// Both of each two families that share rows, since either may be the one with the wrong retention.
fn conflicts<'a>(tables: &[(&'a Family, Table)]) -> Vec<(&'a Family, ConfigError)> {
    let (mut owners, mut found, remedy) = (HashMap::new(), Vec::new(), "keep one of the two");
    let sharing = |family: &'a Family, other: &Family| {
        (family, family.spec.wrong("table", format!("the family {} has this table too", other.spec.name), remedy))
    };
    for &(family, ref table) in tables {
        if let Some(other) = owners.insert(table.oid, family) {
            found.extend([sharing(other, family), sharing(family, other)]);
        }
    }
    for &(inner, ref table) in tables {
        for &outer in table.above.iter().filter_map(|above| owners.get(above)) {
            let contains = format!("it contains the table of the family {}", inner.spec.name);
            found.extend([
                (inner, inner.spec.inside(&outer.spec.name, remedy)),
                (outer, outer.spec.wrong("table", contains, remedy)),
            ]);
        }
    }
    found
}
