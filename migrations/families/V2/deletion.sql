-- Deleting, and undoing that. A deletion keeps the window that it was given, whatever the setting becomes.

CREATE FUNCTION batch.window_end() RETURNS timestamptz
LANGUAGE sql STABLE AS $$ SELECT batch.now() + nullif((batch.require_settings()).erase_after, interval '0') $$;

CREATE FUNCTION batch.delete_file(file_id bigint) RETURNS void
LANGUAGE plpgsql VOLATILE AS $$
#variable_conflict use_variable
BEGIN
    UPDATE batch.files f SET deleted_at = batch.now(), erase_at = batch.window_end()
    WHERE f.id = file_id AND f.deleted_at IS NULL;
    IF NOT FOUND THEN
        PERFORM batch.refuse_file(file_id);
    END IF;
END $$;

CREATE FUNCTION batch.delete_batch(batch_id bigint) RETURNS void
LANGUAGE plpgsql VOLATILE AS $$
#variable_conflict use_variable
BEGIN
    UPDATE batch.batches b SET deleted_at = batch.now(), erase_at = batch.window_end()
    WHERE b.id = batch_id AND b.deleted_at IS NULL;
    IF NOT FOUND THEN
        PERFORM batch.refuse_batch(batch_id);
    END IF;
END $$;

-- The sweeper goes by its own reading of the clock, so erasure may have begun though the window seems open.
CREATE FUNCTION batch.undelete_file(file_id bigint) RETURNS batch.files
LANGUAGE plpgsql VOLATILE AS $$
#variable_conflict use_variable
DECLARE
    file batch.files;
BEGIN
    UPDATE batch.files f SET deleted_at = NULL, erase_at = NULL
    WHERE f.id = file_id AND f.erase_at > batch.now() AND f.erased_lines = 0 AND f.erased_at IS NULL
    RETURNING f.* INTO file;
    IF NOT FOUND THEN
        PERFORM batch.refuse(coalesce(
            (SELECT CASE WHEN f.deleted_at IS NULL THEN 'not_deleted' ELSE 'past_undelete_window' END
             FROM batch.files f WHERE f.id = file_id),
            'unknown_file'));
    END IF;
    PERFORM batch.admit('input', file.created_at);
    RETURN file;
END $$;

CREATE FUNCTION batch.undelete_batch(batch_id bigint) RETURNS batch.batches
LANGUAGE plpgsql VOLATILE AS $$
#variable_conflict use_variable
DECLARE
    changed batch.batches;
    uploaded_at timestamptz;
BEGIN
    PERFORM batch.lock_with_file((SELECT b.file_id FROM batch.batches b WHERE b.id = batch_id), batch_id, deleted => true);
    UPDATE batch.batches b SET deleted_at = NULL, erase_at = NULL
    WHERE b.id = batch_id AND b.erase_at > batch.now() AND b.erased_lines = 0 AND b.erased_at IS NULL
    RETURNING b.* INTO changed;
    IF NOT FOUND THEN
        PERFORM batch.refuse(coalesce(
            (SELECT CASE WHEN b.deleted_at IS NULL THEN 'not_deleted' ELSE 'past_undelete_window' END
             FROM batch.batches b WHERE b.id = batch_id),
            'unknown_batch'));
    END IF;
    IF changed.archive_bucket IS NOT NULL THEN
        PERFORM batch.admit('results', changed.archive_bucket);
    END IF;
    IF changed.counts_frozen_at IS NULL THEN
        -- While it was deleted, it did not keep its input.
        SELECT f.created_at INTO uploaded_at FROM batch.files f WHERE f.id = changed.file_id AND f.deleted_at IS NULL;
        IF NOT FOUND THEN
            RETURN batch.cancel(batch_id);
        ELSIF pgretire.try_admit('batch_templates', uploaded_at) <> 'active' THEN
            RETURN batch.cancel(batch_id);
        END IF;
    END IF;
    RETURN changed;
END $$;
