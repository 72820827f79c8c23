-- The families whose table is one of $1.
SELECT parent::oid, name FROM pgretire.families WHERE parent::oid = ANY ($1)
