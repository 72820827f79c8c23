-- Keeps the bucket $2 of the family $3, which now covers $4 to $5, under the hold $1.
INSERT INTO pgretire.holds (part_of, bucket_id, family, lower_bound, upper_bound, note, placed_at, placed_by)
SELECT id, $2, $3, $4, $5, note, placed_at, placed_by FROM pgretire.holds WHERE id = $1
ON CONFLICT (part_of, bucket_id) DO UPDATE SET lower_bound = excluded.lower_bound, upper_bound = excluded.upper_bound
