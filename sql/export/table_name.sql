-- The schema and the name that a new table spelled $1 would have, and whether that spelling means something already.
SELECT CASE cardinality(parts) WHEN 1 THEN current_schema()::text WHEN 2 THEN parts[1] END AS schema,
       parts[cardinality(parts)]::name::text AS name,
       CASE WHEN cardinality(parts) <= 2 THEN pg_catalog.to_regclass($1) IS NOT NULL END AS taken
FROM pg_catalog.parse_ident($1) AS parts
