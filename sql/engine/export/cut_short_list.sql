-- The exports of the family $1 whose deletion began and has not ended.
SELECT store || '/' || key FROM pgretire.exports WHERE family = $1 AND state = 'kept' AND deletion_began
