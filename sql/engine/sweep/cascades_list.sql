-- The tables that foreign keys change when rows of table $1 are deleted, with their ancestors, and
-- for each the last key on the way there. Keys are found through their triggers, which are indexed.
WITH RECURSIVE reached (relation, updated, via) AS (
    -- `updated` names the columns that change; NULL means that rows are deleted.
    SELECT $1::oid, NULL::name[], NULL::name
    UNION
    SELECT next.* FROM reached r, LATERAL (
        SELECT inhrelid, r.updated, r.via FROM pg_inherits WHERE inhparent = r.relation
        UNION ALL
        SELECT k.conrelid,
               CASE WHEN r.updated IS NOT NULL OR k.confdeltype <> 'c' THEN ARRAY(
                   SELECT attname FROM pg_attribute WHERE attrelid = k.conrelid AND attnum = ANY (k.conkey)) END,
               k.conname
        FROM pg_trigger t JOIN pg_constraint k ON k.oid = t.tgconstraint AND k.confrelid = t.tgrelid
        WHERE t.tgrelid = r.relation AND CASE
            WHEN r.updated IS NULL THEN k.confdeltype IN ('c', 'n', 'd')
            ELSE k.confupdtype IN ('c', 'n', 'd') AND EXISTS (
                SELECT 1 FROM pg_attribute
                WHERE attrelid = k.confrelid AND attnum = ANY (k.confkey)
                  AND (attname = ANY (r.updated) OR attgenerated <> ''))
            END
    ) next
), widened AS (
    SELECT relation, via FROM reached WHERE via IS NOT NULL
    UNION
    SELECT i.inhparent, w.via FROM widened w JOIN pg_inherits i ON i.inhrelid = w.relation
)
SELECT relation, via::text FROM widened
