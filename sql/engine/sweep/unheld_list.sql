-- Table $1 and its partitions, less those that a hold may cover; NULL if there is no hold.
-- It lists what is free, so that a partition which is attached a moment later is left alone.
WITH RECURSIVE tree (relation, role) AS (
    SELECT * FROM (
        SELECT $1::oid, 'swept'
        UNION ALL
        -- A partition that is not adopted yet has no known bounds, so the whole family is in doubt.
        SELECT parent::oid, 'doubtful' FROM pgretire.families WHERE name IN (SELECT family FROM pgretire.holds)
        UNION ALL
        SELECT b.relation::oid, CASE WHEN EXISTS (
            SELECT 1 FROM pgretire.holds h
            WHERE h.family = b.family AND h.lower_bound < b.upper_bound AND b.lower_bound < h.upper_bound
        ) THEN 'held' ELSE 'free' END
        FROM pgretire.buckets b
        WHERE b.state <> 'retired' AND b.family IN (SELECT family FROM pgretire.holds)
    ) roots
    UNION
    SELECT i.inhrelid, t.role FROM tree t JOIN pg_inherits i ON i.inhparent = t.relation
)
SELECT CASE
    WHEN EXISTS (SELECT 1 FROM pgretire.holds WHERE family IS NULL) THEN '{}'
    WHEN EXISTS (SELECT 1 FROM pgretire.holds) THEN ARRAY(
        SELECT relation FROM tree GROUP BY relation
        HAVING bool_or(role = 'swept') AND NOT bool_or(role = 'held')
           AND (bool_or(role = 'free') OR NOT bool_or(role = 'doubtful')))
END
