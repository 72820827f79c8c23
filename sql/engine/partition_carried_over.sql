-- What follows each of the tables $2 into the family $1, for the times from $3 to $4.
SELECT oid, max(keep_until) AS keep_until, min(note) AS hold
FROM unnest($2::oid[], $3::timestamptz[], $4::timestamptz[]) AS p (oid, lower_bound, upper_bound),
     pgretire.carried_over(oid, $1, lower_bound, upper_bound)
GROUP BY oid
