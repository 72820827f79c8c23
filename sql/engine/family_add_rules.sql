-- Adds the rules $2 to those of the family $1, and makes other engines look again.
UPDATE pgretire.families f
SET revision = revision + 1, rules = rules || (
    SELECT jsonb_agg(DISTINCT rule) FROM jsonb_array_elements($2::text::jsonb) AS rule WHERE NOT f.rules @> jsonb_build_array(rule))
WHERE name = $1 AND NOT rules @> $2::text::jsonb
