-- None of these columns rewrites its table.

ALTER TABLE batch.files
    ADD COLUMN upload_complete boolean NOT NULL DEFAULT true,
    -- The end of the window in which a deletion can be undone. NULL if there is none.
    ADD COLUMN erase_at timestamptz;

ALTER TABLE batch.batches ADD COLUMN erase_at timestamptz;

ALTER TABLE batch.requests
    -- The lease that may answer. NULL once the request is answered.
    ADD COLUMN lease_id bigint,
    ADD COLUMN lease_expires_at timestamptz NOT NULL DEFAULT '-infinity',
    -- How often it was claimed since it was created or retried.
    ADD COLUMN lease_count integer NOT NULL DEFAULT 0;

CREATE SEQUENCE batch.lease_ids;
-- The hash of the owner who was served last. A sequence, since it is neither locked nor rolled back.
CREATE SEQUENCE batch.claim_turn MINVALUE -9223372036854775808;

-- Indexes that `pgretire migrate` builds concurrently, unless they are built here on an empty table.
CREATE FUNCTION batch.wanted_indexes() RETURNS TABLE (table_name text, suffix text, definition text)
LANGUAGE sql IMMUTABLE AS $$
    VALUES ('files', '_pgretire_listed', '(owner, id) WHERE deleted_at IS NULL'),
           ('batches', '_pgretire_listed', '(owner, id) WHERE deleted_at IS NULL'),
           ('batches', '_pgretire_turns',
            '(hashtextextended(owner, 0), id) WHERE counts_frozen_at IS NULL AND deleted_at IS NULL'),
           ('batches', '_pgretire_late', '(archive_bucket) WHERE archive_bucket > created_at'),
           ('requests', '_pgretire_pending', '(batch_id, lease_expires_at, line) WHERE succeeded IS NULL')
$$;

DO $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT 'CREATE INDEX ' || w.table_name || w.suffix || ' ON ' || c.oid::regclass || ' ' || w.definition
        FROM batch.wanted_indexes() w JOIN pg_catalog.pg_class c ON c.relname = w.table_name
        WHERE c.oid IN ('batch.files'::regclass, 'batch.batches'::regclass, 'batch.requests'::regclass)
          AND pg_relation_size(c.oid) = 0
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;
