//! Loading exports into a new table, in one transaction.

mod choose;
mod load;
mod target;

use pgretire::{Bounds, Error, Problem, Result, TableName};
use serde::Serialize;
use tokio_postgres::{Client, Transaction};

use self::load::Loader;
use self::target::Target;
use crate::{Export, Store};

/// What to import. Start from [`Import::new`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Import {
    /// The family's name.
    pub family: String,
    /// The time that the rows are from.
    pub bounds: Bounds,
    /// The table to create, as SQL would spell it.
    pub into: String,
    /// The databases whose exports are wanted, by name or as [`Export::database`] has them. By default, the one
    /// that is imported into if it has any, or else the only one that has.
    pub databases: Vec<String>,
    /// The ids of exports to leave out.
    pub skip: Vec<String>,
    /// Whether to use built-in types in place of the database's own domains, enums and so on. By default that is
    /// done only for those that it lacks.
    pub plain_types: bool,
}

impl Import {
    /// The family's rows of that time, into a new table.
    pub fn new(family: impl Into<String>, bounds: Bounds, into: impl Into<String>) -> Self {
        let (family, into) = (family.into(), into.into());
        Self { family, bounds, into, databases: Vec::new(), skip: Vec::new(), plain_types: false }
    }
}

/// What [`Store::import`] did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Imported {
    /// The new table.
    pub table: TableName,
    /// How many rows it has.
    pub rows: u64,
    /// The exports that they came from, oldest first.
    pub exports: Vec<Export>,
    /// Where the table may not be what one would expect: a column of another type, or time that no export covers.
    pub notices: Vec<String>,
}

impl Store {
    /// Creates a plain table and fills it from the store, which is all that it needs. Every file is checked against
    /// its manifest, and after any failure nothing has changed. `progress` is told the bytes done and the total.
    pub async fn import(
        &self,
        db: &mut Client,
        import: &Import,
        mut progress: impl FnMut(u64, u64) + Send,
    ) -> Result<Imported> {
        if import.bounds.lower >= import.bounds.upper {
            return Err(refused(format!("the range {} is empty", import.bounds), "let it end after it starts"));
        }
        let (exports, mut notices) = self.choose(db, import).await?;
        let transaction = db.transaction().await?;
        // The store may keep the client busy for longer than the role's limit.
        let pin = concat!(sql!("session_pin"), "SET LOCAL idle_in_transaction_session_timeout = '10min'");
        transaction.batch_execute(pin).await?;
        let table = new_name(&transaction, &import.into).await?;
        // As in the export, so that a name prints the same.
        transaction.batch_execute("SET LOCAL search_path = pg_catalog, pg_temp").await?;
        let target = Target::create(&transaction, table, &exports, import.plain_types, &mut notices).await?;

        let (mut done, total) = (0, exports.iter().map(|export| export.bytes).sum());
        let (mut loader, mut rows) = (Loader::new(self, &transaction, &target), 0);
        for export in &exports {
            let advance = |bytes| {
                done += bytes;
                progress(done, total);
            };
            let loaded = loader.load(export, import.bounds, advance, &mut notices).await;
            rows += loaded.map_err(|error| explain(export, &error))?;
        }
        loader.finish().await?;
        transaction.commit().await?;
        Ok(Imported { table: target.table, rows, exports, notices })
    }
}

async fn new_name(db: &Transaction<'_>, spelled: &str) -> Result<TableName> {
    let wrong = |found: String| refused(found, "name a new table as SQL would, such as public.events_2026");
    let row = db.query_one(sql!("table_name"), &[&spelled]).await.map_err(|error| match error.as_db_error() {
        Some(server) => wrong(format!("{spelled:?} cannot be the name of a table: {}", server.message())),
        None => error.into(),
    })?;
    match (row.get::<_, Option<&str>>("schema"), row.get("taken")) {
        (Some(schema), Some(false)) => Ok(TableName::new(schema, row.get::<_, &str>("name"))),
        (_, Some(true)) => Err(wrong(format!("{spelled} exists, and an import touches no table that does"))),
        _ => Err(wrong(format!("{spelled:?} names no one schema and table"))),
    }
}

fn explain(export: &Export, error: &Error) -> Error {
    // A value that a type no longer takes, or a name that is not there.
    let by_type = error.code().is_some_and(|code| matches!(&code.code()[..2], "22" | "23" | "42" | "3F"));
    let remedy = if by_type { "; if a type has changed since the export, try --plain-types" } else { "" };
    Error::Failed(format!("nothing was imported: {}: {error}{remedy}", export.location))
}

fn refused(found: impl Into<String>, remedy: impl Into<String>) -> Error {
    Error::Refused(Problem::new(found, remedy))
}
