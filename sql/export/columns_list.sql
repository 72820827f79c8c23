-- The columns of the table $1, each with the type that is left under its domains and one level of array.
WITH RECURSIVE unwrapped (attnum, type, typmod, element, depth) AS (
    SELECT attnum, atttypid, atttypmod, NULL::oid, 0 FROM pg_attribute
    WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT attnum, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END, CASE typtype WHEN 'd' THEN typtypmod ELSE typmod END,
           CASE typtype WHEN 'd' THEN element ELSE typelem END, depth + 1
    FROM unwrapped JOIN pg_type t ON t.oid = type
    WHERE typtype = 'd' OR element IS NULL AND t.oid = (SELECT typarray FROM pg_type WHERE oid = t.typelem)
)
SELECT DISTINCT ON (attnum)
    attname::text AS name, format_type(atttypid, atttypmod) AS type, u.type AS oid, typmod, element, typtype = 'e' AS is_enum,
    -- What holds its values in any database. The names in a reg* type mean nothing elsewhere.
    CASE WHEN typtype = 'e' THEN 'text' || brackets
         WHEN t.oid < 10000 AND typcategory <> 'A' AND typname NOT LIKE 'reg%' THEN format_type(t.oid, typmod) || brackets
         ELSE 'text' END AS plain_type
FROM unwrapped u JOIN pg_attribute a USING (attnum) JOIN pg_type t ON t.oid = u.type,
LATERAL (SELECT CASE WHEN element IS NULL THEN '' ELSE '[]' END) AS suffix (brackets)
WHERE attrelid = $1::text::regclass
ORDER BY attnum, depth DESC
