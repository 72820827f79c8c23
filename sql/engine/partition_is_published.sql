-- Whether any publication lists a partition by itself.
SELECT EXISTS (SELECT 1 FROM pg_publication_rel WHERE (SELECT relispartition FROM pg_class WHERE oid = prrelid))
