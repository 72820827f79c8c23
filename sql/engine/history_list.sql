-- The $2 newest entries, oldest first: of the family $1 and of everything, or with NULL all.
SELECT *, table_schema AS schema, table_name AS name FROM (
    (SELECT * FROM pgretire.history_entries WHERE $1::text IS NULL ORDER BY id DESC LIMIT $2)
    UNION ALL
    (SELECT * FROM pgretire.history_entries WHERE family = $1 ORDER BY id DESC LIMIT $2)
    UNION ALL
    (SELECT * FROM pgretire.history_entries WHERE family IS NULL AND $1 IS NOT NULL ORDER BY id DESC LIMIT $2)
    ORDER BY id DESC LIMIT $2
) newest ORDER BY id
