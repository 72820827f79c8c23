//! The statements that name a user's table. Names arrive quoted by their types, and bounds as the
//! server or the calendar printed them.

use crate::calendar::Range;
use crate::table::Table;
use crate::{Bucket, Ident, TableName};

/// `INCLUDING ALL` builds the indexes now, and not under the locks of the attach.
pub(crate) fn create_like(new: &TableName, parent: &TableName, partition_by: Option<&str>, storage: &str) -> String {
    let partition_by = partition_by.map(|key| format!(" PARTITION BY {key}")).unwrap_or_default();
    format!(
        "CREATE TABLE {new} (LIKE {parent} INCLUDING ALL EXCLUDING IDENTITY EXCLUDING STATISTICS){partition_by}{storage}"
    )
}

pub(crate) fn attach(parent: &TableName, table: &TableName, clause: &str) -> String {
    format!("ALTER TABLE {parent} ATTACH PARTITION {table} {clause}")
}

/// `how` is `CONCURRENTLY`, `FINALIZE` or nothing.
pub(crate) fn detach(bucket: &Bucket, how: &str) -> String {
    format!("ALTER TABLE {} DETACH PARTITION {} {how}", bucket.parent, bucket.table)
}

/// Never with `CASCADE`: what depends on the table holds it.
pub(crate) fn drop(table: &TableName) -> String {
    format!("DROP TABLE {table}")
}

/// Waits for vacuum, in a mode that no reader or writer queues behind, before the locks that they do.
pub(crate) fn lock_out_vacuum(parent: &TableName, partitions: &[&TableName]) -> String {
    let partitions: String = partitions.iter().map(|table| format!(", {table}")).collect();
    format!("LOCK TABLE ONLY {parent}{partitions} IN SHARE UPDATE EXCLUSIVE MODE")
}

/// `ONLY`, or every partition would be locked too.
pub(crate) fn lock_parent(parent: &TableName) -> String {
    format!("LOCK TABLE ONLY {parent} IN ACCESS EXCLUSIVE MODE")
}

pub(crate) fn lock_out_writers(table: &TableName) -> String {
    format!("LOCK TABLE {table} IN EXCLUSIVE MODE")
}

pub(crate) fn has_referencing_rows(referencing: &TableName, partition: &TableName, joined_on: &str) -> String {
    format!("SELECT EXISTS (SELECT 1 FROM {referencing} r JOIN {partition} p ON {joined_on})")
}

pub(crate) fn has_rows_before(table: &TableName, key: &Ident, literal: &str) -> String {
    format!("SELECT EXISTS (SELECT 1 FROM {table} WHERE {key} < {literal})")
}

fn rows_in(default: &TableName, Table { key_column: key, .. }: &Table, range: &Range) -> String {
    format!("{default} WHERE {key} >= {} AND {key} < {}", range.from.literal, range.to.literal)
}

pub(crate) fn count_strays(default: &TableName, table: &Table, range: &Range, limit: i64) -> String {
    format!("SELECT count(*) FROM (SELECT 1 FROM {} LIMIT {limit}) strays", rows_in(default, table, range))
}

/// Two statements: the second reports how many rows it took.
pub(crate) fn set_strays_aside(default: &TableName, table: &Table, range: &Range, columns: &str) -> [String; 2] {
    [
        format!(
            "CREATE TEMPORARY TABLE pgretire_strays ON COMMIT DROP AS SELECT {columns} FROM {default} WITH NO DATA"
        ),
        format!(
            "WITH strays AS (DELETE FROM {} RETURNING {columns}) INSERT INTO pg_temp.pgretire_strays SELECT * FROM strays",
            rows_in(default, table, range)
        ),
    ]
}

pub(crate) fn insert_strays(new: &TableName, columns: &str) -> String {
    format!("INSERT INTO {new} ({columns}) OVERRIDING SYSTEM VALUE SELECT * FROM pg_temp.pgretire_strays")
}

pub(crate) fn partman_tables(part_config: &TableName) -> String {
    format!("SELECT parent_table::text FROM {part_config}")
}
