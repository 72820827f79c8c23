-- A family among the tables $1 whose brake is on after a gap, or has a gap to look at, at the time $2.
SELECT f.name FROM pgretire.families f
WHERE f.parent::oid = ANY ($1) AND (f.brake = 'jumped' OR f.ticked_at + interval '1 week' < $2 AND EXISTS (
    SELECT 1 FROM pgretire.buckets b JOIN pgretire.bucket_notes n ON n.bucket_id = b.id
    WHERE b.family = f.name AND b.state <> 'retired' AND b.upper_bound > f.ticked_at AND n.keep_until <= $2))
LIMIT 1
