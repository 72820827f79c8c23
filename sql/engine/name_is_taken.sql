-- Whether the schema $1 has a relation or a type named $2.
SELECT EXISTS (SELECT 1 FROM pg_class WHERE relnamespace = n.oid AND relname = $2::text::name)
    OR EXISTS (SELECT 1 FROM pg_type WHERE typnamespace = n.oid AND typname = $2::text::name)
FROM pg_namespace n WHERE n.nspname = $1::text::name
