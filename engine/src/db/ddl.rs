//! The statements that name a user's table. Names arrive quoted by their types, and bounds as the
//! server or the calendar printed them.

use postgres_protocol::escape::escape_literal;

use crate::model::{Bucket, Ident, Range, TableName};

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

/// Never with `CASCADE`: what depends on a table holds it.
pub(crate) fn drop(tables: &[&TableName]) -> String {
    format!("DROP TABLE {}", list(tables))
}

/// Refuses every INSERT and UPDATE, and scans nothing. It waits for the table's open transactions.
pub(crate) fn seal(table: &TableName) -> String {
    format!("ALTER TABLE {table} ADD CONSTRAINT pgretire_bucket_retiring CHECK (false) NOT VALID")
}

pub(crate) fn unseal(table: &TableName) -> String {
    format!("ALTER TABLE {table} DROP CONSTRAINT pgretire_bucket_retiring")
}

/// A check that spares an attach its scan, and the statement that removes it again.
pub(crate) fn prove_bounds(table: &TableName, key: &Ident, range: &Range) -> [String; 2] {
    [
        format!("ALTER TABLE {table} ADD CONSTRAINT pgretire_bounds CHECK ({})", in_range(key, range)),
        format!("ALTER TABLE {table} DROP CONSTRAINT pgretire_bounds"),
    ]
}

/// Keeps out vacuum and all DDL, in a mode that no reader or writer queues behind.
pub(crate) fn lock_out_ddl(parent: Option<&TableName>, tables: &[&TableName]) -> String {
    let parent = parent.map(|parent| format!("ONLY {parent}, ")).unwrap_or_default();
    format!("LOCK TABLE {parent}{} IN SHARE UPDATE EXCLUSIVE MODE", list(tables))
}

/// `ONLY`, or every partition would be locked too. `wait` is `NOWAIT` or nothing.
pub(crate) fn lock_parent(parent: &TableName, wait: &str) -> String {
    format!("LOCK TABLE ONLY {parent} IN ACCESS EXCLUSIVE MODE {wait}")
}

pub(crate) fn lock_exclusively(tables: &[&TableName], wait: &str) -> String {
    format!("LOCK TABLE {} IN ACCESS EXCLUSIVE MODE {wait}", list(tables))
}

/// Fails unless each name still means that OID. No table lock keeps a schema from being renamed.
pub(crate) fn require_identity<'a>(tables: impl Iterator<Item = (&'a TableName, u32)>) -> String {
    let same: Vec<_> =
        tables.map(|(name, oid)| format!("{}::regclass = {oid}::oid", escape_literal(&name.to_string()))).collect();
    format!("SELECT pgretire.require({}, 'another table has taken its name')", same.join(" AND "))
}

pub(crate) fn has_referencing_rows(referencing: &TableName, partition: &TableName, joined_on: &str) -> String {
    format!("SELECT EXISTS (SELECT 1 FROM {referencing} r JOIN {partition} p ON {joined_on})")
}

/// Has the server cache the bounds of these tables.
pub(crate) fn load_bounds(tables: &[u32]) -> String {
    format!("SELECT count(pg_get_partition_constraintdef(oid)) > 0 FROM unnest(ARRAY{tables:?}::oid[]) AS oid")
}

pub(crate) fn has_rows_before(table: &TableName, key: &Ident, literal: &str) -> String {
    format!("SELECT EXISTS (SELECT 1 FROM {table} WHERE {key} < {literal})")
}

pub(crate) fn count_strays(default: &TableName, key: &Ident, range: &Range, limit: i64) -> String {
    format!("SELECT count(*) FROM (SELECT 1 FROM {default} WHERE {} LIMIT {limit}) strays", in_range(key, range))
}

pub(crate) fn set_strays_aside(default: &TableName, key: &Ident, range: &Range, columns: &str) -> String {
    format!(
        "CREATE TEMPORARY TABLE pgretire_strays ON COMMIT DROP AS SELECT {columns} FROM {default} WITH NO DATA;
         WITH strays AS (DELETE FROM {default} WHERE {} RETURNING {columns})
         INSERT INTO pg_temp.pgretire_strays SELECT * FROM strays",
        in_range(key, range)
    )
}

pub(crate) fn insert_strays(table: &TableName, columns: &str) -> String {
    format!(
        "WITH arrived AS (
             INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE SELECT * FROM pg_temp.pgretire_strays RETURNING 1)
         SELECT pgretire.require(count(*) = (SELECT count(*) FROM pg_temp.pgretire_strays),
                                 'not all rows from the DEFAULT partition arrived') FROM arrived"
    )
}

pub(crate) fn partman_tables(part_config: &TableName) -> String {
    format!("SELECT parent_table::text FROM {part_config}")
}

fn in_range(key: &Ident, Range { from, to }: &Range) -> String {
    let ends = [(">=", &from.literal), ("<", &to.literal)].into_iter();
    let closed = ends.filter(|(_, literal)| !matches!(literal.as_str(), "MINVALUE" | "MAXVALUE"));
    closed
        .fold(format!("{key} IS NOT NULL"), |sql, (operator, literal)| format!("{sql} AND {key} {operator} {literal}"))
}

fn list(tables: &[&TableName]) -> String {
    tables.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}
