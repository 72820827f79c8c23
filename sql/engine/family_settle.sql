-- Records that the family $1 has nothing to do before $3, while $2 describes it; or, with NULLs, that it has.
-- Also how far its partitions reach, and what stops them reaching further.
UPDATE pgretire.families SET settled_for = $2, settled_until = $3, covered_until = $4, trouble = $5
WHERE name = $1 AND (settled_for, settled_until, covered_until, trouble) IS DISTINCT FROM ($2, $3, $4, $5)
