//! The statements that name a user's table. Names arrive quoted by their types, and bounds as the
//! server or the calendar printed them.

use postgres_protocol::escape::escape_literal;

use crate::model::{Bucket, Ident, Range, TableName};

/// `INCLUDING ALL` builds the indexes now, and not under the locks of the attach.
pub(crate) fn create_like(new: &TableName, parent: &TableName, unlogged: bool, storage: &str) -> String {
    let kind = if unlogged { "UNLOGGED TABLE" } else { "TABLE" };
    format!("CREATE {kind} {new} (LIKE {parent} INCLUDING ALL EXCLUDING IDENTITY EXCLUDING STATISTICS){storage}")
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
    format!(
        "ALTER TABLE {table} DROP CONSTRAINT pgretire_bucket_retiring; DROP TRIGGER IF EXISTS pgretire_export ON {table}"
    )
}

/// `ALWAYS`, since a subscription's deletions make an export stale too.
pub(crate) fn note_deletions(table: &TableName) -> String {
    format!(
        "CREATE OR REPLACE TRIGGER pgretire_export AFTER DELETE ON {table} \
         FOR EACH ROW EXECUTE FUNCTION pgretire.note_deletion(); \
         ALTER TABLE {table} ENABLE ALWAYS TRIGGER pgretire_export"
    )
}

/// Fails unless the export, which the drop has marked as kept, still has what the locked table has.
pub(crate) fn require_export(id: i64, table: u32) -> String {
    format!(
        "SELECT pgretire.require((SELECT state = 'kept' AND contents = pgretire.contents_of({table}::oid) \
         FROM pgretire.exports WHERE id = {id}), 'its export no longer matches it')"
    )
}

pub(crate) fn has_row_count(table: &TableName, rows: i64) -> String {
    format!("SELECT count(*) = {rows} FROM {table}")
}

pub(crate) fn lock_for_reading(table: &TableName) -> String {
    format!("LOCK TABLE {table} IN ACCESS SHARE MODE")
}

/// Shows a detached table without a seal to be pgretire's, also after a dump and restore.
pub(crate) fn mark_detached(table: &TableName) -> String {
    format!(
        "ALTER TABLE {table} DROP CONSTRAINT IF EXISTS pgretire_detached, \
         ADD CONSTRAINT pgretire_detached CHECK (true) NOT VALID"
    )
}

pub(crate) fn drop_if_there(table: &TableName, constraint: &'static str) -> String {
    format!("ALTER TABLE {table} DROP CONSTRAINT IF EXISTS {constraint}")
}

/// A check that spares an attach its scan of the DEFAULT partition, and the statement that validates it.
pub(crate) fn narrow_default(default: &TableName, key: &str, range: &Range) -> [String; 2] {
    [
        format!(
            "{}, ADD CONSTRAINT pgretire_no_strays CHECK (NOT ({})) NOT VALID",
            drop_if_there(default, "pgretire_no_strays"),
            in_range(key, range)
        ),
        format!("ALTER TABLE {default} VALIDATE CONSTRAINT pgretire_no_strays"),
    ]
}

/// With row security off, the server refuses to validate a foreign key to a table that forces it.
pub(crate) fn with_row_security(statements: &str) -> String {
    format!("SET LOCAL row_security = on; {statements}; SET LOCAL row_security = off")
}

/// Lets the owner of these tables see all of their rows, while `statements` run under their locks.
pub(crate) fn without_forced_row_security(tables: &[&TableName], statements: &str) -> String {
    tables.iter().fold(statements.to_owned(), |inner, table| {
        format!(
            "ALTER TABLE {table} NO FORCE ROW LEVEL SECURITY; {inner}; ALTER TABLE {table} FORCE ROW LEVEL SECURITY"
        )
    })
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

pub(crate) fn count_strays(default: &TableName, key: &str, range: &Range, limit: i64) -> String {
    format!("SELECT count(*) FROM (SELECT 1 FROM {default} WHERE {} LIMIT {limit}) strays", in_range(key, range))
}

/// An unlogged table is not published, and unlike a temporary one it needs no further privilege.
pub(crate) fn set_strays_aside(
    default: &TableName,
    key: &str,
    range: &Range,
    columns: &str,
    aside: &TableName,
    limit: i64,
) -> String {
    format!(
        "SELECT pgretire.require(({}) <= {limit}, 'too many rows would have to leave the DEFAULT partition');
         CREATE UNLOGGED TABLE {aside} AS SELECT {columns} FROM {default} WITH NO DATA;
         WITH strays AS (DELETE FROM {default} WHERE {} RETURNING {columns}) INSERT INTO {aside} SELECT * FROM strays",
        count_strays(default, key, range, limit + 1),
        in_range(key, range)
    )
}

pub(crate) fn insert_strays(table: &TableName, columns: &str, aside: &TableName) -> String {
    format!(
        "WITH arrived AS (INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE SELECT * FROM {aside} RETURNING 1)
         SELECT pgretire.require(count(*) = (SELECT count(*) FROM {aside}),
                                 'not all rows from the DEFAULT partition arrived') FROM arrived;
         DROP TABLE {aside}"
    )
}

pub(crate) fn has_rows(tables: &[&TableName], condition: &str) -> String {
    let each: Vec<_> = tables.iter().map(|table| format!("EXISTS (SELECT 1 FROM {table} WHERE {condition})")).collect();
    format!("SELECT {}", each.join(" OR "))
}

/// The first key in `$2` whose fellow in `$1` is below it.
pub(crate) fn first_lower_key(key_type: &str) -> String {
    format!("SELECT b FROM unnest($1::text[], $2::text[]) keys (a, b) WHERE a::{key_type} < b::{key_type} LIMIT 1")
}

/// The time of the key `$1`. The FROM list is parsed first, and so gives the parameter its type.
pub(crate) fn key_to_time(expression: &str, key_type: &str) -> String {
    format!(
        "SELECT CASE WHEN at < '0002-01-01' THEN '-infinity' WHEN at > '9000-01-01' THEN 'infinity' ELSE at END
         FROM (SELECT $1::{key_type}) AS pgretire_key, (SELECT (\n{expression}\n)::timestamptz OFFSET 0) AS converted (at)"
    )
}

pub(crate) fn time_to_key(expression: &str, key_type: &str) -> String {
    format!("SELECT (\n{expression}\n)::{key_type}::text FROM (SELECT $1::timestamptz) AS pgretire_time (pgretire_at)")
}

/// The first of the instants `$1` for which a key over the columns `inputs` is below its fellow in the array `keys`.
pub(crate) fn first_lagging_edge(key: &str, inputs: &str, keys: &str) -> String {
    format!(
        "SELECT min(pgretire_edge) FROM unnest($1, {keys}) AS edges (pgretire_edge, pgretire_key), LATERAL (SELECT {inputs}) AS inputs
         WHERE {key} < pgretire_key"
    )
}

/// Moves a bucket's detached table into a schema, or with `None` back from it.
pub(crate) fn move_table(bucket: i32, schema: Option<&Ident>) -> String {
    format!(
        "SELECT pgretire.move_table({bucket}, {})",
        schema.map_or("NULL".to_owned(), |it| escape_literal(it.as_str()))
    )
}

/// Whether pg_partman keeps the expired tables of the parent `$1`, if it manages that.
pub(crate) fn partman_keeps_tables(part_config: &TableName) -> String {
    format!(
        "SELECT retention IS NULL OR retention_keep_table OR retention_schema IS NOT NULL FROM {part_config} WHERE parent_table = $1"
    )
}

pub(crate) fn in_range(key: &str, Range { from, to }: &Range) -> String {
    let ends = [(">=", &from.literal), ("<", &to.literal)].into_iter();
    let closed = ends.filter(|(_, literal)| !matches!(literal.as_str(), "MINVALUE" | "MAXVALUE"));
    closed
        .fold(format!("{key} IS NOT NULL"), |sql, (operator, literal)| format!("{sql} AND {key} {operator} {literal}"))
}

fn list(tables: &[&TableName]) -> String {
    tables.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}
