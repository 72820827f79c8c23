-- The buckets of the family $1, or of every family, that share an instant with $2 to $3.
SELECT * FROM pgretire.buckets
WHERE (family = $1 OR $1 IS NULL) AND lower_bound < $3 AND $2 < upper_bound
ORDER BY family, lower_bound, id
