-- The statements that remove what a conversion adds to the table $1 before its swap. A finished wide index refuses
-- nothing that the old key allows, and may have taken hours, so it stays if $2 is NULL or names it.
SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname) AS statement
FROM pg_constraint WHERE conrelid = $1 AND conname = 'pgretire_convert_bound'
UNION ALL
SELECT format('DROP INDEX %s', indexrelid::regclass)
FROM pg_index JOIN pg_class ON oid = indexrelid
WHERE indrelid = $1 AND relname ~ '^pgretire_(wide|narrow)_'
  AND NOT (indisvalid AND relname ~ '^pgretire_wide_' AND coalesce(relname::text = ANY ($2::text[]), true))
