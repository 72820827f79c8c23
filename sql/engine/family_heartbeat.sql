-- Records a tick of the families $1 at the time $2. Those in $3 were long without one, and those in $4
-- were last ticked by a clock that ran ahead. Nothing that an engine has concluded of them holds.
UPDATE pgretire.families
SET ticked_at = $2, brake = CASE WHEN name = ANY ($3::text[]) THEN 'jumped' ELSE brake END,
    revision = revision + (name = ANY ($3 || $4::text[]))::integer
WHERE name IN (SELECT name FROM pgretire.families WHERE name = ANY ($1::text[]) FOR NO KEY UPDATE SKIP LOCKED)
