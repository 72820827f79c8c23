//! What the catalog and the registry say about a declared sweep's table.

use deadpool_postgres::ClientWrapper;
use time::OffsetDateTime;

use super::keyset::Keyset;
use super::wrong;
use crate::db::query;
use crate::model::{Error, FamilySpec, Result, TableName};

/// The configured families, which may not be registered yet.
#[derive(Clone, Debug)]
pub(super) struct ConfiguredFamilies {
    names: Vec<String>,
    tables: Vec<String>,
}

impl ConfiguredFamilies {
    pub(super) fn new(families: &[FamilySpec]) -> Self {
        let (names, tables) = families.iter().map(|family| (family.name.clone(), family.table.clone())).unzip();
        Self { names, tables }
    }
}

/// Looked up afresh in each turn, since tables change under a running sweeper.
pub(super) struct Table {
    pub(super) oid: u32,
    pub(super) name: TableName,
    pub(super) keyset: Keyset,
    /// The table and those above it; none unless it is partitioned or a partition.
    pub(super) ancestors: Vec<u32>,
    pub(super) migrated: bool,
}

impl Table {
    pub(super) async fn find(db: &ClientWrapper, spelled: &str) -> Result<Self> {
        let remedy = r#"name a table as SQL would, such as public.users or "App"."Users""#;
        let rows = match query(db, sql!("sweep/table_describe"), &[&spelled]).await {
            // A name that does not parse, is in another database, or in a schema that is closed to the role.
            Err(error) if error.code().is_some_and(|code| matches!(&code.code()[..2], "42" | "0A")) => {
                return Err(wrong("table", format!("{spelled} cannot be looked up: {error}"), remedy));
            }
            rows => rows?,
        };
        let Some(first) = rows.first() else {
            return Err(wrong("table", format!("there is no table {spelled}"), remedy));
        };
        let name = TableName::new(first.get::<_, &str>("schema"), first.get::<_, &str>("name"));
        if matches!(name.schema.as_str(), "pgretire" | "pg_catalog") {
            return Err(wrong("table", format!("{} is not the application's", name.label()), remedy));
        }
        let Some(keyset) = Keyset::from_rows(&rows) else {
            let found = format!("{} is not a table with a primary key", name.label());
            return Err(wrong("table", found, "add one: a sweep walks it to find its place again"));
        };
        Ok(Self {
            oid: first.get("oid"),
            name,
            keyset,
            ancestors: first.get("ancestors"),
            migrated: first.get("migrated"),
        })
    }

    /// A wrong clock must not empty by a condition what the brake keeps from being dropped.
    pub(super) async fn refuse_if_braked(&self, db: &ClientWrapper, now: OffsetDateTime) -> Result<()> {
        if !self.migrated || self.ancestors.is_empty() {
            return Ok(());
        }
        let Some(family) = query(db, sql!("sweep/braked_find"), &[&self.ancestors, &self.oid, &now]).await?.pop()
        else {
            return Ok(());
        };
        Err(Error::refused(
            format!("it waits for the brake of family {}, which went without a run for long", family.get::<_, &str>(0)),
            "check the clock; then run that family, and `pgretire approve` it if the sweep still waits",
        ))
    }

    pub(super) async fn has_cascades(&self, db: &ClientWrapper) -> Result<bool> {
        Ok(!query(db, sql!("sweep/cascades_list"), &[&self.oid]).await?.is_empty())
    }

    /// A foreign key would change a family's rows whatever its retention.
    pub(super) async fn refuse_cascades(&self, db: &ClientWrapper, families: &ConfiguredFamilies) -> Result<()> {
        let reached = query(db, sql!("sweep/cascades_list"), &[&self.oid]).await?;
        let tables: Vec<u32> = reached.iter().map(|row| row.get(0)).collect();
        if tables.is_empty() {
            return Ok(());
        }
        let mut found = query(db, sql!("sweep/configured_find"), &[&tables, &families.names, &families.tables]).await?;
        if found.is_empty() && self.migrated {
            found = query(db, sql!("sweep/registered_find"), &[&tables]).await?;
        }
        let Some(family) = found.first() else { return Ok(()) };
        let keys = reached.iter().filter(|row| row.get::<_, u32>(0) == family.get::<_, u32>(1));
        let key = keys.map(|row| row.get::<_, &str>(1)).min().unwrap_or_default();
        let (table, family) = (self.name.label(), family.get::<_, &str>(0));
        let found = format!("deleting from {table} changes rows of family {family}, through the foreign key {key}");
        Err(wrong("table", found, "make that key NO ACTION or drop it, and let the family's retention remove its rows"))
    }
}
