-- What the race tests need to know of the batch families.
INSERT INTO harness.families VALUES
    ('batch_archive', 'batch.batch_requests_archive', 'batch_id, line, result'),
    ('batch_templates', 'batch.request_templates', 'file_id, line, body');

CREATE FUNCTION harness.service() RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    RETURN json_build_object(
        'files', (
            SELECT coalesce(json_object_agg(id, json_build_object(
                'deleted', deleted_at IS NOT NULL, 'erased', erased_at IS NOT NULL)), '{}')
            FROM batch.files),
        'batches', (
            SELECT coalesce(json_object_agg(id, json_build_object(
                'deleted', deleted_at IS NOT NULL, 'erased', erased_at IS NOT NULL,
                'finished', counts_frozen_at IS NOT NULL, 'answered', succeeded + failed,
                'archive', harness.week(archive_bucket))), '{}')
            FROM batch.batches),
        'requests', ARRAY(SELECT json_build_array(batch_id, line, result) FROM batch.requests ORDER BY batch_id, line),
        'counts', (
            SELECT coalesce(json_object_agg(owner, json_build_array(files, batches)), '{}') FROM batch.owner_counts));
END $$;

CREATE PROCEDURE harness.reset_service() LANGUAGE sql AS $$
    DELETE FROM batch.requests;
    DELETE FROM batch.batches;
    DELETE FROM batch.files;
    DELETE FROM batch.owner_counts;
$$;

-- A sweeper pauses at the end of the first turn in which it changes one of these.
CREATE CONSTRAINT TRIGGER pause AFTER UPDATE ON batch.files INITIALLY DEFERRED
FOR EACH ROW EXECUTE FUNCTION harness.pause();
CREATE CONSTRAINT TRIGGER pause AFTER UPDATE ON batch.batches INITIALLY DEFERRED
FOR EACH ROW EXECUTE FUNCTION harness.pause();
CREATE CONSTRAINT TRIGGER pause AFTER UPDATE ON batch.owner_counts INITIALLY DEFERRED
FOR EACH ROW WHEN ((OLD.files, OLD.batches) <> (NEW.files, NEW.batches)) EXECUTE FUNCTION harness.pause();
CREATE CONSTRAINT TRIGGER pause AFTER DELETE ON pgretire.outbox INITIALLY DEFERRED
FOR EACH ROW EXECUTE FUNCTION harness.pause();

-- Each call brings its own settings, so that no history waits for a transaction to end before it can change them.
CREATE OR REPLACE FUNCTION batch.read_settings() RETURNS batch.pgretire_settings LANGUAGE sql STABLE AS $$
    SELECT coalesce(nullif(current_setting('harness.settings', true), ''), '(t,1,f,0,f,t)')::batch.pgretire_settings
$$;
