-- Makes engines look again at the family $1, or at every family.
UPDATE pgretire.families SET revision = revision + 1
WHERE name IN (SELECT name FROM pgretire.families WHERE name = $1 OR $1 IS NULL ORDER BY name FOR NO KEY UPDATE)
