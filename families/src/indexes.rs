//! The indexes that keep the cost of guards, claims and listings apart from the size of history.

use std::collections::HashMap;

use pgretire::{Ident, Problem, Result, TableName};
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use crate::names::MAX_IDENTIFIER_BYTES;
use crate::{Batches, MigrationReport};

/// A partial index on the table behind `batches`.
struct Wanted {
    suffix: &'static str,
    key: &'static str,
    predicate: &'static [(&'static str, &'static str)],
}

const ON_BATCHES: [Wanted; 2] = [
    Wanted {
        suffix: "_pgretire_unfinished",
        key: "file_id",
        predicate: &[("counts_frozen_at", "IS NULL"), ("deleted_at", "IS NULL")],
    },
    Wanted {
        suffix: "_pgretire_deleted",
        key: "archive_bucket",
        predicate: &[
            ("deleted_at", "IS NOT NULL"),
            ("retention_expired_at", "IS NULL"),
            ("archive_bucket", "IS NOT NULL"),
        ],
    },
];

impl Wanted {
    /// The text after the table's name, unless `column` cannot name one of the columns.
    fn definition(&self, column: impl Fn(&str) -> Option<String>) -> Option<String> {
        let tests = self.predicate.iter().map(|(name, test)| Some(format!("{} {test}", column(name)?)));
        Some(format!("({}) WHERE {}", column(self.key)?, tests.collect::<Option<Vec<_>>>()?.join(" AND ")))
    }
}

/// A table's or view's columns, each with the plain table and the column that it shows, if it does.
pub(crate) struct Columns(HashMap<String, Option<(TableName, Ident)>>);

impl Columns {
    pub async fn of(db: &Client, relation: &TableName) -> Result<Self> {
        let rows = db.query_typed(sql!("columns_trace"), &[(&relation.to_string(), Type::TEXT)]).await?;
        let columns = rows.iter().map(|row| {
            let text = |name| row.get::<_, Option<&str>>(name);
            let table = text("source_schema").zip(text("source_table")).map(|(s, t)| TableName::new(s, t));
            (row.get("name"), table.zip(text("source_column").map(Ident::new)))
        });
        Ok(Self(columns.collect()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// The table for an index and its definition there, if all its columns are plain ones of one table.
    fn locate(&self, index: &Wanted) -> Option<(&TableName, String)> {
        let source = |name: &str| self.0.get(name)?.as_ref();
        let (table, _) = source(index.key)?;
        let column = |name: &str| source(name).filter(|(of, _)| of == table).map(|(_, column)| column.to_string());
        Some((table, index.definition(column)?))
    }
}

/// Builds what is missing or invalid. The caller holds the migration lock, so no rival is building.
pub(crate) async fn ensure(batches: &Batches, db: &Client, report: &mut MigrationReport) -> Result<()> {
    let view = batches.names.table("batches");
    let columns = Columns::of(db, &view).await?;
    for index in &ON_BATCHES {
        if let Some((table, definition)) = columns.locate(index) {
            report.built.extend(build(db, table, index.suffix, &definition).await?);
        } else {
            let definition = index.definition(|name| Some(name.to_owned())).unwrap_or_default();
            report.notices.push(Problem::new(
                format!("{} does not show plain columns of one plain table, so it cannot be indexed", view.label()),
                format!("see that the table behind it has an index like {definition}"),
            ));
        }
    }

    if batches.config.own_tables.is_none() {
        for row in db.query_typed(&batches.names.place("SELECT * FROM batch.wanted_indexes()"), &[]).await? {
            report.built.extend(build(db, &batches.names.table(row.get(0)), row.get(1), row.get(2)).await?);
        }
    }

    // An index on the parent cannot be built concurrently. New partitions copy their siblings' indexes.
    let (templates, column) = (batches.partitioned_tables().1, batches.template_file_column());
    let parameters = [(&templates as _, Type::TEXT), (&column.as_str() as _, Type::TEXT)];
    for row in db.query_typed(sql!("partitions_unindexed"), &parameters).await? {
        let partition = TableName::new(row.get::<_, &str>(0), row.get::<_, &str>(1));
        let definition = format!("({column}) WHERE {column} IS NULL");
        report.built.extend(build(db, &partition, "_pgretire_fileless", &definition).await?);
    }
    Ok(())
}

/// Returns the index's name if it had to be built.
async fn build(db: &Client, table: &TableName, suffix: &str, definition: &str) -> Result<Option<String>> {
    let index = TableName::new(table.schema.as_str(), index_name(table.name.as_str(), suffix));
    let parameters = [(&table.to_string() as _, Type::TEXT), (&index.to_string() as _, Type::TEXT)];
    match db.query_typed_opt(sql!("index_find"), &parameters).await?.map(|row| row.get(0)) {
        Some(true) => return Ok(None),
        Some(false) => db.batch_execute(&format!("DROP INDEX CONCURRENTLY {index}")).await?,
        None => {}
    }
    db.batch_execute(&format!("CREATE INDEX CONCURRENTLY {} ON {table} {definition}", index.name)).await?;
    Ok(Some(index.label()))
}

/// A long name loses its start, since partitions differ at the end.
fn index_name(table: &str, suffix: &str) -> String {
    let excess = (table.len() + suffix.len()).saturating_sub(MAX_IDENTIFIER_BYTES);
    format!("{}{suffix}", &table[table.ceil_char_boundary(excess)..])
}
