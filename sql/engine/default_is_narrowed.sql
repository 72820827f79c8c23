-- Whether the DEFAULT partition $1 has the check that spares an attach its scan.
SELECT EXISTS (SELECT 1 FROM pg_constraint WHERE conrelid = $1 AND conname = 'pgretire_no_strays')
