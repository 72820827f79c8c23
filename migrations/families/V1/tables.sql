-- The partitioned tables have no foreign keys: creating or dropping a week would lock `files` and `batches`.

CREATE TABLE batch.files (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    owner        text NOT NULL,
    created_at   timestamptz NOT NULL,
    expires_at   timestamptz NOT NULL,
    -- Its templates are numbered from 1 to this.
    lines        integer NOT NULL DEFAULT 0,
    -- Cleared when the object is handed to the outbox.
    object_key   text,
    -- The key's SHA-256, which stays.
    object_hash  bytea,
    deleted_at   timestamptz,
    erased_lines integer NOT NULL DEFAULT 0,
    erased_at    timestamptz
);
-- Were two files to share an object, even one after the other, deleting it for one would take the other's.
CREATE UNIQUE INDEX pgretire_object_key_in_use ON batch.files (object_hash) WHERE object_hash IS NOT NULL;
CREATE INDEX files_with_object ON batch.files (created_at, id) WHERE object_key IS NOT NULL;
CREATE INDEX files_to_erase ON batch.files (id) WHERE deleted_at IS NOT NULL AND erased_at IS NULL;
CREATE INDEX files_stored ON batch.files (owner) WHERE erased_at IS NULL;

CREATE TABLE batch.request_templates (
    file_id     bigint,
    line        integer NOT NULL,
    -- The file's created_at, however long the upload took.
    uploaded_at timestamptz NOT NULL,
    body        text NOT NULL,
    UNIQUE (file_id, line, uploaded_at)
) PARTITION BY RANGE (uploaded_at);

CREATE TABLE batch.batches (
    id                   bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    owner                text NOT NULL,
    file_id              bigint NOT NULL REFERENCES batch.files,
    created_at           timestamptz NOT NULL,
    -- Its requests are numbered from 1 to this. Each is in `requests` or in the archive, never in both.
    lines                integer NOT NULL,
    live_lines           integer NOT NULL,
    succeeded            integer NOT NULL DEFAULT 0,
    failed               integer NOT NULL DEFAULT 0,
    counts_frozen_at     timestamptz,
    archive_bucket       timestamptz,
    retention_expired_at timestamptz,
    deleted_at           timestamptz,
    erased_lines         integer NOT NULL DEFAULT 0,
    erased_at            timestamptz
);
CREATE INDEX batches_pgretire_unfinished ON batch.batches (file_id)
    WHERE counts_frozen_at IS NULL AND deleted_at IS NULL;
CREATE INDEX batches_pgretire_deleted ON batch.batches (archive_bucket)
    WHERE deleted_at IS NOT NULL AND retention_expired_at IS NULL AND archive_bucket IS NOT NULL;
CREATE INDEX batches_to_archive ON batch.batches (counts_frozen_at, id)
    WHERE counts_frozen_at IS NOT NULL AND deleted_at IS NULL AND live_lines > 0;
CREATE INDEX batches_to_erase ON batch.batches (id) WHERE deleted_at IS NOT NULL AND erased_at IS NULL;
CREATE INDEX batches_stored ON batch.batches (owner) WHERE erased_at IS NULL;

-- Both `succeeded` and `result` are NULL until the request is answered.
CREATE TABLE batch.requests (
    batch_id  bigint NOT NULL,
    line      integer NOT NULL,
    succeeded boolean,
    result    text,
    PRIMARY KEY (batch_id, line)
);

CREATE TABLE batch.batch_requests_archive (
    batch_id       bigint NOT NULL,
    line           integer NOT NULL,
    archive_bucket timestamptz NOT NULL,
    succeeded      boolean,
    result         text,
    PRIMARY KEY (batch_id, line, archive_bucket)
) PARTITION BY RANGE (archive_bucket);

-- How many files and batches of each owner are not yet erased. A count that has drifted may
-- fall below zero: a recount adds the difference that it saw, so no step may be left out.
CREATE TABLE batch.owner_counts (
    owner      text PRIMARY KEY,
    files      bigint NOT NULL DEFAULT 0,
    batches    bigint NOT NULL DEFAULT 0,
    checked_at timestamptz NOT NULL DEFAULT '-infinity'
);
CREATE INDEX owner_counts_by_check ON batch.owner_counts (checked_at, owner);
