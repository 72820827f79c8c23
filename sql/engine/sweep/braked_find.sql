-- A family whose brake is on after a gap, or has a gap to look at, at the time $3: on one of the tables $1, or below $2.
WITH braked AS MATERIALIZED (
    SELECT f.name, f.parent FROM pgretire.families f
    WHERE f.brake = 'jumped' OR f.ticked_at + interval '1 week' < $3 AND EXISTS (
        SELECT 1 FROM pgretire.buckets b JOIN pgretire.bucket_notes n ON n.bucket_id = b.id
        WHERE b.family = f.name AND b.state <> 'retired' AND b.upper_bound > f.ticked_at AND n.keep_until <= $3)
)
SELECT name FROM braked WHERE parent::oid = ANY ($1) OR $2 IN (SELECT relid::oid FROM pg_partition_ancestors(parent)) LIMIT 1
