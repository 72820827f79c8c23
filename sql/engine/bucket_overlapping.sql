-- The buckets of the family $1, or of every family, that share an instant with $2 to $3: the live
-- ones, and the $4 newest of those that have gone. `gone` counts all of those.
WITH overlapping AS NOT MATERIALIZED (
    SELECT * FROM pgretire.buckets
    WHERE (family = $1 OR $1 IS NULL) AND lower_bound < $3 AND $2 < upper_bound AND fate IS DISTINCT FROM 'replaced'
)
SELECT *, (SELECT count(*) FROM overlapping WHERE state = 'retired') AS gone FROM (
    (SELECT * FROM overlapping WHERE state <> 'retired')
    UNION ALL
    (SELECT * FROM overlapping WHERE state = 'retired' ORDER BY upper_bound DESC LIMIT $4)
) listed
ORDER BY family, lower_bound, id
