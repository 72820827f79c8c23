-- The first of the families named $2, with tables $3, whose table is among $1.
SELECT name, to_regclass(spelled)::oid
FROM unnest($2::text[], $3::text[]) AS family (name, spelled)
WHERE to_regclass(spelled)::oid = ANY ($1) LIMIT 1
