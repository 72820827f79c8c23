-- Whether planning a query on the table $1 alone may lock its parent, to read the partition's bounds.
-- Never once it is detached, which is when a read of the parent would miss its rows.
SELECT relispartition AND (relkind = 'p' OR current_setting('constraint_exclusion') = 'on')
FROM pg_class WHERE oid = $1::text::regclass
