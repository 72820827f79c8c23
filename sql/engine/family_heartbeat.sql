UPDATE pgretire.families SET ticked_at = $2
WHERE name IN (SELECT name FROM pgretire.families WHERE name = ANY ($1::text[]) FOR NO KEY UPDATE SKIP LOCKED)
