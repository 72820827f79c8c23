-- What decides whether rows can move out of the DEFAULT partition $2 of the table $1 unnoticed.
WITH tables AS (
    SELECT relid::oid FROM pg_partition_ancestors($1::oid::regclass)
    UNION SELECT relid FROM pg_partition_tree($2::oid::regclass)
), triggers AS (
    SELECT tgname::text, tgtype FROM pg_trigger WHERE tgrelid IN (SELECT relid FROM tables) AND NOT tgisinternal AND tgenabled <> 'D'
), publications AS (
    SELECT p.pubname::text, p.pubdelete, p.pubviaroot AND p.pubinsert AND p.pubdelete AND c.oid NOT IN (
        SELECT relid FROM pg_partition_tree($2::oid::regclass)) AS follows_moves
    FROM pg_publication p, pg_get_publication_tables(p.pubname::text) listed JOIN pg_class c ON c.oid = listed.relid
    WHERE c.oid IN (SELECT relid FROM tables)
)
SELECT
    (SELECT min(conname::text) FROM pg_constraint WHERE confrelid IN (SELECT relid FROM tables)) AS referencing_key,
    (SELECT min(tgname) FROM triggers WHERE tgtype & 8 <> 0) AS delete_trigger,
    (SELECT min(tgname) FROM triggers WHERE tgtype & 4 <> 0) AS insert_trigger,
    EXISTS (SELECT 1 FROM publications) AS published,
    (SELECT min(pubname) FROM publications WHERE NOT follows_moves) AS blind_publication,
    EXISTS (SELECT 1 FROM publications WHERE pubdelete) AND EXISTS (
        SELECT 1 FROM pg_partition_tree($2::oid::regclass) JOIN pg_class c ON c.oid = relid
        WHERE isleaf AND relreplident <> 'f' AND pg_get_replica_identity_index(relid) IS NULL) AS lacks_identity,
    (SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum) FROM pg_attribute
     WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped AND attgenerated = '') AS columns
