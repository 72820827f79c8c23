//! The statements with which `convert` names a user's table. Definitions arrive as the server printed them.

use postgres_protocol::escape::escape_literal;

use crate::model::{Edge, Ident, TableName};

/// Proves to the attach that every row is below the first partition's bound.
pub(crate) const BOUND: &str = "pgretire_convert_bound";

/// The rows with no time; those at or past the last edge; and the number of edges that the latest other row has reached.
pub(crate) fn survey_rows(table: &TableName, key: &str, edges: &[Edge]) -> String {
    let (first, last) = (&edges[0].literal, &edges[edges.len() - 1].literal);
    let cases: String = edges
        .iter()
        .enumerate()
        .map(|(passed, edge)| format!(" WHEN {key} < {} THEN {passed}", edge.literal))
        .collect();
    format!(
        "SELECT count(*) FILTER (WHERE {key} IS NULL), count(*) FILTER (WHERE {key} >= {last}), coalesce(max(CASE{cases} END), 0)
         FROM {table} WHERE {key} IS NULL OR {key} >= {first}"
    )
}

pub(crate) fn has_only_rows_before(table: &TableName, key: &str, literal: &str) -> String {
    format!("SELECT EXISTS (SELECT 1 FROM {table}) AND NOT EXISTS (SELECT 1 FROM {table} WHERE {key} >= {literal})")
}

/// Counts, up to `limit`, the rows that `condition` selects.
pub(crate) fn count_rows(table: &TableName, condition: &str, limit: u128) -> String {
    format!("SELECT count(*) FROM (SELECT 1 FROM {table} WHERE {condition} LIMIT {limit}) counted")
}

/// For the index that is built next. Without a tablespace it is the database's, whatever the role has set.
pub(crate) fn use_tablespace(tablespace: Option<&str>) -> String {
    format!("SET default_tablespace = {}", escape_literal(tablespace.unwrap_or_default()))
}

pub(crate) fn build_unique_index(index: &TableName, table: &TableName, definition: &str) -> String {
    format!("CREATE UNIQUE INDEX CONCURRENTLY {} ON {table} {definition}", index.name)
}

pub(crate) fn drop_unfinished_index(index: &TableName) -> String {
    format!("DROP INDEX CONCURRENTLY IF EXISTS {index}")
}

pub(crate) fn add_bound(table: &TableName, condition: &str) -> String {
    format!("ALTER TABLE {table} ADD CONSTRAINT {BOUND} CHECK ({condition}) NOT VALID")
}

pub(crate) fn validate_bound(table: &TableName) -> String {
    format!("ALTER TABLE {table} VALIDATE CONSTRAINT {BOUND}")
}

/// Fails unless the catalog is as it was when `fingerprint` was taken. With `None`, it takes one.
pub(crate) fn compare_fingerprint(table: u32, fingerprint: Option<&str>) -> String {
    format!("EXECUTE pgretire_fingerprint({table}, {})", fingerprint.map_or("NULL".to_owned(), escape_literal))
}

/// `kind` is `TABLE` or `INDEX`. An index takes its constraint along.
pub(crate) fn rename(kind: &'static str, from: &TableName, to: &TableName) -> String {
    format!("ALTER {kind} {from} RENAME TO {}", to.name)
}

pub(crate) fn set_not_null(table: &TableName, column: &str) -> String {
    format!("ALTER TABLE {table} ALTER {column} SET NOT NULL")
}

/// Constraints are left out, since LIKE would make a valid check of one that is not.
pub(crate) fn create_parent(parent: &TableName, like: &TableName, key: &str, tablespace: Option<&str>) -> String {
    let tablespace = tablespace.map(|name| format!(" TABLESPACE {}", Ident::new(name))).unwrap_or_default();
    format!(
        "CREATE TABLE {parent} (LIKE {like} INCLUDING DEFAULTS INCLUDING GENERATED INCLUDING STORAGE \
         INCLUDING COMPRESSION INCLUDING COMMENTS) PARTITION BY RANGE ({key}){tablespace}"
    )
}

pub(crate) fn drop_key(table: &TableName, index: &TableName, is_constraint: bool) -> String {
    match is_constraint {
        true => format!("ALTER TABLE {table} DROP CONSTRAINT {}", index.name),
        false => format!("DROP INDEX {index}"),
    }
}

pub(crate) fn make_constraint(table: &TableName, index: &TableName, is_primary: bool) -> String {
    let kind = if is_primary { "PRIMARY KEY" } else { "UNIQUE" };
    format!("ALTER TABLE {table} ADD CONSTRAINT {0} {kind} USING INDEX {0}", index.name)
}

pub(crate) fn identify_rows_by(table: &TableName, index: &TableName) -> String {
    format!("ALTER TABLE {table} REPLICA IDENTITY USING INDEX {}", index.name)
}

pub(crate) fn cluster_on(table: &TableName, index: &TableName) -> String {
    format!("ALTER TABLE {table} CLUSTER ON {}", index.name)
}

/// `ONLY`, so that nothing is ever built: the partition's index is attached by name.
pub(crate) fn add_parent_constraint(parent: &TableName, index: &TableName, definition: &str) -> String {
    format!("ALTER TABLE ONLY {parent} ADD CONSTRAINT {} {definition}", index.name)
}

pub(crate) fn create_parent_index(parent: &TableName, index: &TableName, is_unique: bool, definition: &str) -> String {
    format!("CREATE {}INDEX {} ON ONLY {parent} {definition}", if is_unique { "UNIQUE " } else { "" }, index.name)
}

pub(crate) fn attach_index(parent: &TableName, index: &TableName) -> String {
    format!("ALTER INDEX {parent} ATTACH PARTITION {index}")
}

/// Detaches `first`, and copies into it the rows of the other partitions, unless there are more than `limit`.
pub(crate) fn gather_rows(parent: &TableName, first: &TableName, columns: &str, limit: u128) -> Vec<String> {
    let counted = count_rows(parent, "true", limit + 1);
    let show_all = |table| format!("ALTER TABLE {table} DISABLE ROW LEVEL SECURITY, NO FORCE ROW LEVEL SECURITY");
    vec![
        format!("ALTER TABLE {parent} DETACH PARTITION {first}"),
        show_all(parent),
        show_all(first),
        format!("SELECT pgretire.require(({counted}) <= {limit}, '{TOO_MANY_ROWS}')"),
        // A table with checks pending cannot be altered.
        "SET CONSTRAINTS ALL IMMEDIATE".to_owned(),
        format!("INSERT INTO {first} ({columns}) OVERRIDING SYSTEM VALUE SELECT {columns} FROM {parent}"),
    ]
}

/// The message with which [`gather_rows`] fails at its limit.
pub(crate) const TOO_MANY_ROWS: &str = "too many rows would have to move";

pub(crate) fn analyze(table: &TableName) -> String {
    format!("ANALYZE {table}")
}
