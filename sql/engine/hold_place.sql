-- Places a hold on the family $1 from $2 to $3. It gets a part for each of its tables that another family has adopted.
WITH placed AS (
    INSERT INTO pgretire.holds (family, lower_bound, upper_bound, note, placed_at)
    VALUES ($1, $2, $3, $4, coalesce($5, now()))
    RETURNING *
), parts AS (
    INSERT INTO pgretire.holds (part_of, bucket_id, family, lower_bound, upper_bound, note, placed_at)
    SELECT DISTINCT h.id, moved.id, moved.family, moved.lower_bound, moved.upper_bound, h.note, h.placed_at
    FROM placed h
    JOIN pgretire.buckets own ON own.family = h.family AND own.lower_bound < h.upper_bound AND h.lower_bound < own.upper_bound
    JOIN pgretire.buckets moved ON coalesce(moved.relation::oid, moved.last_oid) = coalesce(own.relation::oid, own.last_oid)
    WHERE (own.state <> 'retired' OR own.fate <> 'dropped') AND moved.fate IS DISTINCT FROM 'dropped' AND moved.state <> 'retired'
      AND moved.family <> own.family
      -- After a restore a `last_oid` may be another table's.
      AND (own.state <> 'retired' OR own.lower_bound < moved.upper_bound AND moved.lower_bound < own.upper_bound)
)
SELECT * FROM placed
