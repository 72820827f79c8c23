//! Finding wrong settings before anything is touched.

use std::collections::HashMap;

use crate::catalog::{Reads, Table};
use crate::db::Session;
use crate::model::{ConfigError, Error, Result, Rule};
use crate::registry::families;
use crate::retire::reads_parent;
use crate::schedule::{Engine, Family};

impl Engine {
    /// Checks each family's table, key, time zone and guards against the database, and returns the
    /// wrong settings. It writes nothing, and works before the schema is installed or upgraded.
    ///
    /// A tick finds a wrong table too, and a guard that cannot run holds its buckets; this only
    /// finds them sooner.
    pub async fn validate(&self) -> Result<Vec<ConfigError>> {
        let session = self.session().await?;
        let migrated = match self.is_migrated(&session).await {
            Err(Error::NotMigrated { .. }) => false,
            migrated => migrated?,
        };
        let mut wrong = Vec::new();
        let (mut owners, mut ancestries) = (HashMap::new(), Vec::new());
        for family in &self.families {
            match self.validate_family(&session, family, migrated).await {
                Ok(table) => {
                    wrong.extend(owners.insert(table.oid, &family.spec.name).map(|other| {
                        family.spec.wrong(
                            "table",
                            format!("the family {other} has this table too"),
                            "keep one of the two",
                        )
                    }));
                    ancestries.extend(table.above.into_iter().map(|above| (&family.spec, above)));
                }
                Err(Error::Config(error)) => {
                    wrong.push(ConfigError { section: Some(family.spec.name.clone()), ..error })
                }
                Err(error) => return Err(error),
            }
        }
        wrong.extend(
            ancestries.iter().filter_map(|(spec, above)| Some(spec.inside(owners.get(above)?, "keep one of the two"))),
        );
        self.keep(session);
        Ok(wrong)
    }

    async fn validate_family(&self, session: &Session, family: &Family, migrated: bool) -> Result<Table> {
        if family.spec.time_zone != "UTC" {
            family.enter_time_zone(session).await?;
        }
        let table = Table::describe(session, &family.spec).await?;
        if migrated {
            families::refuse_rivals(session, &family.spec, &table).await?;
        }
        for guard in &family.spec.guards {
            session.run("BEGIN READ ONLY").await?;
            let validated = guard.validate(session, &table.name).await;
            let key = match guard.rule() {
                Rule::Unfinished(_) => Some("unfinished"),
                Rule::Guard(_) => Some("guard"),
                _ => None,
            };
            let key = key.filter(|_| validated.is_ok() && family.spec.grace.is_some());
            let unsound = key.is_some() && Reads::so_far(session, &table).await?.parent;
            session.run("ROLLBACK").await?;
            validated?;
            if let Some(key) = key.filter(|_| unsound) {
                return Err(ConfigError::new(None, key, reads_parent(&table.name)).into());
            }
        }
        Ok(table)
    }
}
