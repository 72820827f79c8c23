-- Apart from V4, which rewrites the registry: the writers that wait for that must already run this.
CREATE OR REPLACE FUNCTION pgretire.try_admit(family text, instant timestamptz) RETURNS text
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    bucket_id integer;
    bucket_state text;
BEGIN
    IF pg_is_in_recovery() THEN
        RAISE 'pgretire cannot protect a bucket on a standby'
            USING ERRCODE = 'read_only_sql_transaction', CONSTRAINT = 'pgretire_unprotected',
                  HINT = 'Run this transaction on the primary.';
    END IF;

    SELECT b.id, b.state INTO bucket_id, bucket_state
    FROM pgretire.buckets b
    WHERE b.family = try_admit.family AND b.state <> 'retired'
      AND b.lower_bound <= instant AND b.upper_bound > instant
    ORDER BY b.lower_bound DESC LIMIT 1;

    IF FOUND THEN
        IF bucket_state <> 'active' THEN
            RETURN bucket_state;
        END IF;
        -- An assignment skips the executor, which PERFORM would start.
        bucket_state := pg_advisory_xact_lock_shared(1885827585, bucket_id);
        IF current_setting('transaction_isolation') IN ('read committed', 'read uncommitted') THEN
            -- A new statement, so it sees a fence that committed during the wait.
            SELECT b.state INTO bucket_state FROM pgretire.buckets b WHERE b.id = bucket_id;
        ELSIF current_setting('transaction_read_only')::boolean THEN
            RAISE 'pgretire cannot protect a bucket in a read-only transaction above READ COMMITTED'
                USING ERRCODE = 'read_only_sql_transaction', CONSTRAINT = 'pgretire_unprotected',
                      HINT = 'Use READ COMMITTED, or a transaction that may write.';
        ELSE
            -- The snapshot may predate a fence. Locking the row turns that into error 40001.
            SELECT b.state INTO bucket_state FROM pgretire.buckets b WHERE b.id = bucket_id FOR SHARE;
        END IF;
        IF bucket_state = 'retired' THEN
            -- Another partition may have taken its place during the wait.
            RETURN pgretire.try_admit(family, instant);
        END IF;
        RETURN coalesce(bucket_state, 'missing');
    END IF;

    IF family IS NULL OR instant IS NULL THEN
        RAISE 'pgretire admits on a family and an instant, and one of them is NULL'
            USING ERRCODE = 'null_value_not_allowed', CONSTRAINT = 'pgretire_bad_argument';
    END IF;
    PERFORM FROM pgretire.buckets b
    WHERE b.family = try_admit.family AND b.state = 'retired'
      AND b.upper_bound > instant AND b.lower_bound <= instant
      -- In the middle of a merge, its rows may yet come back. V4 adds that column.
      AND to_jsonb(b) ->> 'fate' IS DISTINCT FROM 'replaced'
    LIMIT 1;
    IF FOUND THEN
        RETURN 'retired';
    END IF;
    -- A rewritten table looks empty to an older snapshot. So does the catalog row of its new file.
    PERFORM FROM pg_class c WHERE c.oid = 'pgretire.buckets'::regclass AND c.relfilenode = pg_relation_filenode(c.oid);
    IF NOT FOUND THEN
        RAISE 'pgretire''s registry was rewritten after this transaction began'
            USING ERRCODE = 'serialization_failure', HINT = 'Run the transaction again.';
    END IF;
    RETURN 'missing';
END $$;
