-- Release 0.1.0 reads `rechecked` before every step. Without it, a process of that release that is still
-- running fails before it can drop a table that was never sealed.
ALTER TABLE pgretire.bucket_notes
    -- How far pgretire itself has taken a fenced table out of its parent. A table that has left
    -- while this is NULL was detached by someone else.
    ADD COLUMN stage text CHECK (stage IN ('detaching', 'detached', 'grace')),
    -- The rules under which the fence was raised.
    ADD COLUMN rules jsonb NOT NULL DEFAULT '[]',
    ADD COLUMN trouble_kind text CHECK (trouble_kind IN ('waiting', 'failed', 'put_back'));

UPDATE pgretire.bucket_notes n SET stage = CASE WHEN rechecked THEN 'grace' ELSE 'detaching' END
FROM pgretire.buckets b WHERE b.id = n.bucket_id AND b.state = 'retiring';

ALTER TABLE pgretire.bucket_notes DROP COLUMN rechecked;

-- What protects the family's buckets. Engines only add to this; `pgretire shorten` replaces it.
ALTER TABLE pgretire.families ADD COLUMN rules jsonb NOT NULL DEFAULT '[]';

-- Lets one message take table locks, check what it relies on, and commit.
CREATE FUNCTION pgretire.require(holds boolean, otherwise text) RETURNS void
LANGUAGE plpgsql VOLATILE AS $$
BEGIN
    IF holds IS NOT TRUE THEN
        RAISE '%', otherwise USING ERRCODE = 'object_not_in_prerequisite_state', CONSTRAINT = 'pgretire_required';
    END IF;
END $$;
