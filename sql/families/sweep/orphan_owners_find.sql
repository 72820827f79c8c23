-- Those of the owners $1 that have no row of counts.
SELECT ARRAY(SELECT o.owner FROM unnest($1::text[]) o (owner)
             WHERE NOT EXISTS (SELECT FROM batch.owner_counts c WHERE c.owner = o.owner))
